package replication

import (
	"context"
	"slices"
	"sync/atomic"

	"millrace/replication/transport"
)

// parallelTransfers lets many elections share each sync.
const parallelTransfers = 256

// TransferLeadership makes a follower the leader, and returns once it serves.
func (r *Replica) TransferLeadership(ctx context.Context, transferee Member) error {
	return r.role.transferLeadership(ctx, []Member{transferee})
}

// TransferAll precedes a stop. It gives away every leadership that another node can take, and returns how many those were.
// The node campaigns for none from then on.
func (n *Node) TransferAll(ctx context.Context) int {
	n.mesh.SetFlag(transport.Stopping, true)
	var given atomic.Int64
	for range 2 { // the second time takes those that were being won during the first
		_ = each(slices.Concat(n.replicas.leaders()), parallelTransfers, func(r *Replica) error {
			if r.role.transferLeadership(ctx, nil) == nil {
				given.Add(1)
			}
			return nil
		})
	}
	return int(given.Load())
}

// Balance gives each partition that this node leads to its preferred leader, if that is ready. The next call tries
// again where a transfer fails.
func (n *Node) Balance(ctx context.Context) {
	transfer := func(r *Replica) error {
		preferred := r.preferredLeader()
		flags := n.mesh.Peer(preferred.Node).Flags
		if r.base.Controller || preferred == n.self || flags&(transport.Ready|transport.Backlogged) != transport.Ready {
			return nil
		}
		return r.TransferLeadership(ctx, preferred)
	}
	busy, idle := n.replicas.leaders()
	_ = each(busy, parallelTransfers/8, transfer) // so that few producers wait at once
	// Leaving out those that stay spares each a goroutine.
	idle = slices.DeleteFunc(idle, func(r *Replica) bool { return r.preferredLeader() == n.self })
	_ = each(idle, parallelTransfers, transfer)
}

// preferredLeader is this replica itself until it has a target.
func (r *Replica) preferredLeader() Member {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	if order := r.role.targetLocked().Voters; len(order) > 0 {
		return order[0]
	}
	return r.node.self
}
