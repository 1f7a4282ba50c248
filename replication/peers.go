package replication

import (
	"context"
	"net"
	"time"

	"golang.org/x/time/rate"

	"millrace/internal/vfs"
	"millrace/replication/bootstrap"
	"millrace/replication/membership"
	"millrace/replication/transport"
)

// Peering is how a node works with others. Without a Listener it has none.
type Peering struct {
	Listener net.Listener // the node closes it
	Address  string       // at which peers reach the listener
	Security transport.Security
	// Peers are the nodes that found a cluster together, this one among them.
	Peers map[NodeID]string
	// Join are addresses of an existing cluster's nodes.
	Join []string
	// Seeds, if set, are Join again, sorted. If one is this node's own, they found a cluster as Peers do.
	Seeds []string

	Timeout            time.Duration // a peer that is silent for this long is down
	MaxLag             time.Duration // a follower that stays behind for this long is out of sync
	CatchUpBytesPerSec int64         // not positive sets no limit

	// Answer serves another node's Ask.
	Answer func(ctx context.Context, request []byte) ([]byte, error)
}

func (p Peering) throttle() *rate.Limiter {
	if p.CatchUpBytesPerSec <= 0 {
		return rate.NewLimiter(rate.Inf, chunkBytes)
	}
	return rate.NewLimiter(rate.Limit(p.CatchUpBytesPerSec), chunkBytes)
}

func (n *Node) openMesh() {
	p := n.options.Peering
	options := transport.Options{
		Self: n.self, Versions: membership.Supported, Listener: p.Listener, Address: p.Address, Fixed: p.Peers, Seeds: p.Seeds, Timeout: p.Timeout,
		Security: p.Security, Handler: handler{n}, Logger: n.logger, PeerChanged: n.peerChanged, ClaimChanged: n.claimChanged,
	}
	if n.runs != nil {
		options.Memory = n.runs
		n.workers.Go(func() { n.runs.Keep(n.ctx.Done()) })
	}
	n.mesh = transport.Open(options)
	n.finder = bootstrap.NewFinder(bootstrap.Options{
		Self: n.self, Used: n.options.Used, Listens: p.Listener != nil,
		Address: p.Address, Peers: p.Peers, Join: p.Join, Seeds: p.Seeds, Timeout: p.Timeout,
	}, n.mesh, n.store)
}

// Mesh tells which nodes are alive, and which groups they lead.
func (n *Node) Mesh() *transport.Mesh { return n.mesh }

// Finder finds the node's cluster.
func (n *Node) Finder() *bootstrap.Finder { return n.finder }

// Ask sends a request to the Answer of a node, which may be this one.
func (n *Node) Ask(ctx context.Context, node NodeID, request []byte) ([]byte, error) {
	if node == n.self.Node {
		return n.options.Peering.Answer(ctx, request)
	}
	return n.mesh.Call(ctx.Done(), n.mesh.Peer(node).Member, transport.Control, kindAsk, request, vfs.Range{})
}

func (n *Node) peerChanged(node NodeID, before, after transport.PeerState) {
	if before.Up == after.Up && before.Flags^after.Flags == transport.Backlogged {
		if after.Flags&transport.Backlogged == 0 {
			for r := range n.activeReplicas() {
				r.peerCaughtUp()
			}
		}
		return
	}
	n.stalls.peerChanged(before, after)
	n.fullPeers.Add(int32(after.Flags&transport.Full)/int32(transport.Full) - int32(before.Flags&transport.Full)/int32(transport.Full))
	switch {
	case after.Up && !before.Up:
		n.logger.Info().Int32("node", int32(node)).Str("address", after.Address).Msg("a node is up")
	case before.Up && before.Flags&transport.Stopping != 0 && !after.Up:
		n.logger.Info().Int32("node", int32(node)).Msg("a node has stopped")
	case before.Up && !after.Up:
		n.logger.Warn().Int32("node", int32(node)).AnErr("reason", after.Problem).Msg("a node is down")
	}
	n.trafficFirst(func(r *Replica) { r.peerChanged(node, before, after) })
	for i := 0; (!after.Up || after.Flags&transport.Withdrawn != 0) && i < len(n.volumes); i++ {
		signal(n.volumes[i].hurry) // fewer copies remain
	}
}

func (n *Node) claimChanged(group string) {
	if r := n.replica(group); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.notifyLocked()
		facts := r.factsLocked()
		if l := r.mu.leader; l != nil && facts.AnnouncedTerm > l.Term { // a check may have long to wait
			r.stepDownLocked()
		}
		if !facts.HasLeader() || r.mu.leader != nil || !r.mu.candidacy.LeaderlessSince().IsZero() || r.mu.candidacy.IsCandidate() {
			r.scheduleCheckLocked(0)
		}
	}
}

func (n *Node) peerState(m Member) membership.PeerState {
	peer := n.mesh.Peer(m.Node)
	if !peer.Up || peer.Member != m.Host() {
		return membership.PeerState{}
	}
	return membership.PeerState{
		Up: true, Full: peer.Flags&transport.Full != 0, Stopping: peer.Flags&transport.Stopping != 0,
		Backlogged: peer.Flags&transport.Backlogged != 0,
		Stalled:    peer.Flags&transport.Stalled != 0, Withdrawn: peer.Flags&transport.Withdrawn != 0,
		Answering: peer.Flags&transport.Answering != 0,
	}
}
