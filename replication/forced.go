package replication

import (
	"context"
	"sync"
	"time"

	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// learnerTimeout bounds how long a hung learner keeps its group's only voter from leading.
const learnerTimeout = time.Second

// campaignAlone is the campaign of a group's only voter. No vote would tell it that the operator has forced one of its
// learners to go on without it, so it first asks those in reach for their terms.
func (r *Replica) campaignAlone(learners []Member, request wire.Call) {
	ctx, cancel := context.WithTimeout(r.ctx, learnerTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for _, learner := range learners {
		asking.Go(func() {
			a, _ := r.call(ctx.Done(), learner, kindPreVote, request) // silence has no term
			r.mu.Lock()
			defer r.mu.Unlock()
			r.mu.learnersTerm = max(r.mu.learnersTerm, a.Term)
			r.notifyLocked()
		})
	}
	asking.Wait()
	r.campaignIf(func() bool { return r.mu.Term == request.Term && !r.supersededLocked() })
}

// supersededLocked reports whether another replica has been forced, and has yet to bring this one up to its term.
func (r *Replica) supersededLocked() bool { return raftlog.ForcedSince(r.mu.Term, r.mu.learnersTerm) }
