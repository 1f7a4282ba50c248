package replication

import (
	"time"

	"millrace/replication/transport"
)

// schedule is when a replica is next reviewed. An idle replica has no review due.
type schedule struct {
	timer   *time.Timer
	due     time.Time
	running bool
}

func (s *schedule) stop() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

// attendLocked has the replica reviewed after a delay at the latest.
func (r *Replica) attendLocked(delay time.Duration) {
	s, due := &r.mu.schedule, time.Now().Add(delay)
	if r.mu.closed || !s.due.IsZero() && s.due.Before(due) {
		return
	}
	switch s.due = due; {
	case s.timer == nil:
		s.timer = time.AfterFunc(delay, r.runReview)
	case !s.running:
		s.timer.Reset(delay)
	}
}

func (r *Replica) attend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attendLocked(0)
}

func (r *Replica) runReview() {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.mu.schedule
	if r.mu.closed || s.running {
		return
	}
	s.running, s.due = true, time.Time{}
	r.reviews.Add(1)
	defer r.reviews.Done()
	if r.needsTurnLocked() {
		r.mu.Unlock()
		end := r.takeTurn()
		r.mu.Lock()
		defer r.reviews.Go(end) // while further reviews see the election through
	}
	if act := r.reviewLocked(); act != nil && !r.mu.closed {
		r.mu.Unlock()
		act()
		r.mu.Lock()
	}
	if s.running = false; !s.due.IsZero() && !r.mu.closed {
		s.timer.Reset(time.Until(s.due))
	}
}

// reviewLocked does the work of the library's timers, and more. It returns what must be done outside
// the lock, if anything. It runs whenever something that it looks at has changed.
func (r *Replica) reviewLocked() (act func()) {
	switch {
	case r.mu.trouble != nil:
		return func() {
			if !r.revive() {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.attendLocked(retryInterval / 4)
			}
		}
	case r.mu.engine == nil:
		return nil
	case r.mu.reign == nil && r.mu.health.stale && r.ledLocked():
		return r.askForLog
	case r.mu.reign == nil:
		return r.reviewFollowerLocked()
	}
	return r.reviewLeaderLocked()
}

func (r *Replica) reviewLeaderLocked() (act func()) {
	g, e, members := r.mu.reign, r.mu.engine, r.membersLocked()
	if _, claim := r.node.mesh.Leader(r.options.Group); claim.Term > g.term {
		return func() { r.stepBack(e) }
	}
	if !members.quorum(r.node.isUp) {
		r.noisy.Warn().Msg("stepping down: most replicas cannot be reached")
		return func() { r.stepBack(e) }
	}
	if r.unfitToLeadLocked() {
		return func() { r.stepBack(e) }
	}
	if r.leadingLocked() != nil {
		return nil
	}
	if r.mu.health.damage != nil && r.heirLocked(r.preferenceLocked()) != nil {
		return r.abdicateLocked()
	}
	if r.volume.space.low.Load() && !r.options.Essential && members.quorum(r.node.hasRoom) {
		return r.abdicateLocked()
	}
	return r.stepTowardsTargetLocked()
}

// peerChanged follows a node's going down, coming up or changing its flags.
func (r *Replica) peerChanged(node NodeID, before, after transport.PeerState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g := r.mu.reign; g != nil {
		for _, f := range g.followers {
			if f.Node == node && before.Up != after.Up {
				r.loseLocked(g, f)
			}
		}
		g.wakeSenders()
	}
	r.mu.candidacy.pause, r.mu.candidacy.notBefore = 0, time.Time{}
	r.attendLocked(0)
}
