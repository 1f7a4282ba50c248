package tracker

import (
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// StuckAfter is how long a replica that seems alive may hold up an entry before a group with a witness goes on without
// it. A shorter time would leave records with one copy after every slow sync.
const StuckAfter = time.Second

// planForWitness names the entry that chooseForWitnesses has chosen, as the Prev of an empty append.
func (l *Leader) planForWitness(p *Progress) Task {
	if l.forWitness == 0 || p.Match >= l.forWitness && !p.probe {
		return Task{}
	}
	p.probe = false
	return Task{End: -1, Request: &wire.AppendRequest{Group: l.Group, Term: l.Term, Prev: raftlog.EntryID{Index: l.forWitness, Term: l.Term}}}
}

// chooseForWitnesses reports whether an entry, the no-op or a later membership, may now be named to the witnesses.
// They will refuse every log that lacks it. So it must be on the leader's disk, and on that of each replica that is not
// Absent, which could otherwise not take over.
func (l *Leader) chooseForWitnesses(members membership.Membership, entry uint64) bool {
	if entry <= l.forWitness || entry > l.synced || !members.HasWitness() {
		return false
	}
	for _, p := range l.Followers {
		if p.Match < entry && !p.Absent && !p.Witness && members.IsVoter(p.Member) {
			return false
		}
	}
	l.forWitness = entry
	return true
}

// lacks reports whether a follower has yet to take the entries up to an index, or to sync those wanted on disk.
func (l *Leader) lacks(p *Progress, raftIndex uint64) bool {
	return p.Match < raftIndex || l.OnDisk < l.wantedOnDisk && p.synced < min(raftIndex, l.wantedOnDisk)
}

// watchForStuck makes each replica Absent that has held up an entry for StuckAfter. It returns when to look again, or zero.
func (l *Leader) watchForStuck(now time.Time, members membership.Membership) (deadline time.Time) {
	for _, p := range l.Followers {
		if p.Witness || !members.IsVoter(p.Member) || !l.lacks(p, l.counted) {
			p.awaited = 0
			continue
		}
		if p.Absent {
			continue
		}
		if !l.lacks(p, p.awaited) {
			p.awaited, p.awaitedUntil = l.counted, now.Add(StuckAfter)
		}
		if !now.Before(p.awaitedUntil) {
			p.Absent = true
			l.setInSync(p, false)
		} else if deadline.IsZero() || p.awaitedUntil.Before(deadline) {
			deadline = p.awaitedUntil
		}
	}
	return deadline
}

// demotion finds an Absent voter that a group with a witness should go on without. A replica loses its vote only when
// it holds up an entry, so an idle group stores nothing. A witness loses its own once the leader is the only replica
// with one, which then needs nobody to be elected again.
func (l *Leader) demotion(view raftlog.View) (change membership.Change, needed bool) {
	members := view.Members()
	if members.WitnessCount() == 0 || !l.Serving() || view.ChangingMembers() {
		return change, false
	}
	replicas := members.ReplicaCount()
	for _, p := range l.Followers {
		if !p.Absent || !members.IsVoter(p.Member) {
			continue
		}
		waits := l.Committed < l.written && p.Match < l.written || l.OnDisk < l.wantedOnDisk && p.synced < l.wantedOnDisk
		change = membership.Change{Kind: membership.Demote, Member: p.Member}
		if (p.Witness && replicas == 1 || !p.Witness && waits) && members.With(change).Quorum(l.IsInSync) {
			return change, true
		}
	}
	return membership.Change{}, false
}

// mayPromote reports whether a learner is ready for a vote. A witness gets one only when a second replica has its own or
// is about to: a single replica is better off without. Any further witness waits until the
// records have been copied, since one node may hold two of four votes until the old members have left.
func (l *Leader) mayPromote(member membership.Member, members, target membership.Membership) bool {
	ready := func(m membership.Member) bool { return target.IsVoter(m) && l.IsInSync(m) }
	switch {
	case !ready(member):
		return false
	case !member.Witness:
		// Beside the old witness, its node has two of four votes. So the new one must be able to follow at once.
		unready := func(m membership.Member) bool { return m.Witness && !members.IsVoter(m) && !ready(m) }
		return !members.IsVoter(member.AsWitness()) || target.Count(unready) == 0
	case len(members.Voters) == 1:
		return slices.ContainsFunc(members.Learners, func(m membership.Member) bool { return !m.Witness && ready(m) })
	case len(members.Voters) == 2 && members.WitnessCount() == 0:
		return true
	}
	return target.Count(func(m membership.Member) bool { return !m.Witness && !members.IsVoter(m) }) == 0
}

// doublesVote reports whether a change gives a node a second vote, which may make the group depend on that node.
func doublesVote(members membership.Membership, change membership.Change) bool {
	sameNode := func(m membership.Member) bool { return m.Host() == change.Member.Host() && m != change.Member }
	return change.Kind == membership.AddVoter && members.Count(sameNode) > 0
}

// commitsBatches reports whether those of the voters that meet a condition can commit a batch.
func commitsBatches(members membership.Membership, meets func(membership.Member) bool) bool {
	return members.Count(func(m membership.Member) bool { return !m.Witness && meets(m) }) >= min(members.Majority(), members.ReplicaCount())
}
