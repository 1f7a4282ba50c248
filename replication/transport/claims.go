package transport

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"
)

// Flags are what a node says of itself. All eight bits are in use, and older nodes cannot decode a ninth.
type Flags uint8

// The flags.
const (
	Ready           Flags = 1 << iota // it serves clients, and its replicas have caught up
	Stopping                          // it is giving its leaderships away
	Full                              // its disk is down to the floor of free space
	Backlogged                        // many of its groups wait for their elections, or to be opened
	Stalled                           // one of its data directories is hung or very slow
	PartlyWithdrawn                   // the replicas in such a directory leave the groups that can do without them
	Withdrawn                         // all its replicas do, since that directory holds their terms and votes
	Answering                         // its stalled disks are slow, and none is hung
)

// Claim says that a node leads a group. Its slice is shared, and never written.
type Claim struct {
	Term    uint64   `json:"t,omitempty"` // zero withdraws it
	Serving bool     `json:"s,omitempty"` // the term's first entry is committed
	InSync  []NodeID `json:"i,omitempty"`
}

// status answers a poll.
type status struct {
	Version uint64           `json:"version"`
	Flags   Flags            `json:"flags"`
	Whole   bool             `json:"whole,omitempty"` // Claims replaces all that came before
	Claims  map[string]Claim `json:"claims,omitempty"`
	Reached Milestone        `json:"reached,omitzero"`
}

type posted struct {
	Claim
	version uint64
}

// board is this node's claims and flags, kept so that a peer can ask what has changed.
type board struct {
	sync.RWMutex
	flags     Flags
	claims    map[string]posted
	version   uint64
	withdrawn int      // since the last sweep
	swept     uint64   // a peer that has seen no more than this has missed withdrawals
	recent    []string // the group that each of the last versions changed, or nothing for a flag
	changed   chan struct{}
}

// recentVersions spares a peer that keeps up a search through all claims.
const recentVersions = 4096

// sweepAfter is how many withdrawals are remembered at least. A sweep has every peer sent all claims again.
const sweepAfter = 4096

func (b *board) bumpLocked(group string) {
	b.version++
	if len(b.recent) == 2*recentVersions {
		b.recent = slices.Delete(b.recent, 0, recentVersions)
	}
	b.recent = append(b.recent, group)
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

func (b *board) currentFlags() Flags {
	b.RLock()
	defer b.RUnlock()
	return b.flags
}

// SetFlag raises or lowers a flag.
func (m *Mesh) SetFlag(flag Flags, raised bool) {
	b := &m.own
	b.Lock()
	defer b.Unlock()
	if (b.flags&flag != 0) != raised {
		b.flags ^= flag
		b.bumpLocked("")
	}
}

// Claim tells every node who leads a group.
func (m *Mesh) Claim(group string, claim Claim) {
	b := &m.own
	b.Lock()
	defer b.Unlock()
	if old := b.claims[group]; old.Term == claim.Term && old.Serving == claim.Serving && slices.Equal(old.InSync, claim.InSync) {
		return
	}
	b.bumpLocked(group)
	b.claims[group] = posted{claim, b.version}
	if claim.Term != 0 {
		return
	}
	b.withdrawn++
	if b.withdrawn > max(sweepAfter, len(b.claims)/2) {
		maps.DeleteFunc(b.claims, func(_ string, p posted) bool { return p.Term == 0 })
		b.withdrawn, b.swept = 0, b.version
	}
}

// Leader is the live node with the latest claim to a group, or NoNode.
func (m *Mesh) Leader(group string) (leader NodeID, latest Claim) {
	m.own.RLock()
	leader, latest = m.options.Self.Node, m.own.claims[group].Claim
	m.own.RUnlock()
	m.mu.RLock()
	defer m.mu.RUnlock()
	for node, p := range m.mu.peers {
		if claim := p.claims[group]; claim.Term > latest.Term {
			leader, latest = node, claim
		}
	}
	if latest.Term == 0 {
		return NoNode, Claim{}
	}
	return leader, latest
}

// serveStatus holds a poll until there is news, but not so long that a poller which counts on it for a sign of life gives up.
func (m *Mesh) serveStatus(ctx context.Context, request []byte) ([]byte, error) {
	if len(request) < 8 {
		return nil, errNotPeer
	}
	seen := binary.BigEndian.Uint64(request)
	news, changed := m.own.since(seen)
	if changed != nil {
		select {
		case <-changed:
		case <-time.After(m.options.Timeout / heartbeatsPerTimeout):
		case <-ctx.Done():
		}
		news, _ = m.own.since(seen)
	}
	if m.options.Memory != nil {
		news.Reached = m.options.Memory.Reached()
	}
	return json.Marshal(news)
}

// since also returns a channel to wait on if there is no news. Versions on the wire are one higher,
// so that zero can mean a peer that has seen nothing.
func (b *board) since(seen uint64) (status, <-chan struct{}) {
	b.Lock()
	defer b.Unlock()
	news := status{Version: b.version + 1, Flags: b.flags, Whole: seen <= b.swept}
	if seen == news.Version {
		if b.changed == nil {
			b.changed = make(chan struct{})
		}
		return news, b.changed
	}
	news.Claims = map[string]Claim{}
	if missed := news.Version - seen; !news.Whole && missed <= uint64(len(b.recent)) {
		for _, group := range b.recent[len(b.recent)-int(missed):] {
			if p, found := b.claims[group]; found {
				news.Claims[group] = p.Claim
			}
		}
		return news, nil
	}
	for group, p := range b.claims {
		if p.version >= seen || news.Whole {
			news.Claims[group] = p.Claim
		}
	}
	return news, nil
}
