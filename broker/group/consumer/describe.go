package consumer

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
	"millrace/broker/group/classic"
	"millrace/broker/group/record"
)

func (g *Group) state() string {
	switch {
	case g.Empty():
		return "Empty"
	case g.epoch.Epoch > g.targetEpoch.Epoch:
		return "Assigning"
	}
	for _, m := range g.members {
		if !m.reconciled(g.targetEpoch.Epoch) {
			return "Reconciling"
		}
	}
	return "Stable"
}

// List returns the group's entry in ListGroups.
func (g *Group) List() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: g.id, GroupType: "consumer", ProtocolType: classic.ConsumerType, GroupState: g.state()}
}

// Describe returns the group's entry in ConsumerGroupDescribe.
func (g *Group) Describe() kmsg.ConsumerGroupDescribeResponseGroup {
	described := kmsg.ConsumerGroupDescribeResponseGroup{
		Group: g.id, State: g.state(), Epoch: g.epoch.Epoch, AssignmentEpoch: g.targetEpoch.Epoch, AssignorName: g.assignorName(),
	}
	for _, m := range g.Members() {
		owned := record.Owned{}
		maps.Copy(owned, m.Assigned)
		maps.Copy(owned, m.Revoking)
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.ID, InstanceID: m.InstanceID, RackID: base.Nullable(m.Rack), MemberEpoch: m.Epoch,
			ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopics: slices.Clone(m.Topics), SubscribedTopicRegex: new(m.Regex),
			Assignment: withNames(owned.Sorted(), g.env.Topics), TargetAssignment: withNames(m.Target, g.env.Topics),
		}
		if !m.Classic {
			member.MemberType = 1
		}
		described.Members = append(described.Members, member)
	}
	return described
}

// withNames groups partitions by topic and adds the topics' names. It leaves out topics that do not exist.
func withNames(partitions record.Target, topics machine.Topics) (assignment kmsg.Assignment) {
	for _, assigned := range partitions.ByTopic() {
		if t, exists := topics.ByID(assigned.TopicID); exists {
			assignment.TopicPartitions = append(assignment.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: t.ID, Topic: t.Name, Partitions: assigned.Partitions})
		}
	}
	return assignment
}
