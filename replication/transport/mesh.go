package transport

import (
	"context"
	"crypto/rand"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/replication/membership"
)

// Options configure Open.
type Options struct {
	Self     Member
	Versions membership.Versions
	Listener net.Listener      // nil for a node that has no peers; the mesh closes it
	Address  string            // at which peers reach Listener
	Fixed    map[NodeID]string // addresses that nothing overrides; the node's own is ignored
	Seeds    []string          // the sorted addresses of the initial nodes, if their ids are not known
	Timeout  time.Duration     // a peer that is silent for this long is down
	Security Security
	Handler  Handler
	History  RunHistory // may be nil
	Logger   zerolog.Logger

	// These are called with no lock held. Later news of the peer waits for them, but its heartbeats do not.
	PeerChanged         func(node NodeID, before, after PeerState)
	AnnouncementChanged func(group string)
}

// Mesh is one node's connections to the others.
type Mesh struct {
	pending     pendingCallers
	options     Options
	process     string
	expects     []NodeID
	sampled     zerolog.Logger
	called      chan Hello
	contested   chan Hello
	staleReport chan Hello
	stale       atomic.Bool
	wouldCreate atomic.Bool
	required    atomic.Int64 // the cluster's version, once it is known
	own         ownStatus

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	mu      struct {
		sync.RWMutex
		origin Origin
		peers  map[NodeID]*peer
	}
}

// Open starts a mesh. It answers greetings at once, and connects to peers after Enter.
func Open(options Options) *Mesh {
	m := &Mesh{
		options: options, process: rand.Text(), expects: slices.Sorted(maps.Keys(options.Fixed)), called: make(chan Hello, 1),
		contested: make(chan Hello, 1), staleReport: make(chan Hello, 1),
		sampled: options.Logger.Sample(&zerolog.BurstSampler{Burst: 3, Period: 30 * time.Second}),
	}
	m.own.announced, m.mu.peers = map[string]versioned{}, map[NodeID]*peer{}
	m.ctx, m.stop = context.WithCancel(context.Background())
	if options.Listener != nil {
		m.workers.Go(m.accept)
	}
	return m
}

// RequireVersion refuses, and hangs up on, every node that does not speak a version to which the cluster has risen.
// Such a node has been rolled back, and would lead and vote by rules that are no longer safe.
func (m *Mesh) RequireVersion(version int) { m.required.Store(int64(version)) }

// versions are those that the node still speaks.
func (m *Mesh) versions() membership.Versions {
	v := m.options.Versions
	v.Oldest = max(v.Oldest, int(m.required.Load()))
	return v
}

func (m *Mesh) outdated(h Hello) bool { return h.Versions.Newest < m.versions().Oldest }

// Origin is what Enter was given.
func (m *Mesh) Origin() Origin {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.mu.origin
}

// OfferToCreate tells peers that this node is empty, and with whom it would create a cluster. Before Enter no node names
// a cluster, so without this a node that is still opening its data would pass for empty.
func (m *Mesh) OfferToCreate() { m.wouldCreate.Store(true) }

// Called delivers the Hello of a cluster that has called this node before Enter.
func (m *Mesh) Called() <-chan Hello { return m.called }

// Contested delivers the Hello of a node of another cluster, in which this node's id is registered at
// this node's address. The caller has been authenticated, as far as the port does that, and refused.
func (m *Mesh) Contested() <-chan Hello { return m.contested }

// Enter makes the node part of a cluster.
func (m *Mesh) Enter(origin Origin) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mu.origin = origin
	for node := range m.options.Fixed {
		m.peerLocked(node)
	}
}

// peerLocked starts to watch a node, unless that is this one or there can be no peers.
func (m *Mesh) peerLocked(node NodeID) *peer {
	p := m.mu.peers[node]
	if p == nil && node != m.options.Self.Node && m.options.Listener != nil && m.ctx.Err() == nil {
		p = &peer{node: node, dialNow: make(chan struct{}, 1)}
		m.mu.peers[node] = p
		m.workers.Go(func() { m.watch(p) })
	}
	return p
}

// SetAddresses names the cluster's nodes and their addresses. Any other is forgotten once it is down.
func (m *Mesh) SetAddresses(addresses map[NodeID]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for node := range addresses {
		m.peerLocked(node)
	}
	for node, p := range m.mu.peers {
		p.registered = addresses[node]
	}
}

func (m *Mesh) registeredAddress(node NodeID) string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.mu.peers[node]; p != nil {
		return p.registered
	}
	return ""
}

// Meet connects to a node that has said hello, at the address that it gave.
func (m *Mesh) Meet(h Hello) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peerLocked(h.Member.Node); p != nil {
		p.advertised = h.Address
		select {
		case p.dialNow <- struct{}{}:
		default:
		}
	}
}

// PeerState is what this node knows of another.
type PeerState struct {
	Up      bool
	Member  Member
	Address string
	Flags   Flags
	Problem error // why it is not up
	process string
}

// Peer describes a node, which may be this one.
func (m *Mesh) Peer(node NodeID) PeerState {
	if node == m.options.Self.Node {
		return PeerState{Up: true, Member: m.options.Self, Address: m.options.Address, Flags: m.own.currentFlags(), process: m.process}
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.mu.peers[node]; p != nil {
		return p.state
	}
	return PeerState{}
}

// Peers describes the other nodes.
func (m *Mesh) Peers() map[NodeID]PeerState {
	m.mu.RLock()
	defer m.mu.RUnlock()
	states := make(map[NodeID]PeerState, len(m.mu.peers))
	for node, p := range m.mu.peers {
		states[node] = p.state
	}
	return states
}

func (m *Mesh) session(to Member) *session {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.mu.peers[to.Node]; p != nil && p.state.Up && p.state.Member == to && !m.outdated(p.session.remote) {
		return p.session
	}
	return nil
}

// Call sends a request and waits for its reply, or until cancel is closed.
func (m *Mesh) Call(cancel <-chan struct{}, to Member, lane Lane, kind Kind, head []byte, body vfs.Range) ([]byte, error) {
	s := m.session(to)
	if s == nil {
		return nil, ErrDown
	}
	c, err := s.lane(lane)
	if err != nil {
		return nil, err
	}
	return c.call(cancel, kind, head, body)
}

// Stream runs use on a connection of its own, which is closed if ctx ends or the member goes down.
func (m *Mesh) Stream(ctx context.Context, to Member, use func(net.Conn) error) error {
	s := m.session(to)
	if s == nil {
		return ErrDown
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	l, err := s.dial(ctx, stream)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = l.socket.Close() })
	return use(l.socket)
}

// Interrupt ends every Call to a node that is in progress, with ErrInterrupted. The node stays up, and later calls
// get new connections, on which no request that waits for the node's disk takes up room.
func (m *Mesh) Interrupt(node NodeID) {
	s := m.session(m.Peer(node).Member)
	if s == nil {
		return
	}
	for _, lane := range []Lane{Live, Bulk, Control} {
		if c := s.lanes[lane].client.Load(); c != nil {
			_ = c.socket.Close() // it may have ended already
		}
	}
}

// Close ends every connection, and waits for the handlers.
func (m *Mesh) Close() {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	if m.options.Listener != nil {
		_ = m.options.Listener.Close()
	}
	m.workers.Wait()
}

// AnyPeer is some other node that is up, or NoNode.
func (m *Mesh) AnyPeer() NodeID {
	for node, peer := range m.Peers() {
		if peer.Up {
			return node
		}
	}
	return NoNode
}
