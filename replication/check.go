package replication

import (
	"time"

	"millrace/replication/election"
	"millrace/replication/membership"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

// checkRoleLocked returns what must be done outside the lock, if anything.
func (r *Replica) checkRoleLocked() (act func()) {
	switch {
	case r.mu.storageErr != nil:
		return r.rejoin
	case !r.mu.joined:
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
		return func() { r.askForPreVotes(voters, votes, request) }
	case election.Campaign:
		learners, request := facts.Log.Members().Learners, wire.Call{Term: facts.Term, Last: facts.Log.Last()}
		if len(learners) == 0 {
			return func() { r.campaign(facts.Term) }
		}
		return func() { r.campaignAlone(learners, request) }
	case election.Resume:
		return r.resumeLeadership
	case election.StepDown:
		return func() { r.stopRaft(in) }
	default:
		return nil
	}
}

func (r *Replica) checkLeaderLocked() (act func()) {
	l := r.mu.leader
	action, change := l.Check(tracker.Facts{Facts: r.factsLocked(), DiskFull: r.volume.space.Low(), DurableRule: r.node.durableRule.Load()})
	l.unpauseSendersLocked()
	switch action {
	case tracker.StepDownIsolated:
		r.sampled.Warn().Msg("stepping down: most replicas cannot be reached")
		r.suspendLocked()
		return nil
	case tracker.StepDown:
		r.stepDownLocked()
		return nil
	case tracker.TransferLeadership:
		r.scheduleCheckLocked(time.Second)
		return func() { _ = r.transferLeadership(r.ctx, nil) } // the next check tries again
	case tracker.ChangeOver:
		r.scheduleCheckLocked(0)
		return func() { _, _ = l.appendMeta(raftlog.MetaEntry{DurableRule: true}) } // a failure ends the leadership
	case tracker.ChangeMembers:
		members, after := r.viewLocked().MembersAt()
		version := max(r.mu.goal.Whole.Version, members.Version)
		return func() { l.changeMembers(members, after, change, version) }
	default:
		return nil
	}
}

// changeMembers follows the membership at an index. Its commit brings the next check.
func (l *leaderState) changeMembers(members Membership, after uint64, change membership.Change, version uint64) {
	next, err := raftlib.ChangeMembers(l.Self, members, change)
	if err != nil {
		l.r.sampled.Error().Err(err).Stringer("member", change.Member).Msg("cannot change the partition's replicas")
		return
	}
	next.Version = version
	_, _ = l.appendMetaIf(raftlog.MetaEntry{Members: &next}, func(view raftlog.View) bool { // a failure ends the leadership
		_, latest := view.MembersAt()
		return latest == after
	})
}

// peerChanged follows a node's going down, coming up or changing its flags.
func (r *Replica) peerChanged(node NodeID, before, after transport.PeerState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.mu.leader; l != nil {
		withdrew := (before.Flags^after.Flags)&withdrawals != 0 && r.node.stalls.canDoWithout(after, r.membersLocked())
		for _, p := range l.Followers {
			if p.Node == node && (before.Up != after.Up || withdrew) {
				l.Unreachable(p)
				l.sender(p.Member).pausedUntil = time.Time{}
			}
		}
		l.advanceLocked()
	}
	r.mu.candidacy.PeerChanged()
	r.scheduleCheckLocked(0)
}

// peerCaughtUp follows the end of a node's backlog, for which a replica without a leader may have been waiting.
func (r *Replica) peerCaughtUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.mu.candidacy.LeaderlessSince().IsZero() {
		r.mu.candidacy.PeerChanged()
		r.queueCheckLocked(true) // a first try would count as a backlog here, whose end would bring another there
	}
}
