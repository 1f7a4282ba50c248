package transport

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"millrace/internal/vfs"
)

// peer is another node. Its fields are guarded by the mesh's mu.
type peer struct {
	node       NodeID
	dialNow    chan struct{} // ends a pause between dials
	registered string        // its address in the cluster's metadata
	advertised string        // its address in its last hello
	binds      bool          // its last proof of the secret was bound to the connection
	state      PeerState
	session    *session
	announced  map[string]Announcement
}

// session is the lanes to one run of a peer. They end together, when the peer falls silent or the poll fails.
type session struct {
	m       *Mesh
	ctx     context.Context
	address string
	remote  Hello
	readers sync.WaitGroup
	heard   atomic.Bool // a reply has come since awaitSilence last looked
	lanes   [laneCount]struct {
		sync.Mutex // one dial at a time
		client     atomic.Pointer[client]
	}
}

func (s *session) dial(ctx context.Context, lane Lane) (*link, error) {
	l, remote, err := s.m.dial(ctx, s.address, lane, s.remote.Member.Node)
	if err == nil && remote.Process == s.remote.Process {
		return l, nil
	}
	if err == nil {
		_ = l.socket.Close()
	}
	return nil, ErrDown
}

func (s *session) lane(lane Lane) (*client, error) {
	slot := &s.lanes[lane]
	slot.Lock()
	defer slot.Unlock()
	if c := slot.client.Load(); c != nil && !c.isClosed() {
		return c, nil
	}
	l, err := s.dial(s.ctx, lane)
	if err != nil {
		return nil, err
	}
	return s.adopt(lane, l), nil
}

func (s *session) adopt(lane Lane, l *link) *client {
	c := newClient(l, &s.heard)
	s.lanes[lane].client.Store(c)
	s.readers.Go(func() {
		defer context.AfterFunc(s.ctx, func() { _ = l.socket.Close() })()
		c.readReplies()
	})
	return c
}

// wait returns once every lane has ended. Call it after the context has ended, when no dial succeeds.
func (s *session) wait() {
	for i := range s.lanes {
		s.lanes[i].Lock()
		defer s.lanes[i].Unlock()
	}
	s.readers.Wait()
}

const (
	firstPause   = 20 * time.Millisecond
	longestPause = 500 * time.Millisecond
)

// watch keeps a session with a peer for as long as the peer matters.
func (m *Mesh) watch(p *peer) {
	for attempt, pause := 0, firstPause; m.ctx.Err() == nil; attempt++ {
		address := m.addressOrForget(p, attempt)
		if address == "" {
			return
		}
		err := m.follow(p, address)
		if m.update(p, nil, PeerState{Address: address, Problem: err}, status{Complete: true}).Up {
			pause = firstPause
		}
		select {
		case <-time.After(pause):
		case <-p.dialNow:
		case <-m.ctx.Done():
		}
		pause = min(2*pause, longestPause)
	}
}

// addressOrForget alternates between the registered address and the one that the peer gave, since either may be out of
// date. A peer with neither is forgotten.
func (m *Mesh) addressOrForget(p *peer, attempt int) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	address := cmp.Or(m.options.Fixed[p.node], p.advertised, p.registered)
	if address == p.advertised && address != m.options.Fixed[p.node] && attempt%2 == 1 {
		address = cmp.Or(p.registered, address)
	}
	if p.registered == "" {
		p.advertised = "" // if it is alive it calls again
	}
	if address == "" {
		delete(m.mu.peers, p.node)
	}
	return address
}

// follow opens a session and polls the peer's announcements, until the peer is down.
func (m *Mesh) follow(p *peer, address string) error {
	l, remote, err := m.dial(m.ctx, address, announcements, p.node)
	if err != nil {
		return err
	}
	m.mu.Lock()
	p.binds = l.sendKey != nil
	m.mu.Unlock()
	ctx, cancel := context.WithCancelCause(m.ctx)
	s := &session{m: m, ctx: ctx, address: address, remote: remote}
	defer s.wait()
	defer cancel(nil)
	poll := s.adopt(announcements, l)
	heartbeats, err := s.lane(liveness)
	if err != nil {
		return fmt.Errorf("the connection to %s ended", address)
	}
	s.readers.Go(func() { cancel(s.awaitSilence(heartbeats)) })
	for seen := uint64(0); ; {
		data, err := poll.call(nil, kindStatus, binary.BigEndian.AppendUint64(nil, seen), vfs.Range{})
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if m.outdated(remote) {
			return fmt.Errorf("%s runs a release that is older than the cluster's version", address)
		}
		var news status
		if err == nil {
			err = json.Unmarshal(data, &news)
		}
		if err != nil {
			return fmt.Errorf("the connection to %s ended", address)
		}
		seen = news.Version
		if m.options.History != nil && news.Position != (RunPosition{}) {
			m.options.History.NotePeer(remote.Member, news.Position)
		}
		m.update(p, s, PeerState{Up: true, Member: remote.Member, Address: address, Flags: news.Flags, process: remote.Process}, news)
	}
}

// update takes in a peer's new state and announcements, tells the node of them, and returns the old state.
func (m *Mesh) update(p *peer, s *session, state PeerState, news status) PeerState {
	m.mu.Lock()
	before := p.state
	var replaced map[string]Announcement
	p.session, p.state = s, state
	if news.Complete {
		replaced, p.announced = p.announced, make(map[string]Announcement, len(news.Announcements))
	}
	for group, a := range news.Announcements {
		p.announced[group] = a
		if a.Term == 0 {
			delete(p.announced, group)
		}
	}
	m.mu.Unlock()
	if m.ctx.Err() != nil {
		return before
	}
	if before.Up != state.Up || before.Flags != state.Flags {
		m.options.PeerChanged(p.node, before, state)
	}
	for _, announced := range []map[string]Announcement{replaced, news.Announcements} {
		for group := range announced {
			m.options.AnnouncementChanged(group)
		}
	}
	return before
}
