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

// Announcement says that a node leads a group. Its slice is shared, and never written.
type Announcement struct {
	Term    uint64   `json:"t,omitempty"` // zero retracts the announcement
	Serving bool     `json:"s,omitempty"` // the term's first entry is committed
	InSync  []NodeID `json:"i,omitempty"`
}

// status answers a poll.
type status struct {
	Version       uint64                  `json:"version"`
	Flags         Flags                   `json:"flags"`
	Complete      bool                    `json:"whole,omitempty"` // the announcements replace all that came before
	Announcements map[string]Announcement `json:"claims,omitempty"`
	Position      RunPosition             `json:"reached,omitzero"`
}

type versioned struct {
	Announcement
	version uint64
}

// ownStatus is this node's announcements and flags, kept so that a peer can ask what has changed.
type ownStatus struct {
	sync.RWMutex
	flags     Flags
	announced map[string]versioned
	version   uint64
	retracted int      // since the last sweep
	swept     uint64   // a peer that has seen no more than this has missed retractions
	recent    []string // the group that each of the last versions changed, or nothing for a flag
	changed   chan struct{}
}

// recentVersions is how many changes are remembered in order. For a peer that keeps up, no search of all groups is needed.
const recentVersions = 4096

// sweepAfter is how many retractions are remembered at least. After a sweep every peer is sent all announcements again.
const sweepAfter = 4096

func (b *ownStatus) bumpLocked(group string) {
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

func (b *ownStatus) currentFlags() Flags {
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

// Announce tells every node that this one leads a group, or no longer does.
func (m *Mesh) Announce(group string, a Announcement) {
	b := &m.own
	b.Lock()
	defer b.Unlock()
	if old := b.announced[group]; old.Term == a.Term && old.Serving == a.Serving && slices.Equal(old.InSync, a.InSync) {
		return
	}
	b.bumpLocked(group)
	b.announced[group] = versioned{a, b.version}
	if a.Term != 0 {
		return
	}
	b.retracted++
	if b.retracted > max(sweepAfter, len(b.announced)/2) {
		maps.DeleteFunc(b.announced, func(_ string, p versioned) bool { return p.Term == 0 })
		b.retracted, b.swept = 0, b.version
	}
}

// Leader is the live node that announces the latest term of a group, or NoNode.
func (m *Mesh) Leader(group string) (leader NodeID, latest Announcement) {
	m.own.RLock()
	leader, latest = m.options.Self.Node, m.own.announced[group].Announcement
	m.own.RUnlock()
	m.mu.RLock()
	defer m.mu.RUnlock()
	for node, p := range m.mu.peers {
		if a := p.announced[group]; a.Term > latest.Term {
			leader, latest = node, a
		}
	}
	if latest.Term == 0 {
		return NoNode, Announcement{}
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
	if m.options.History != nil {
		news.Position = m.options.History.Position()
	}
	return json.Marshal(news)
}

// since returns what has changed after a version, and a channel to wait on if nothing has. Versions on the wire are one
// higher, so that zero can mean a peer that has seen nothing.
func (b *ownStatus) since(seen uint64) (status, <-chan struct{}) {
	b.Lock()
	defer b.Unlock()
	news := status{Version: b.version + 1, Flags: b.flags, Complete: seen <= b.swept}
	if seen == news.Version {
		if b.changed == nil {
			b.changed = make(chan struct{})
		}
		return news, b.changed
	}
	news.Announcements = map[string]Announcement{}
	if missed := news.Version - seen; !news.Complete && missed <= uint64(len(b.recent)) {
		for _, group := range b.recent[len(b.recent)-int(missed):] {
			if p, found := b.announced[group]; found {
				news.Announcements[group] = p.Announcement
			}
		}
		return news, nil
	}
	for group, p := range b.announced {
		if p.version >= seen || news.Complete {
			news.Announcements[group] = p.Announcement
		}
	}
	return news, nil
}
