package membership

import "slices"

// Membership is who belongs to a Raft group.
type Membership struct {
	Voters   []Member `json:"voters"`
	Learners []Member `json:"learners,omitempty"` // follow the log without a vote
	// Version is that of the placement that it carries out. A leader whose metadata is older does not change the members.
	Version uint64 `json:"version,omitempty"`
}

// All lists the voters, and then the learners.
func (m Membership) All() []Member { return slices.Concat(m.Voters, m.Learners) }

// IsVoter reports whether member has a vote.
func (m Membership) IsVoter(member Member) bool { return slices.Contains(m.Voters, member) }

// Has reports whether member is a voter or a learner.
func (m Membership) Has(member Member) bool {
	return m.IsVoter(member) || slices.Contains(m.Learners, member)
}

// Replicas lists the voters that store records.
func (m Membership) Replicas() []Member { return slices.DeleteFunc(slices.Clone(m.Voters), isWitness) }

// WitnessCount is the number of voters that are witnesses.
func (m Membership) WitnessCount() int { return m.Count(isWitness) }

// ReplicaCount is the number of voters that store records.
func (m Membership) ReplicaCount() int { return len(m.Voters) - m.WitnessCount() }

// HasWitness reports whether a voter or a learner is a witness.
func (m Membership) HasWitness() bool {
	return slices.ContainsFunc(m.Voters, isWitness) || slices.ContainsFunc(m.Learners, isWitness)
}

// Unreplicated reports whether the group is meant to have one voter. One that has demoted a replica and a witness is not.
func (m Membership) Unreplicated() bool { return len(m.Voters) == 1 && !m.HasWitness() }

func isWitness(m Member) bool { return m.Witness }

// Majority is the smallest number of voters that is more than half of them.
func (m Membership) Majority() int { return len(m.Voters)/2 + 1 }

// Count is the number of voters that meet a condition.
func (m Membership) Count(meets func(Member) bool) (n int) {
	for _, voter := range m.Voters {
		if meets(voter) {
			n++
		}
	}
	return n
}

// Quorum reports whether a majority of the voters meet a condition.
func (m Membership) Quorum(meets func(Member) bool) bool { return m.Count(meets) >= m.Majority() }

// OnlyVoter reports whether member's own copy of an entry commits it.
func (m Membership) OnlyVoter(member Member) bool { return len(m.Voters) == 1 && m.Voters[0] == member }

// OnlyReplica reports whether no other voter stores records, and so none could take over from member.
func (m Membership) OnlyReplica(member Member) bool {
	return m.ReplicaCount() == 1 && m.IsVoter(member)
}

// Single reports whether the group has one member, and so no follower.
func (m Membership) Single() bool { return len(m.Voters)+len(m.Learners) == 1 }

// ChangeKind is a way in which a membership changes by one member.
type ChangeKind uint8

// The kinds of change.
const (
	AddLearner ChangeKind = iota
	AddVoter              // promotes a learner; for a voter it changes only the Version
	Remove
	Demote // makes a voter a learner
)

// Change is one step from one membership to the next.
type Change struct {
	Kind   ChangeKind
	Member Member
}

// With is the membership that follows a change.
func (m Membership) With(change Change) Membership {
	member := change.Member
	without := func(list []Member) []Member {
		return slices.DeleteFunc(slices.Clone(list), func(other Member) bool { return other == member })
	}
	switch {
	case change.Kind == Remove:
		m.Voters, m.Learners = without(m.Voters), without(m.Learners)
	case change.Kind == AddLearner && !m.Has(member), change.Kind == Demote && m.IsVoter(member):
		m.Voters, m.Learners = without(m.Voters), append(slices.Clip(m.Learners), member)
	case change.Kind == AddVoter && !m.IsVoter(member):
		m.Voters, m.Learners = append(slices.Clip(m.Voters), member), without(m.Learners)
	}
	return m
}

// ControllerVoters is how many of a cluster's nodes vote in the controller's group: one, three or five.
// An even number would tolerate no more failures.
func ControllerVoters(nodes int) int { return min((nodes-1)|1, 5) }
