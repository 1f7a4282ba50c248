package inspect

import (
	"slices"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/replication"
)

// WitnessVotes reports whether a leader has a witness that has its vote, and answers.
func WitnessVotes(leader replication.Report) bool {
	return slices.ContainsFunc(leader.Followers, func(f replication.FollowerReport) bool {
		return f.Member.Witness && f.InSync && leader.Members.IsVoter(f.Member)
	})
}

// witnessIsUseless reports whether a leader has a witness that would not help it, which the metadata cannot know.
func witnessIsUseless(r replication.Report) bool {
	return r.Leads && slices.ContainsFunc(r.Members.All(), func(m metadata.Member) bool { return m.Witness }) && !WitnessVotes(r)
}

// noWitness is nil unless a partition has two replicas and needs both. The leader's report decides if there is one.
func noWitness(
	state *metadata.State, p metadata.Partition, leader replication.Report, up func(metadata.Member) bool,
) *admin.NoWitness {
	votes := p.HasWitness() && !p.WitnessJoining && up(p.Witness)
	if leader.Leads {
		votes = WitnessVotes(leader)
	}
	if p.Factor() != 2 || votes {
		return nil
	}
	why, lasting := placement.WhyNoWitness(state, p, up)
	return &admin.NoWitness{Why: why, Lasting: lasting}
}
