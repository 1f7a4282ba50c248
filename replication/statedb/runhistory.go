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

// RunHistory is the node's transport.Memory. Its count is the store's transaction id. A count alone would
// not do: an old copy that ran for a while out of its peers' sight would overtake what they remember.
type RunHistory struct {
	store *DB
	runs  []transport.Milestone // where each began; the last is this one
	news  chan struct{}
	mu    struct {
		sync.Mutex
		peers map[transport.Member]transport.Milestone
		dirty bool
	}
}

// OpenRunHistory begins a run.
func OpenRunHistory(s *DB) (*RunHistory, error) {
	m := &RunHistory{store: s, news: make(chan struct{}, 1)}
	m.mu.peers = map[transport.Member]transport.Milestone{}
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
	m.runs = append(m.runs[max(0, len(m.runs)+1-maxRuns):], transport.Milestone{Run: rand.Text(), Count: count})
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

// Reached is how far this run has come.
func (m *RunHistory) Reached() transport.Milestone {
	if count := m.store.reached.Load(); count > 0 {
		return transport.Milestone{Run: m.runs[len(m.runs)-1].Run, Count: count}
	}
	return transport.Milestone{}
}

// Passed reports whether this file has been where a peer has seen the node.
func (m *RunHistory) Passed(seen transport.Milestone) bool {
	i := slices.IndexFunc(m.runs, func(run transport.Milestone) bool { return run.Run == seen.Run })
	if i < 0 && len(m.runs) < maxRuns {
		return false
	}
	return i == len(m.runs)-1 || seen.Count <= m.runs[i+1].Count
}

// Hear notes how far a peer has come.
func (m *RunHistory) Hear(from transport.Member, reached transport.Milestone) {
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

// Recall is how far each data directory of a node has been seen to come.
func (m *RunHistory) Recall(node transport.NodeID) map[string]transport.Milestone {
	m.mu.Lock()
	defer m.mu.Unlock()
	recalled := map[string]transport.Milestone{}
	for member, reached := range m.mu.peers {
		if member.Node == node {
			recalled[member.Directory] = reached
		}
	}
	return recalled
}

// Keep stores what has been heard, until stop is closed.
func (m *RunHistory) Keep(stop <-chan struct{}) {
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

// Save is no milestone itself, or two idle nodes would keep each other writing.
func (m *RunHistory) Save() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mu.dirty {
		m.mu.dirty = false
		m.store.note(peersKey, sealed.Encode(m.mu.peers))
	}
}
