package replication

import (
	"context"
	"net"
	"time"

	"millrace/internal/vfs"
	"millrace/replication/bootstrap"
	"millrace/replication/internal/base"
	"millrace/replication/internal/remote"
	"millrace/replication/internal/schedule"
	"millrace/replication/membership"
	"millrace/replication/transport"
)

// Peering is how a node works with others. Without a Listener it has none.
type Peering struct {
	Listener net.Listener // the node closes it
	Address  string       // at which peers reach the listener
	Security transport.Security
	// Peers are the nodes that create a cluster together, this one among them.
	Peers map[NodeID]string
	// Join are addresses of an existing cluster's nodes.
	Join []string
	// Seeds, if set, are the addresses of Join, sorted. If one is this node's own, they create a cluster as Peers do.
	Seeds []string

	Timeout            time.Duration // a peer that is silent for this long is down
	MaxLag             time.Duration // a follower that stays behind for this long is out of sync
	CatchUpBytesPerSec int64         // not positive sets no limit

	// Answer serves another node's Ask.
	Answer func(ctx context.Context, request []byte) ([]byte, error)
}

func (n *Node) openMesh() {
	p := n.options.Peering
	options := transport.Options{
		Self: n.self, Versions: membership.Supported, Listener: p.Listener, Address: p.Address, Fixed: p.Peers, Seeds: p.Seeds,
		Timeout: p.Timeout, Security: p.Security, Handler: &n.handler, Logger: n.logger,
		PeerChanged: n.peerChanged, AnnouncementChanged: n.announcementChanged,
	}
	if n.runs != nil {
		options.History = n.runs
		n.workers.Go(func() { n.runs.SaveUntil(n.ctx.Done()) })
	}
	n.mesh = transport.Open(options)
	n.remote.Mesh = n.mesh
	n.finder = bootstrap.NewFinder(bootstrap.Options{
		Self: n.self, Used: n.options.Used, Listens: p.Listener != nil,
		Address: p.Address, Peers: p.Peers, Join: p.Join, Seeds: p.Seeds, Timeout: p.Timeout,
	}, n.mesh, n.storage.DB)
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
	return n.mesh.Call(ctx.Done(), n.mesh.Peer(node).Member, transport.Control, remote.KindAsk, request, vfs.Range{})
}

// trafficHeadStart is enough for an election, and for its clients to find the new leader.
const trafficHeadStart = 400 * time.Millisecond

// peerChanged follows a node's going down, coming up or changing its flags.
func (n *Node) peerChanged(node NodeID, before, after transport.PeerState) {
	changed := before.Flags ^ after.Flags
	if before.Up == after.Up && changed == transport.Backlogged {
		if after.Flags&transport.Backlogged == 0 {
			for r := range n.replicas.active() {
				r.role.peerBacklogEnded()
			}
		}
		return
	}
	n.remote.FlagsChanged(before.Flags, after.Flags)
	n.stalls.compare(changed&after.Flags&transport.Stalled != 0)
	n.stalls.interrupt()
	switch {
	case after.Up && !before.Up:
		n.logger.Info().Int32("node", int32(node)).Str("address", after.Address).Msg("a node is up")
	case before.Up && before.Flags&transport.Stopping != 0 && !after.Up:
		n.logger.Info().Int32("node", int32(node)).Msg("a node has stopped")
	case before.Up && !after.Up:
		n.logger.Warn().Int32("node", int32(node)).AnErr("reason", after.Problem).Msg("a node is down")
	}
	forget := func(members Membership) bool {
		return before.Up != after.Up || changed&withdrawnFlags != 0 && n.stalls.canDoWithout(after, members)
	}
	n.trafficFirst(func(r *Replica) { r.role.peerChanged(node, forget) })
	if !after.Up || after.Flags&transport.Withdrawn != 0 { // fewer copies remain, so what is unsynced is synced now
		for _, v := range n.volumes.All {
			base.Signal(v.SyncNow)
		}
	}
}

// trafficFirst calls tell for every replica. Many idle ones would slow the elections of the rest down, so they are told later.
func (n *Node) trafficFirst(tell func(*Replica)) {
	var idle []*Replica
	anyTraffic := false
	for _, r := range n.replicas.shared() {
		if r.checks.HasTraffic() {
			tell(r)
			anyTraffic = anyTraffic || !r.base.Internal
		} else {
			idle = append(idle, r)
		}
	}
	if anyTraffic && len(idle) >= schedule.LargeBacklog {
		n.mesh.SetFlag(transport.Backlogged, true)
		base.Sleep(n.checks.Ctx, trafficHeadStart)
	}
	for _, r := range idle {
		tell(r)
	}
}

func (n *Node) announcementChanged(group string) {
	if r := n.replicas.get(group); r != nil {
		r.role.announcementChanged()
	}
}
