//go:build compat

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// member is who a request claims to come from.
type member struct {
	id       string
	instance *string
	epoch    int32 // or generation
}

var outsider = member{epoch: -1}

// group has the steps that do not depend on the protocol of its members.
type group struct {
	*sequence
	topics  []topic
	members []*member
}

func newGroup(s *sequence) *group {
	return &group{sequence: s, topics: s.create(newTopic("apples", 3), newTopic("pears", 2))}
}

func (g *group) steps() []func() {
	return []func(){g.commit, g.commit, g.fetchOffsets, g.fetchOffsets, g.deleteOffsets, g.describe, g.describeConsumers, g.list, g.remove}
}

// someone is a member, now and then with something wrong.
func (g *group) someone() member {
	s, m := g.sequence, member{id: "stranger", epoch: 1}
	if len(g.members) > 0 {
		m = *pick(s, g.members...)
	}
	return member{rarely(s, m.id, "stranger"), rarely(s, m.instance, new("unknown")), rarely(s, m.epoch, m.epoch+1, m.epoch-1)}
}

func (g *group) id() string { return rarely(g.sequence, g.name, "absent") }

func (g *group) ids() []string {
	return distinct(g.sequence, g.id, func(id string) string { return id })
}

func (g *group) someTopics() []topic {
	return distinct(g.sequence, func() topic { return g.among(g.topics) }, func(t topic) string { return t.name })
}

func (g *group) partitions() []int32 {
	return distinct(g.sequence, func() int32 { return rarely(g.sequence, g.random.Int32N(3), -1, 7) }, func(p int32) int32 { return p })
}

func (g *group) commit() {
	s := g.sequence
	m := pick(s, g.someone(), g.someone(), outsider)
	request := &kmsg.OffsetCommitRequest{
		Version: s.version(kmsg.OffsetCommit), Group: g.name, MemberID: m.id, InstanceID: m.instance, Generation: m.epoch, RetentionTimeMillis: -1,
	}
	for _, t := range g.someTopics() {
		committed := kmsg.OffsetCommitRequestTopic{Topic: t.name, TopicID: t.id}
		for _, p := range g.partitions() {
			committed.Partitions = append(committed.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: p, Offset: s.random.Int64N(50) - 1, LeaderEpoch: s.random.Int32N(3) - 1,
				Metadata: rarely(s, pick(s, nil, new("note")), new(strings.Repeat("x", 4097))),
			})
		}
		request.Topics = append(request.Topics, committed)
	}
	s.do(request)
}

func (g *group) fetchOffsets() {
	s := g.sequence
	request := &kmsg.OffsetFetchRequest{Version: s.version(kmsg.OffsetFetch), Group: g.id(), RequireStable: s.oneIn(2)}
	topics, all := g.someTopics(), request.Version >= 2 && s.oneIn(3)
	var ofGroup []kmsg.OffsetFetchRequestGroupTopic
	for i := 0; !all && i < len(topics); i++ {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topics[i].name, Partitions: g.partitions()})
		ofGroup = append(ofGroup, kmsg.OffsetFetchRequestGroupTopic{Topic: topics[i].name, TopicID: topics[i].id, Partitions: g.partitions()})
	}
	for _, id := range g.ids() {
		asked := kmsg.OffsetFetchRequestGroup{Group: id, MemberEpoch: -1, Topics: ofGroup}
		if m := g.someone(); s.oneIn(2) {
			asked.MemberID, asked.MemberEpoch = &m.id, m.epoch
		}
		request.Groups = append(request.Groups, asked)
	}
	s.do(request)
}

func (g *group) deleteOffsets() {
	request := &kmsg.OffsetDeleteRequest{Version: g.version(kmsg.OffsetDelete), Group: rarely(g.sequence, g.id(), "")}
	for _, t := range g.someTopics() {
		deleted := kmsg.OffsetDeleteRequestTopic{Topic: t.name}
		for _, p := range g.partitions() {
			deleted.Partitions = append(deleted.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: p})
		}
		request.Topics = append(request.Topics, deleted)
	}
	g.do(request)
}

func (g *group) describe() {
	g.do(&kmsg.DescribeGroupsRequest{Version: g.version(kmsg.DescribeGroups), Groups: g.ids(), IncludeAuthorizedOperations: g.oneIn(2)})
}

func (g *group) describeConsumers() {
	g.do(&kmsg.ConsumerGroupDescribeRequest{
		Version: g.version(kmsg.ConsumerGroupDescribe), Groups: rarely(g.sequence, g.ids(), []string{""}), IncludeAuthorizedOperations: g.oneIn(2),
	})
}

func (g *group) list() {
	s := g.sequence
	s.do(&kmsg.ListGroupsRequest{
		Version: s.version(kmsg.ListGroups), StatesFilter: pick(s, nil, nil, []string{"stable", "Empty"}, []string{"odd"}),
		TypesFilter: pick(s, nil, nil, []string{"Classic"}, []string{"consumer", "odd"}),
	})
}

func (g *group) remove() {
	g.do(&kmsg.DeleteGroupsRequest{Version: g.version(kmsg.DeleteGroups), Groups: g.ids()})
}
