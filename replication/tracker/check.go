package tracker

import (
	"slices"

	"millrace/replication/election"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// Action is what a leader must do next, apart from replicating.
type Action uint8

// The actions.
const (
	None               Action = iota
	StepDown                  // another leads, or should
	StepDownIsolated          // most voters cannot be reached
	TransferLeadership        // to the Transferee, if there is one; check again later
	ChangeOver                // switch to the durable rule, by appending a meta entry with DurableRule
	ChangeMembers             // as the Change says; check again later
)

// Facts are what a leader knows at one moment.
type Facts struct {
	election.Facts
	// DiskFull says that its own disk is down to the floor of free space.
	DiskFull bool
	// DurableRule says that every node of the cluster knows that rule.
	DurableRule bool
}

// Check says what the leader must do next. Call it whenever the Facts or the in-sync replicas have changed, and when the
// no-op or a membership commits.
func (l *Leader) Check(f Facts) (Action, membership.Change) {
	members := f.Log.Members()
	demotion, demote := l.demotion(f.Log)
	// The only replica with a vote can have no rival, and demotes a witness that is down.
	unrivalled := members.OnlyReplica(l.Self) && members.WitnessCount() == 1 && l.Serving() && !f.Log.ChangingMembers()
	var action Action
	switch {
	case f.AnnouncedTerm > l.Term || f.UnfitToLead || l.MustStepDownForDisk(f.Facts):
		action = StepDown
	case !members.Quorum(f.Peers.Up) && !unrivalled:
		action = StepDownIsolated
	case demote:
		return ChangeMembers, demotion
	case !l.Serving():
	case f.DurableRule && !f.Log.DurableRule():
		action = ChangeOver
	case f.NeedsRepair && l.Transferee(f.Facts, f.Preferred()) != nil,
		f.DiskFull && !l.MayUseReserve && members.Quorum(f.Peers.HasRoom):
		action = TransferLeadership
	case len(f.Target.Voters) > 0 && f.Target.Version >= members.Version && !f.Log.ChangingMembers():
		change, needed := l.nextChange(f.Log, f.Target)
		// A leader that is to leave does so before a change gives some node two votes, so that no election is held while it has.
		early := doublesVote(members, change) && l.Transferee(f.Facts, f.Preferred()) != nil
		if needed && !f.Target.Has(l.Self) && (change.Member == l.Self || early) {
			action = TransferLeadership
		} else if needed {
			return ChangeMembers, change
		}
	}
	return action, membership.Change{}
}

// MustStepDownForDisk reports whether the leader must step down because its disk has stalled. It does not transfer the
// leadership, which would need that disk. If the disk is only slow, it waits until a follower is in sync.
func (l *Leader) MustStepDownForDisk(f election.Facts) bool {
	return f.Disk.Failing && f.HasWithdrawn() && (f.Disk.Hung || l.Transferee(f, f.Log.Members().Voters) != nil)
}

// Transferee is the first of the candidates that can take over, or nil.
func (l *Leader) Transferee(f election.Facts, candidates []membership.Member) *Progress {
	for _, member := range candidates {
		if p := l.Follower(member); p != nil && p.InSyncReplica() && f.Log.Members().IsVoter(member) && f.Peers.CanLead(member) {
			return p
		}
	}
	return nil
}

// nextChange is the next step towards a target. It adds before it removes, and removes a voter only if the rest can commit.
func (l *Leader) nextChange(view raftlog.View, target membership.Membership) (change membership.Change, needed bool) {
	members := view.Members()
	for _, member := range target.All() {
		if !members.Has(member) && (!member.Witness || view.DurableRule()) {
			return membership.Change{Kind: membership.AddLearner, Member: member}, true
		}
	}
	for _, member := range members.Learners {
		if !target.Has(member) {
			return membership.Change{Kind: membership.Remove, Member: member}, true
		}
	}
	// A witness goes first, or two replicas would be without one for a moment.
	for _, witness := range []bool{true, false} {
		for _, member := range members.Learners {
			if member.Witness == witness && l.mayPromote(member, members, target) {
				return membership.Change{Kind: membership.AddVoter, Member: member}, true
			}
		}
	}
	if target.Count(members.IsVoter) < len(target.Voters) {
		return change, false
	}
	leaving := slices.DeleteFunc(slices.Clone(members.Voters), target.Has)
	for _, member := range leaving {
		removal := membership.Change{Kind: membership.Remove, Member: member}
		if rest := members.With(removal); rest.Quorum(l.IsInSync) && commitsBatches(rest, l.IsInSync) {
			return removal, true
		}
	}
	return membership.Change{Kind: membership.AddVoter, Member: l.Self}, len(leaving) == 0 && members.Version < target.Version
}
