package group

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

const (
	allOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
	operationsOmitted = math.MinInt32
)

func operations(asked bool) int32 {
	if asked {
		return allOperations
	}
	return operationsOmitted
}

func (s *State) listGroups(r *kmsg.ListGroupsRequest) kmsg.Response {
	states, types := map[string]bool{}, map[string]bool{}
	for _, state := range r.StatesFilter {
		states[strings.ToLower(strings.TrimSpace(state))] = true
	}
	for _, name := range r.TypesFilter {
		types[strings.ToLower(name)] = true
	}
	response := new(kmsg.ListGroupsResponse)
	for id, g := range s.groups {
		listed := kmsg.ListGroupsResponseGroup{Group: id}
		if g.consumer != nil {
			listed.GroupType, listed.ProtocolType, listed.GroupState = "consumer", consumerProtocol, g.consumer.state()
		} else {
			listed.GroupType, listed.ProtocolType, listed.GroupState = "classic", g.classic.protocolType, g.classic.phase.String()
		}
		if (len(states) == 0 || states[strings.ToLower(listed.GroupState)]) && (len(types) == 0 || types[listed.GroupType]) {
			response.Groups = append(response.Groups, listed)
		}
	}
	slices.SortFunc(response.Groups, func(a, b kmsg.ListGroupsResponseGroup) int { return cmp.Compare(a.Group, b.Group) })
	return response
}

func (s *State) describeGroups(r *kmsg.DescribeGroupsRequest) kmsg.Response {
	return &kmsg.DescribeGroupsResponse{Groups: each(r.Groups, func(id string) kmsg.DescribeGroupsResponseGroup {
		described := kmsg.DescribeGroupsResponseGroup{Group: id, State: "Dead"}
		switch g := s.groups[id]; {
		case g != nil && g.classic != nil:
			described = g.classic.describe()
		case r.Version < 6:
		case g == nil:
			described.ErrorCode, described.ErrorMessage = kerr.GroupIDNotFound.Code, clip("Group "+id+" not found.")
		default:
			described.ErrorCode, described.ErrorMessage = kerr.GroupIDNotFound.Code, clip("Group "+id+" is not a classic group.")
		}
		described.AuthorizedOperations = operations(r.IncludeAuthorizedOperations && described.ErrorCode == 0)
		return described
	})}
}

func (g *classicGroup) describe() kmsg.DescribeGroupsResponseGroup {
	described := kmsg.DescribeGroupsResponseGroup{Group: g.id, State: g.phase.String(), ProtocolType: g.protocolType}
	for _, m := range g.bySeniority() {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost, MemberAssignment: m.assignment,
		}
		if g.phase == stable {
			described.Protocol, member.ProtocolMetadata = text(g.protocol), m.protocols.metadata(g.protocol)
		}
		described.Members = append(described.Members, member)
	}
	return described
}

func (s *State) describeConsumerGroups(r *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	return &kmsg.ConsumerGroupDescribeResponse{Groups: each(r.Groups, func(id string) kmsg.ConsumerGroupDescribeResponseGroup {
		described := kmsg.ConsumerGroupDescribeResponseGroup{Group: id, AuthorizedOperations: operationsOmitted}
		switch g, refused := s.consumerGroup(id, "Group %s not found."); {
		case id == "":
			described.ErrorCode = kerr.InvalidGroupID.Code
		case refused != nil:
			described.ErrorCode, described.ErrorMessage = refused.code, clip(refused.message)
		default:
			described.State, described.Epoch, described.AssignmentEpoch = g.state(), g.epoch.Epoch, g.targetEpoch.Epoch
			described.AssignorName, described.Members = s.assignorOf(g), each(g.sorted(), s.describeConsumer)
			described.AuthorizedOperations = operations(r.IncludeAuthorizedOperations)
		}
		return described
	})}
}

func (s *State) describeConsumer(m *consumer) kmsg.ConsumerGroupDescribeResponseGroupMember {
	owned := record.Owned{}
	maps.Copy(owned, m.Assigned)
	maps.Copy(owned, m.Revoking)
	described := kmsg.ConsumerGroupDescribeResponseGroupMember{
		MemberID: m.id, InstanceID: m.InstanceID, RackID: nullable(m.Rack), MemberEpoch: m.Epoch,
		ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopics: slices.Clone(m.Topics), SubscribedTopicRegex: new(m.Regex),
		Assignment: s.topics.describe(owned.Runs()), TargetAssignment: s.topics.describe(m.target.Runs()),
	}
	if !m.Classic {
		described.MemberType = 1
	}
	return described
}

func (v topicView) describe(runs []record.Run) (assignment kmsg.Assignment) {
	for _, run := range runs {
		if t, exists := v.ByID(run.TopicID); exists {
			assignment.TopicPartitions = append(assignment.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: t.ID, Topic: t.Name, Partitions: run.Partitions})
		}
	}
	return assignment
}

func (s *State) deleteGroups(r *kmsg.DeleteGroupsRequest) kmsg.Response {
	return &kmsg.DeleteGroupsResponse{Groups: each(sortedSet(r.Groups), func(id string) kmsg.DeleteGroupsResponseGroup {
		return kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: s.deleteGroup(s.groups[id])}
	})}
}

func (s *State) deleteGroup(g *group) int16 {
	switch {
	case g == nil:
		return kerr.GroupIDNotFound.Code
	case !g.empty():
		return kerr.NonEmptyGroup.Code
	}
	for _, tp := range g.partitionsWhere(func(topicPartition, offset) bool { return true }) {
		s.eraseOffset(g, tp)
	}
	s.eraseMembership(g)
	delete(s.groups, g.id)
	return 0
}
