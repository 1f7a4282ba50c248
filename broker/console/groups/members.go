package groups

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/console/client"
	"millrace/broker/lag"
)

type member struct {
	ID         string `json:"id"`
	Client     string `json:"client"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
	owns       []lag.Partition
}

func (m *member) assign(topic string, partitions []int32) {
	for _, p := range partitions {
		m.owns = append(m.owns, lag.Partition{Topic: topic, Number: p})
	}
	m.Partitions = len(m.owns)
}

type membership struct {
	members []member
	hidden  bool // from a user who may not describe all of the group's topics
}

// memberships are by group.
type memberships map[string]membership

// add takes a group's description, unless its error code says that it is none.
func (all memberships) add(group string, code int16, members []member) {
	if hidden := code == kerr.TopicAuthorizationFailed.Code; code == 0 || hidden {
		all[group] = membership{members, hidden}
	}
}

// membersOf leaves out a group whose coordinator does not describe it.
func (a API) membersOf(ctx context.Context, groups []groupRow) (memberships, []string) {
	nodes, shares := byCoordinator(groups)
	answers, warnings := client.FromEach(ctx, nodes, func(ctx context.Context, node int32) (memberships, error) {
		members := memberships{}
		byType := map[string][]string{}
		for _, g := range shares[node] {
			if g.State == "Empty" {
				members[g.Name] = membership{}
			} else {
				byType[g.Type] = append(byType[g.Type], g.Name)
			}
		}
		for groupType, names := range byType {
			describe := a.describerOf(groupType)
			for chunk := range slices.Chunk(names, groupsPerRequest) {
				if err := describe(ctx, node, chunk, members); err != nil {
					return nil, err
				}
			}
		}
		return members, nil
	})
	all := memberships{}
	for _, members := range answers {
		maps.Copy(all, members)
	}
	return all, warnings
}

// describerOf chooses the API for a type of group. Each has its own message types, so they cannot share a function.
func (a API) describerOf(groupType string) func(ctx context.Context, node int32, groups []string, into memberships) error {
	switch groupType {
	case "consumer":
		return a.describeConsumerGroups
	case shareType:
		return a.describeShareGroups
	case streamsType:
		return a.describeStreamsGroups
	}
	return a.describeClassicGroups
}

func (a API) describeClassicGroups(ctx context.Context, node int32, groups []string, into memberships) error {
	response, err := client.Ask[*kmsg.DescribeGroupsResponse](ctx, a.Client, node, &kmsg.DescribeGroupsRequest{Groups: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		var members []member
		for _, described := range g.Members {
			m := member{ID: described.MemberID, Client: described.ClientID, Host: described.ClientHost}
			var assignment kmsg.ConsumerMemberAssignment
			if g.ProtocolType == "consumer" && assignment.ReadFrom(described.MemberAssignment) == nil {
				for _, t := range assignment.Topics {
					m.assign(t.Topic, t.Partitions)
				}
			}
			members = append(members, m)
		}
		into.add(g.Group, g.ErrorCode, members)
	}
	return nil
}

func (a API) describeConsumerGroups(ctx context.Context, node int32, groups []string, into memberships) error {
	response, err := client.Ask[*kmsg.ConsumerGroupDescribeResponse](ctx, a.Client, node, &kmsg.ConsumerGroupDescribeRequest{Groups: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		var members []member
		for _, described := range g.Members {
			m := member{ID: described.MemberID, Client: described.ClientID, Host: described.ClientHost}
			for _, t := range described.Assignment.TopicPartitions {
				m.assign(t.Topic, t.Partitions)
			}
			members = append(members, m)
		}
		into.add(g.Group, g.ErrorCode, members)
	}
	return nil
}

func (a API) describeShareGroups(ctx context.Context, node int32, groups []string, into memberships) error {
	response, err := client.Ask[*kmsg.ShareGroupDescribeResponse](ctx, a.Client, node, &kmsg.ShareGroupDescribeRequest{GroupIDs: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		var members []member
		for _, described := range g.Members {
			m := member{ID: described.MemberID, Client: described.ClientID, Host: described.ClientHost}
			for _, t := range described.Assignment.TopicPartitions {
				m.assign(t.Topic, t.Partitions)
			}
			members = append(members, m)
		}
		into.add(g.GroupID, g.ErrorCode, members)
	}
	return nil
}

const streamsType = "streams"

func (a API) describeStreamsGroups(ctx context.Context, node int32, groups []string, into memberships) error {
	response, err := client.Ask[*kmsg.StreamsGroupDescribeResponse](ctx, a.Client, node, &kmsg.StreamsGroupDescribeRequest{Groups: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		var members []member
		for _, m := range g.Members {
			owns := lag.ReadBy(m.Assignment.ActiveTasks, g.Topology)
			members = append(members, member{m.MemberID, m.ClientID, m.ClientHost, len(owns), owns})
		}
		into.add(g.Group, g.ErrorCode, members)
	}
	return nil
}
