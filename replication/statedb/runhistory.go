package statedb

import (
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"millrace/internal/sealed"
	"millrace/replication/transport"
)

const (
	runsKey  = "runs"
	peersKey = "peers"
	// maxRuns bounds the history. A peer that has missed them all can only compare counts.
	maxRuns = 64
	// saveDelay lets the news of all peers share a write.
	saveDelay = time.Second
)

// RunHistory implements transport.RunHistory. A position's count is the id of a transaction in state.db. A count alone
// would not do: an old copy that ran for a while out of its peers' sight would overtake the count that they remember.
type RunHistory struct {
	store *DB
	runs  []transport.RunPosition // where each began; the last is this one
	news  chan struct{}
	mu    struct {
		sync.Mutex
		peers map[transport.Member]transport.RunPosition
		dirty bool
	}
}

// OpenRunHistory begins a run.
func OpenRunHistory(s *DB) (*RunHistory, error) {
	m := &RunHistory{store: s, news: make(chan struct{}, 1)}
	m.mu.peers = map[transport.Member]transport.RunPosition{}
	count, err := s.count()
	if err == nil {
		err = loadInto(s, runsKey, &m.runs)
	}
	if err == nil {
		err = loadInto(s, peersKey, &m.mu.peers)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", s.db.Path(), WithHint(err))
	}
	m.runs = append(m.runs[max(0, len(m.runs)+1-maxRuns):], transport.RunPosition{Run: rand.Text(), Count: count})
	s.Put(map[string][]byte{runsKey: sealed.Encode(m.runs)}) // nothing is announced until it is stored
	return m, nil
}

// loadInto leaves the value alone if the key is not there.
func loadInto[T any](s *DB, key string, value *T) error {
	data, err := s.Get(key)
	if data != nil && err == nil {
		*value, err = sealed.Decode[T](data)
	}
	return err
}

// Position is how far this run has come.
func (m *RunHistory) Position() transport.RunPosition {
	if count := m.store.reached.Load(); count > 0 {
		return transport.RunPosition{Run: m.runs[len(m.runs)-1].Run, Count: count}
	}
	return transport.RunPosition{}
}

// Includes reports whether this file's history includes a position at which a peer has seen the node.
func (m *RunHistory) Includes(seen transport.RunPosition) bool {
	i := slices.IndexFunc(m.runs, func(run transport.RunPosition) bool { return run.Run == seen.Run })
	if i < 0 && len(m.runs) < maxRuns {
		return false
	}
	return i == len(m.runs)-1 || seen.Count <= m.runs[i+1].Count
}

// NotePeer notes how far a peer has come.
func (m *RunHistory) NotePeer(from transport.Member, reached transport.RunPosition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mu.peers[from] != reached {
		m.mu.peers[from], m.mu.dirty = reached, true
		select {
		case m.news <- struct{}{}:
		default:
		}
	}
}

// PeerPositions is how far each data directory of a node has been seen to come.
func (m *RunHistory) PeerPositions(node transport.NodeID) map[string]transport.RunPosition {
	m.mu.Lock()
	defer m.mu.Unlock()
	positions := map[string]transport.RunPosition{}
	for member, reached := range m.mu.peers {
		if member.Node == node {
			positions[member.Directory] = reached
		}
	}
	return positions
}

// SaveUntil calls Save soon after each change, until stop is closed.
func (m *RunHistory) SaveUntil(stop <-chan struct{}) {
	for {
		select {
		case <-m.news:
		case <-stop:
			return
		}
		select {
		case <-time.After(saveDelay):
			m.Save()
		case <-stop:
			return
		}
	}
}

// Save stores the peers' positions. That does not move this node's own, or two idle nodes would keep each other writing.
func (m *RunHistory) Save() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mu.dirty {
		m.mu.dirty = false
		m.store.putUncounted(peersKey, sealed.Encode(m.mu.peers))
	}
}
