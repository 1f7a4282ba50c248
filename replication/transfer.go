package replication

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

// ErrNoTransferee reports that the replica that should lead is down, behind, stopping or out of space.
var ErrNoTransferee = errors.New("no replica that could take over is in sync")

const (
	// transferPause bounds how long producers are held up.
	transferPause = 2 * time.Second
	// parallelLeaderTransfers lets many elections share each sync.
	parallelLeaderTransfers = 256
)

// HandOverTo makes a follower the leader, and returns once it serves.
func (r *Replica) HandOverTo(ctx context.Context, transferee Member) error {
	return r.transferLeadership(ctx, []Member{transferee})
}

// transferLeadership takes the best follower if it is given no candidates.
func (r *Replica) transferLeadership(ctx context.Context, candidates []Member) error {
	r.mu.Lock()
	l, facts, err := r.mu.leader, r.factsLocked(), r.leadingLocked()
	if candidates == nil {
		candidates = facts.Preferred()
	}
	var transferee *tracker.Progress
	if err == nil {
		transferee = l.Transferee(facts, candidates)
	}
	unsynced := r.hasTrafficLocked() || r.log().Tail() != r.log().Synced()
	r.mu.Unlock()
	if transferee == nil {
		return cmp.Or(err, ErrNoTransferee)
	}
	// The election will sync every log. Most of that is done first, and again for what came meanwhile.
	for i := 0; i < 2 && unsynced; i++ {
		l.syncGroup(ctx)
	}
	r.proposeMu.Lock()
	defer r.proposeMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, transferPause)
	defer cancel()
	var last raftlog.EntryID
	err = r.await(ctx, func() (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		last, l.watchMatches = r.viewLocked().Last(), true
		if l != r.mu.leader {
			return true, ErrNotLeader
		}
		return transferee.Match == last.Index && l.Committed == last.Index, nil
	})
	if err != nil {
		return err
	}
	if a, err := r.call(ctx.Done(), transferee.Member, kindTransferLeadership, wire.Call{Term: l.Term, Last: last}); err != nil || !a.Granted {
		return errors.Join(ErrNoTransferee, err)
	}
	// Producers are held until they can be told where to go.
	return r.await(ctx, func() (bool, error) {
		_, announced := r.node.mesh.Leader(r.options.Group)
		return announced.Term > l.Term && announced.Serving, nil
	})
}

func (l *leaderState) syncGroup(ctx context.Context) {
	r := l.r
	var all sync.WaitGroup
	r.mu.Lock()
	for _, f := range l.Followers {
		if f.InSyncReplica() {
			all.Go(func() { _, _ = r.call(ctx.Done(), f.Member, kindSync, wire.Call{}) }) // it only saves time
		}
	}
	r.mu.Unlock()
	_ = r.syncAhead() // likewise
	all.Wait()
}

func (r *Replica) acceptLeadership(request wire.Call) wire.Answer {
	r.mu.Lock()
	fit := r.mu.joined && r.mu.storageErr == nil && r.mu.Term == request.Term && r.viewLocked().Last() == request.Last &&
		r.membersLocked().IsVoter(r.node.self) && r.node.peers.CanLead(r.node.self) && !r.volume.space.Low() && r.mu.health.damage == nil
	r.mu.Unlock()
	if fit {
		r.campaign(request.Term)
	}
	return wire.Answer{Granted: fit}
}

// leadersByTraffic lists the replicas that lead.
func (n *Node) leadersByTraffic() (busy, idle []*Replica) {
	for _, r := range n.running.shared() {
		r.mu.Lock()
		if r.mu.leader != nil && r.hasTrafficLocked() {
			busy = append(busy, r)
		} else if r.mu.leader != nil {
			idle = append(idle, r)
		}
		r.mu.Unlock()
	}
	return busy, idle
}

// Retire gives away every leadership that another node can take, and campaigns for none from then on.
// It returns how many it gave away.
func (n *Node) Retire(ctx context.Context) int {
	n.mesh.SetFlag(transport.Stopping, true)
	var given atomic.Int64
	for range 2 { // the second pass takes those that were being won during the first
		_ = each(slices.Concat(n.leadersByTraffic()), parallelLeaderTransfers, func(r *Replica) error {
			if r.transferLeadership(ctx, nil) == nil {
				given.Add(1)
			}
			return nil
		})
	}
	return int(given.Load())
}

// Balance hands each partition that this node leads to its preferred leader, if that is ready.
func (n *Node) Balance(ctx context.Context) {
	handBack := func(r *Replica) error {
		r.mu.Lock()
		order := r.targetLocked().Voters
		r.mu.Unlock()
		if len(order) == 0 || r.options.controller || order[0] == n.self ||
			n.mesh.Peer(order[0].Node).Flags&(transport.Ready|transport.Backlogged) != transport.Ready {
			return nil
		}
		return r.HandOverTo(ctx, order[0])
	}
	busy, idle := n.leadersByTraffic()
	_ = each(busy, parallelLeaderTransfers/8, handBack)    // few producers wait at once, and the next call tries again
	idle = slices.DeleteFunc(idle, (*Replica).isPreferred) // which spares each a goroutine
	_ = each(idle, parallelLeaderTransfers, handBack)
}

func (r *Replica) isPreferred() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	order := r.targetLocked().Voters
	return len(order) == 0 || order[0] == r.node.self
}
