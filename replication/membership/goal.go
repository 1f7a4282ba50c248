package membership

import "slices"

// Goal is who should belong to a group.
type Goal struct {
	// Final is the membership at which a move ends.
	Final Membership
	// Fallback, which has the same Version, is who should belong to the group while it waits for a node. It may be nil.
	Fallback *Membership
}

// Target is who should belong to a group that has these members now.
//
// A group that may have reached the Final members never falls back. A leader may have reported that it has, and the
// controller may delete the former members at any time after that. The members are in the log, so every later leader
// decides alike.
func (g Goal) Target(members Membership) Membership {
	if g.Fallback == nil || g.mayHaveReached(members) {
		return g.Final
	}
	target := *g.Fallback
	// A new replica that got its vote before the wait began gives it up, by leaving and joining again.
	target.Learners = slices.DeleteFunc(slices.Clone(target.Learners), members.IsVoter)
	return target
}

// ReachedBy reports whether these are the Final members, at their version.
func (g Goal) ReachedBy(members Membership) bool {
	return members.Version == g.Final.Version && g.sameMembers(members) && g.allVote(members)
}

// mayHaveReached allows for a voter that has been demoted since, which happens only in a group with a witness.
func (g Goal) mayHaveReached(members Membership) bool {
	return g.sameMembers(members) && (g.allVote(members) || g.Final.HasWitness())
}

func (g Goal) sameMembers(members Membership) bool {
	all := members.All()
	return len(all) == len(g.Final.Voters)+len(g.Final.Learners) &&
		!slices.ContainsFunc(all, func(m Member) bool { return !g.Final.Has(m) })
}

func (g Goal) allVote(members Membership) bool {
	return g.Final.Count(members.IsVoter) == len(g.Final.Voters)
}

// Equal reports whether two goals name the same members, in the same order and at the same version.
func (g Goal) Equal(other Goal) bool {
	if g.Fallback == nil || other.Fallback == nil {
		return g.Fallback == other.Fallback && g.Final.equal(other.Final)
	}
	return g.Final.equal(other.Final) && g.Fallback.equal(*other.Fallback)
}

func (m Membership) equal(other Membership) bool {
	return m.Version == other.Version && slices.Equal(m.Voters, other.Voters) && slices.Equal(m.Learners, other.Learners)
}
