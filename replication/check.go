package replication

import (
	"time"

	"millrace/replication/election"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

// schedule is when a replica's role is next checked. An idle replica has no check due.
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

// scheduleCheckLocked has the replica's role checked after a delay at the latest.
func (r *Replica) scheduleCheckLocked(delay time.Duration) {
	s, due := &r.mu.schedule, time.Now().Add(delay)
	if r.mu.closed || !s.due.IsZero() && s.due.Before(due) {
		return
	}
	s.due = due
	if s.timer == nil {
		s.timer = time.AfterFunc(delay, r.runCheck)
	} else if !s.running {
		s.timer.Reset(delay)
	}
}

func (r *Replica) scheduleCheck() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.scheduleCheckLocked(0)
}

func (r *Replica) runCheck() {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.mu.schedule
	if r.mu.closed || s.running {
		return
	}
	s.running, s.due = true, time.Time{}
	r.background.Add(1)
	defer r.background.Done()
	if r.needsElectionSlotLocked() {
		r.mu.Unlock()
		release := r.takeElectionSlot()
		r.mu.Lock()
		defer r.background.Go(release) // while further checks see the election through
	}
	act := r.checkRoleLocked()
	if act != nil && !r.mu.closed {
		r.mu.Unlock()
		act()
		r.mu.Lock()
	}
	s.running = false
	if !s.due.IsZero() && !r.mu.closed {
		s.timer.Reset(time.Until(s.due))
	}
}

// checkRoleLocked returns what must be done outside the lock, if anything.
func (r *Replica) checkRoleLocked() (act func()) {
	switch {
	case r.mu.storageErr != nil:
		return r.resume
	case r.mu.raft == nil:
		return nil
	case r.mu.leader != nil:
		return r.checkLeaderLocked()
	}
	in, facts := r.mu.raft, r.factsLocked()
	if r.mu.health.needsSnapshot && facts.HasLeader() {
		return r.requestProbe
	}
	action, again := r.mu.candidacy.Check(time.Now(), facts)
	if again > 0 {
		r.scheduleCheckLocked(again)
	}
	switch action {
	case election.PreVote:
		voters, votes := facts.Log.Members().Voters, election.NewTally(facts)
		request := wire.Call{Term: facts.Term, Last: facts.Log.Last()}
		return func() { r.askForPreVotes(in, voters, votes, request) }
	case election.Campaign:
		return func() { r.campaign(in) }
	case election.StepDown:
		return func() { r.stepDown(in) }
	default:
		return nil
	}
}

func (r *Replica) checkLeaderLocked() (act func()) {
	l, in := r.mu.leader, r.mu.raft
	action, change := l.Check(tracker.Facts{Facts: r.factsLocked(), DiskFull: r.volume.space.Low(), DurableRule: r.node.durableRule.Load()})
	switch action {
	case tracker.StepDownIsolated:
		r.sampled.Warn().Msg("stepping down: most replicas cannot be reached")
		fallthrough
	case tracker.StepDown:
		return func() { r.stepDown(in) }
	case tracker.TransferLeadership:
		r.scheduleCheckLocked(time.Second)
		return func() { _ = r.transferLeadership(r.ctx, nil) } // the next check tries again
	case tracker.ChangeOver:
		r.scheduleCheckLocked(0)
		return func() { _, _ = l.appendMeta(raftlog.MetaEntry{DurableRule: true}) } // a failure ends the leadership
	case tracker.ChangeMembers:
		// hashicorp/raft forgets what it was told of a member before that had a vote.
		for _, s := range l.senders {
			s.reported = 0
		}
		l.wakeSenders()
		r.scheduleCheckLocked(raftlib.ChangeTimeout)
		after := l.numbering.Index(r.mu.applied.MembersIndex)
		return func() { in.ChangeMembers(change, after) }
	default:
		return nil
	}
}

// peerChanged follows a node's going down, coming up or changing its flags.
func (r *Replica) peerChanged(node NodeID, before, after transport.PeerState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.mu.leader; l != nil {
		for _, p := range l.Followers {
			if p.Node == node && before.Up != after.Up {
				l.Unreachable(p)
			}
		}
		l.advanceLocked()
		l.wakeSenders()
	}
	r.mu.candidacy.PeerChanged()
	r.scheduleCheckLocked(0)
}
