package replication

import (
	"time"

	"millrace/replication/election"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/wire"
)

// CheckLocked decides what the role asks of the replica now. It returns what must be done outside the lock, or nil.
func (ro *role) CheckLocked() (act func()) {
	switch {
	case ro.store.Err != nil:
		return ro.rejoin
	case !ro.base.Joined:
		return nil
	case ro.leader != nil:
		return ro.checkLeaderLocked()
	}
	e, facts := ro.elector, ro.FactsLocked()
	if ro.repairs.NeedsSnapshot && facts.HasLeader() {
		return ro.repairs.RequestProbe
	}
	action, again := e.Candidacy.Check(time.Now(), facts)
	if again > 0 {
		ro.checks.WithinLocked(again)
	}
	switch action {
	case election.PreVote:
		return e.PreVoteLocked(facts)
	case election.Campaign:
		learners, request := facts.Log.Members().Learners, wire.Call{Term: facts.Term, Last: facts.Log.Last()}
		if len(learners) == 0 {
			return func() { e.Campaign(request.Term) }
		}
		return func() { e.CampaignAlone(learners, request) }
	case election.Resume:
		return ro.resume
	case election.StepDown:
		in := e.Raft
		return func() { e.StopRaft(in) }
	default:
		return nil
	}
}

func (ro *role) checkLeaderLocked() (act func()) {
	l := ro.leader
	action, change := l.Check(tracker.Facts{
		Facts: ro.FactsLocked(), DiskFull: ro.store.Dir.Space.Low(), DurableRule: ro.leaders.DurableRule.Load(),
	})
	l.RestartSendersLocked()
	switch action {
	case tracker.StepDownIsolated:
		ro.base.Sampled().Warn().Msg("stepping down: most replicas cannot be reached")
		ro.suspendLocked()
	case tracker.StepDown:
		ro.StepDownLocked()
	case tracker.TransferLeadership:
		ro.checks.WithinLocked(time.Second)
		return func() { _ = ro.transferLeadership(ro.base.Ctx, nil) } // the next check tries again
	case tracker.ChangeOver:
		ro.checks.NowLocked()
		return func() { _, _ = l.AppendMeta(raftlog.MetaEntry{DurableRule: true}) } // a failure ends the leadership
	case tracker.ChangeMembers: // its commit brings the next check
		members, membersIndex := ro.store.ViewLocked().MembersAt()
		version := max(ro.goal.Final.Version, members.Version)
		return func() { l.ChangeMembers(members, membersIndex, change, version) }
	case tracker.None:
	}
	return nil
}

// BusyLocked reports whether an election, or a new leader's first exchange with a follower, is under way.
func (ro *role) BusyLocked() bool {
	return ro.elector.Candidacy.IsCandidate() || ro.leader != nil && (ro.elector.Raft != nil || ro.leader.ContactingLocked())
}

// leaderlessLocked reports whether the last check found the group without a leader.
func (ro *role) leaderlessLocked() bool { return !ro.elector.Candidacy.LeaderlessSince().IsZero() }

// peerChanged follows a node's going down, coming up or changing its flags. If forget says so for the group, a leader
// forgets how far its followers on that node had come.
func (ro *role) peerChanged(node NodeID, forget func(Membership) bool) {
	ro.base.Mu.Lock()
	defer ro.base.Mu.Unlock()
	if l := ro.leader; l != nil {
		if forget(ro.store.MembersLocked()) {
			l.ForgetLocked(node)
		}
		l.AdvanceLocked()
	}
	ro.elector.Candidacy.PeerChanged()
	ro.checks.NowLocked()
}

// peerBacklogEnded wakes a replica without a leader, which may have been leaving the election to that node.
func (ro *role) peerBacklogEnded() {
	ro.base.Mu.Lock()
	defer ro.base.Mu.Unlock()
	if ro.leaderlessLocked() {
		ro.elector.Candidacy.PeerChanged()
		ro.checks.RetryLocked() // a first try would count as a backlog here, whose end would bring another there
	}
}

// announcementChanged follows a change in who says that it leads the group.
func (ro *role) announcementChanged() {
	ro.base.Mu.Lock()
	defer ro.base.Mu.Unlock()
	ro.base.NotifyLocked()
	facts := ro.FactsLocked()
	if ro.leader != nil && facts.AnnouncedTerm > ro.leader.Term { // at once, since a check may have long to wait
		ro.StepDownLocked()
	}
	if !facts.HasLeader() || ro.leader != nil || ro.leaderlessLocked() || ro.elector.Candidacy.IsCandidate() {
		ro.checks.NowLocked()
	}
}
