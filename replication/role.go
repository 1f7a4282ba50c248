package replication

import (
	"cmp"
	"context"
	"errors"
	"time"

	"millrace/log"
	"millrace/replication/election"
	"millrace/replication/follower"
	"millrace/replication/internal/base"
	"millrace/replication/internal/elector"
	"millrace/replication/internal/leader"
	"millrace/replication/internal/repair"
	"millrace/replication/internal/schedule"
	"millrace/replication/internal/storage"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/wire"
)

// role is Raft's state machine for one replica: whether it leads, campaigns or follows, and the steps between those.
// Its exported methods are for the parts that call back: see storage.Owner, schedule.Role, elector.Role and leader.Role.
type role struct {
	base        *base.Replica
	store       *storage.Storage
	checkpoints *storage.Checkpointer
	checks      *schedule.Schedule
	repairs     *repair.Repairer
	elector     *elector.Elector
	leaders     *leader.Node
	pace        func(ctx context.Context, follower NodeID, size int64) error

	// Guarded by base.Mu.
	leader        *leader.Leader // nil unless it leads
	follower      follower.State
	goal          membership.Goal
	suspendedTerm uint64 // see election.Facts; a clean stop stores it as the ResumableTerm
}

// FactsLocked is all that the decisions about the role depend on.
func (ro *role) FactsLocked() election.Facts {
	_, announced := ro.base.Leader()
	s, damage := ro.store, ro.repairs.Damage
	return election.Facts{
		Self: ro.base.Self(), Term: s.Term, Log: s.ViewLocked(), Integrity: s.IntegrityLocked(), Peers: s.PeersLocked(), Disk: s.Stall(),
		AnnouncedTerm: announced.Term, Target: ro.targetLocked(), Idle: !ro.checks.HasTrafficLocked(), SuspendedTerm: ro.suspendedTerm,
		NeedsRepair: damage != nil, UnfitToLead: damage != nil && damage.Offset() >= s.Applied.End.Offset && !s.OnlyVoterLocked(),
	}
}

func (ro *role) targetLocked() Membership { return ro.goal.Target(ro.store.MembersLocked()) }

func (ro *role) LeaderLocked() *leader.Leader { return ro.leader }

// servingLocked returns why the replica cannot serve clients as their leader, or nil. Until its no-op is committed, a
// new leader's high watermark may be behind what clients have seen.
func (ro *role) servingLocked() error {
	switch {
	case ro.store.Err != nil:
		return ro.store.Err
	case ro.leader == nil || !ro.leader.Serving():
		return ErrNotLeader
	}
	return nil
}

func (ro *role) StartLeadingLocked(possibleLoss bool) {
	if ro.store.Err == nil && !ro.base.Closed && ro.base.Joined {
		ro.leadLocked(tracker.New)
		ro.leader.PossibleLoss = possibleLoss
	}
}

func (ro *role) leadLocked(begin func(tracker.Options, raftlog.View) *tracker.Leader) {
	ro.suspendedTerm = 0
	// After a forced election the last leader's start may lie among offsets that are yet to be given out.
	ro.follower.LeaderStart = min(ro.follower.LeaderStart, ro.store.EndLocked().Offset)
	ro.leader = leader.StartLocked(leader.Parts{
		Node: ro.leaders, Base: ro.base, Store: ro.store, Checks: ro.checks, Repairs: ro.repairs, Role: ro, Pace: ro.pace,
	}, begin)
}

func (ro *role) StopLeadingLocked() {
	if ro.leader != nil {
		ro.leader.StopLocked()
		ro.leader = nil
	}
	ro.base.NotifyLocked()
	ro.checks.WakeLocked()
}

// StepDownLocked ends a leadership, if there is one. It waits for nothing.
func (ro *role) StepDownLocked() {
	if ro.leader != nil {
		ro.StopLeadingLocked()
		ro.checks.NowLocked()
	}
}

func (ro *role) SawLaterTermLocked(from Member) {
	ro.elector.Candidacy.DeferTo(time.Now(), from) // an election is under way, whose request for a vote has yet to come
	ro.StepDownLocked()
}

// suspendLocked steps down, and leaves the replica free to resume its term. The coordinators and the controller take a
// new term as their sign to reload, so their leaders are always elected anew.
func (ro *role) suspendLocked() {
	if ro.leader != nil && !ro.base.Internal {
		ro.suspendedTerm = ro.leader.Term
	}
	ro.StepDownLocked()
}

// resume makes the replica the leader of its suspended term again, with no election.
func (ro *role) resume() {
	b, s := ro.base, ro.store
	b.DecideMu.Lock()
	defer b.DecideMu.Unlock()
	b.TailMu.Lock()
	defer b.TailMu.Unlock()
	wantedLocked := func() bool {
		return b.Joined && !b.Closed && s.Err == nil && ro.elector.Raft == nil && ro.FactsLocked().MayResume()
	}
	b.Mu.Lock()
	defer b.Mu.Unlock()
	if wantedLocked() && s.ResumableTerm != 0 { // a crash after the next append would make it untrue
		b.Mu.Unlock()
		_ = s.SyncAndSave(func(stored *raftlog.Record) { stored.ResumableTerm = 0 }) // a failure stops the replica
		b.Mu.Lock()
	}
	if !wantedLocked() {
		ro.checks.WithinLocked(10 * time.Millisecond)
		return
	}
	ro.leadLocked(tracker.Resume)
	l := ro.leader
	l.CountOwnCopyLocked(l.First)
	l.WakeSendersLocked()
}

// transferLeadership gives the leadership to the first of the candidates that can take over. With nil it goes by the
// order of preference.
func (ro *role) transferLeadership(ctx context.Context, candidates []Member) error {
	ro.base.Mu.Lock()
	l, facts, err := ro.leader, ro.FactsLocked(), ro.servingLocked()
	if candidates == nil {
		candidates = facts.Preferred()
	}
	var transferee *tracker.Progress
	if err == nil {
		transferee = l.Transferee(facts, candidates)
	}
	ro.base.Mu.Unlock()
	if transferee == nil {
		return cmp.Or(err, leader.ErrNoTransferee)
	}
	return l.Transfer(ctx, transferee)
}

// acceptLeadership campaigns at the leader's request, if the replica has its whole log and is fit to lead.
func (ro *role) acceptLeadership(request wire.Call) wire.Answer {
	b, s := ro.base, ro.store
	b.Mu.Lock()
	fit := b.Joined && s.Err == nil && s.Term == request.Term && s.ViewLocked().Last() == request.Last &&
		s.MembersLocked().IsVoter(b.Self()) && b.Remote.Peers.CanLead(b.Self()) && !s.Dir.Space.Low() && ro.repairs.Damage == nil
	b.Mu.Unlock()
	if fit {
		ro.elector.Campaign(request.Term)
	}
	return wire.Answer{Granted: fit}
}

func (ro *role) BatchesAppendedLocked(now int64) {
	ro.checks.NoteTrafficLocked(now)
	if ro.leader != nil {
		ro.leader.WakeSendersLocked()
	}
}

func (ro *role) MetaAppendedLocked(entry raftlog.MetaEntry) (leads bool) {
	if ro.leader == nil {
		return false
	}
	if entry.Members != nil {
		ro.leader.UpdateSendersLocked()
	}
	ro.leader.WakeSendersLocked()
	return true
}

// FailedLocked follows a storage failure. The check that it schedules calls rejoin.
func (ro *role) FailedLocked() {
	ro.suspendedTerm = 0
	ro.StopLeadingLocked()
	ro.checks.NowLocked()
}

// joinGroup lets an initialized replica vote, campaign and take appends. It needs LifeMu.
func (ro *role) joinGroup() {
	ro.base.Mu.Lock()
	defer ro.base.Mu.Unlock()
	if ro.store.ViewLocked().Uninitialized() || ro.base.Closed {
		return
	}
	ro.base.Joined = true
	ro.base.NotifyLocked() // the log may have been replaced
	ro.checks.NowLocked()
}

// leaveGroup undoes joinGroup, and returns once no entry is being stored. It needs LifeMu.
func (ro *role) leaveGroup() {
	ro.base.Mu.Lock()
	ro.base.Joined = false
	ro.base.Mu.Unlock()
	ro.elector.BecomeFollower()
	ro.base.TailMu.Lock()
	defer ro.base.TailMu.Unlock()
}

// rejoin brings a replica back after a storage failure, or has a later check try again.
func (ro *role) rejoin() {
	b := ro.base
	b.LifeMu.Lock()
	defer b.LifeMu.Unlock()
	b.Mu.Lock()
	failure, closed := ro.store.Err, b.Closed
	b.Mu.Unlock()
	if closed || failure == nil {
		return
	}
	ro.leaveGroup()
	if errors.Is(failure, log.ErrFailed) { // only a restart helps
		return
	}
	if !ro.checkpoints.Retry() {
		b.Mu.Lock()
		defer b.Mu.Unlock()
		ro.checks.WithinLocked(storage.RetryInterval / 4)
		return
	}
	ro.joinGroup()
	b.Sampled().Info().Msg("replica rejoined its group")
}
