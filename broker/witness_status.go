package broker

import (
	"fmt"
	"slices"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/replication"
)

// witnessVotes reports whether a leader has a witness that has its vote, and answers.
func witnessVotes(leader replication.Report) bool {
	return slices.ContainsFunc(leader.Followers, func(f replication.Copy) bool {
		return f.Member.Witness && f.InSync && leader.Members.IsVoter(f.Member)
	})
}

// witnessAils reports whether a leader has a witness that would not help it, which the metadata cannot know.
func witnessAils(r replication.Report) bool {
	return r.Leads && slices.ContainsFunc(r.Members.All(), func(m metadata.Member) bool { return m.Witness }) && !witnessVotes(r)
}

// noWitness is nil unless a partition has two replicas and needs both. The leader's report decides if there is one.
func noWitness(
	state *metadata.State, p metadata.Partition, leader replication.Report, up func(metadata.Member) bool,
) *admin.NoWitness {
	votes := p.HasWitness() && !p.WitnessJoining && up(p.Witness)
	if leader.Leads {
		votes = witnessVotes(leader)
	}
	if p.Factor() != 2 || votes {
		return nil
	}
	why, lasting := placement.WhyNoWitness(state, p, up)
	return &admin.NoWitness{Why: why, Lasting: lasting}
}

// whyWitnessStays names a partition whose witness cannot leave a draining node, if there is one.
func (b *Broker) whyWitnessStays(state *metadata.State, host metadata.Member) string {
	for _, p := range allPlaced(state) {
		if !p.WitnessedBy(host) {
			continue
		}
		down := slices.DeleteFunc(p.Assigned(), b.isPresent)
		if len(down) > 0 {
			return fmt.Sprintf("%s-%d waits for node %d, which is down", p.topic.Name, p.number, down[0].Node)
		}
		if b.leaderNode(p.group()) == replication.NoNode {
			return fmt.Sprintf("%s-%d has no leader", p.topic.Name, p.number)
		}
	}
	return ""
}

// witnessIsDue reports whether this node is or will be a partition's witness, and needs only time to get its vote.
func (b *Broker) witnessIsDue(state *metadata.State, p metadata.Partition, group string) bool {
	if p.Moving() || !p.NeedsWitness() || p.HasWitness() && !p.WitnessJoining {
		return false
	}
	// With a directory offline, it may be unable to delete an earlier witness of the partition, which must come first.
	if p.Witness != b.self && (len(b.dir.Offline) > 0 || !placement.MayBeChosen(state, p, b.self.Node, b.canTake)) {
		return false
	}
	_, announced := b.node.Mesh().Leader(group)
	return announced.Serving && len(b.inSyncNodes(p, announced)) == len(p.Replicas)
}
