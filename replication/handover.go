package replication

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"millrace/log"
	"millrace/replication/transport"
)

// ErrNoHeir reports that the replica that should lead is down, behind, stopping or out of space.
var ErrNoHeir = errors.New("no replica that could take over is in sync")

const (
	// handoverPause bounds how long producers are held up.
	handoverPause = 2 * time.Second
	// parallelHandovers lets many elections share each sync.
	parallelHandovers = 256
)

// heirLocked is the first of the candidates that can take over.
func (r *Replica) heirLocked(candidates []Member) *follower {
	for _, member := range candidates {
		if f := r.mu.reign.follower(member); f != nil && f.inSync && r.membersLocked().votes(member) && r.node.fit(member) {
			return f
		}
	}
	return nil
}

// abdicateLocked is a review's way to give leadership away.
func (r *Replica) abdicateLocked() (act func()) {
	r.attendLocked(time.Second)
	return func() { _ = r.handOver(r.ctx, nil) } // the next review tries again
}

// HandOverTo makes a follower the leader, and returns once it serves.
func (r *Replica) HandOverTo(ctx context.Context, heir Member) error {
	return r.handOver(ctx, []Member{heir})
}

// handOver takes the best follower if it is given no candidates.
func (r *Replica) handOver(ctx context.Context, candidates []Member) error {
	r.mu.Lock()
	g, err := r.mu.reign, r.leadingLocked()
	if candidates == nil {
		candidates = r.preferenceLocked()
	}
	var heir *follower
	if err == nil {
		if heir = r.heirLocked(candidates); heir == nil {
			err = ErrNoHeir
		}
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	// The election will sync every log. Most of that is done first, and again for what came meanwhile.
	for range 2 {
		r.syncGroup(ctx, g)
	}
	r.proposeMu.Lock()
	defer r.proposeMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, handoverPause)
	defer cancel()
	var last mark
	err = r.await(ctx, func() (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if last, g.counting = r.lastLocked(), true; g != r.mu.reign {
			return true, ErrNotLeader
		}
		return heir.matched == last.Index && g.committed == last.Index, nil
	})
	if err != nil {
		return err
	}
	if a, err := r.call(ctx.Done(), heir.Member, kindTakeOver, call{Term: g.term, Last: last}); err != nil || !a.Granted {
		return errors.Join(ErrNoHeir, err)
	}
	// Producers are held until they can be told where to go.
	return r.await(ctx, func() (bool, error) {
		_, claim := r.node.mesh.Leader(r.options.Group)
		return claim.Term > g.term && claim.Serving, nil
	})
}

func (r *Replica) syncGroup(ctx context.Context, g *reign) {
	var all sync.WaitGroup
	r.mu.Lock()
	for _, f := range g.followers {
		if f.inSync {
			all.Go(func() { _, _ = r.call(ctx.Done(), f.Member, kindSync, call{}) }) // it only saves time
		}
	}
	r.mu.Unlock()
	_ = r.syncAhead() // likewise
	all.Wait()
}

func (r *Replica) syncAhead() error {
	_, err := r.log().Sync()
	if errors.Is(err, log.ErrFailed) {
		return r.fail(err)
	}
	return err
}

func (r *Replica) takeOver(request call) answer {
	r.mu.Lock()
	e := r.mu.engine
	fit := e != nil && r.mu.trouble == nil && r.mu.Term == request.Term && r.lastLocked() == request.Last &&
		r.membersLocked().votes(r.node.self) && r.node.fit(r.node.self) && !r.volume.space.low.Load() && r.mu.health.damage == nil
	r.mu.Unlock()
	if fit {
		r.stand(e)
	}
	return answer{Granted: fit}
}

// Retire gives away every leadership that another node can take, and stands for none from then on.
// It returns how many it gave away.
func (n *Node) Retire(ctx context.Context) int {
	n.mesh.SetFlag(transport.Stopping, true)
	var given atomic.Int64
	for range 2 { // the second pass takes those that were being won during the first
		_ = n.each(parallelHandovers, func(r *Replica) error {
			if r.handOver(ctx, nil) == nil {
				given.Add(1)
			}
			return nil
		})
	}
	return int(given.Load())
}

// Balance hands each partition that this node leads to its preferred leader, if that is ready.
func (n *Node) Balance(ctx context.Context) {
	_ = n.each(parallelHandovers/8, func(r *Replica) error {
		r.mu.Lock()
		order := r.mu.target.Voters
		r.mu.Unlock()
		if len(order) == 0 || r.options.durable || order[0] == n.self || !n.has(order[0], transport.Ready) {
			return nil
		}
		return r.HandOverTo(ctx, order[0]) // the next call tries again
	})
}
