package group

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/base"
	"millrace/broker/group/classic"
	"millrace/broker/group/consumer"
)

// generator makes requests for one group at any version. It looks into the State so that most are
// valid, and spoils a few.
type generator struct {
	*rand.Rand
	h                 *harness
	group             string
	classic, consumer bool // which protocols its members speak
	assignor          *string
	producerID        int64
}

func newGenerator(h *harness, group string, seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), h: h, group: group, classic: seed%3 != 0, consumer: seed%3 != 1}
	if seed%2 == 0 {
		g.assignor = new("range")
	}
	return g
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func rarely[T any](g *generator, usual T, odd ...T) T {
	if g.IntN(25) == 0 {
		return pick(g, odd...)
	}
	return usual
}

func (g *generator) version(oldest, newest int) int16 {
	return int16(pick(g, newest, oldest+g.IntN(newest-oldest+1)))
}

type identity struct {
	id         string
	instanceID *string
	epoch      int32
	owned      []kmsg.ConsumerGroupHeartbeatRequestTopic
}

// someone is a member, by preference one that speaks the given protocol, or else a stranger.
func (g *generator) someone(isClassic bool) identity {
	var all []identity
	if c := g.h.classicGroup(g.group); c != nil {
		for _, m := range c.Describe().Members {
			if !c.Members[m.MemberID].Waiting() || g.IntN(8) == 0 {
				all = append(all, identity{id: m.MemberID, instanceID: m.InstanceID, epoch: c.Generation})
			}
		}
		for _, id := range base.SortedSet(base.Map(unexported(c, "pending").MapKeys(), reflect.Value.String)) {
			all = append(all, identity{id: id}, identity{id: id})
		}
	} else if c := g.h.consumerGroup(g.group); c != nil {
		for _, m := range c.Members() {
			p := identity{m.ID, m.InstanceID, rarely(g, m.Epoch, m.PreviousEpoch), []kmsg.ConsumerGroupHeartbeatRequestTopic{}}
			for _, run := range slices.Concat(m.Assigned.ByTopic(), pick(g, nil, nil, m.Revoking.ByTopic())) {
				p.owned = append(p.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: run.TopicID, Partitions: run.Partitions})
			}
			if m.Classic == isClassic || g.IntN(8) == 0 {
				all = append(all, p)
			}
		}
	}
	if len(all) == 0 {
		return identity{epoch: -1}
	}
	p := pick(g, all...)
	p.id, p.epoch = rarely(g, p.id, "stranger", ""), rarely(g, p.epoch, p.epoch+1, p.epoch-1, -1)
	p.instanceID = rarely(g, p.instanceID, nil, new("i1"), new("i9"))
	return p
}

func (g *generator) request() kmsg.Request {
	makers := []func() kmsg.Request{g.commit, g.txnCommit, g.fetch, g.admin, g.admin}
	if g.classic {
		makers = append(makers, g.join, g.join, g.join, g.join, g.join, g.sync, g.sync, g.sync, g.heartbeat, g.leave)
	}
	if g.consumer {
		makers = append(makers, slices.Repeat([]func() kmsg.Request{g.consumerHeartbeat}, pick(g, 3, 8))...)
	}
	return pick(g, makers...)()
}

func (g *generator) topicNames() []string {
	if g.assignor == nil {
		return []string{apples.Name}
	}
	return pick(g, []string{apples.Name}, []string{pears.Name, apples.Name}, []string{pears.Name, "absent"}, []string{})
}

func (g *generator) join() kmsg.Request {
	p := g.someone(true)
	if p.id == "" || g.IntN(6) == 0 {
		p = identity{instanceID: pick(g, nil, nil, new("i1"), new("i2"))}
	}
	var owned []int32
	if len(p.owned) > 0 {
		owned = pick(g, nil, p.owned[0].Partitions)
	}
	metadata := rarely(g, subscription(owned, pick(g, []string{apples.Name}, g.topicNames())...), []byte{0})
	r := &kmsg.JoinGroupRequest{
		Version: g.version(0, 9), Group: rarely(g, g.group, g.group, ""), MemberID: p.id, InstanceID: p.instanceID,
		SessionTimeoutMillis: rarely[int32](g, 40_000, 5999, 1_800_001), RebalanceTimeoutMillis: 60_000,
		ProtocolType: rarely(g, classic.ConsumerType, "connect", ""),
	}
	for _, name := range rarely(g, pick(g, []string{"range"}, []string{"range", "sticky"}, []string{"sticky", "range"}), nil, []string{"odd"}) {
		r.Protocols = append(r.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: metadata})
	}
	return r
}

func (g *generator) sync() kmsg.Request {
	p := g.someone(true)
	r := &kmsg.SyncGroupRequest{
		Version: g.version(0, 5), Group: rarely(g, g.group, ""), MemberID: p.id, InstanceID: p.instanceID, Generation: p.epoch,
		ProtocolType: rarely(g, new(classic.ConsumerType), nil, new("connect")), Protocol: rarely(g, new("range"), new("sticky")),
	}
	if c := g.h.classicGroup(g.group); c != nil {
		r.Protocol = rarely(g, new(base.Text(c.Protocol)), r.Protocol)
		for i, m := range c.Describe().Members {
			if i < int(apples.Partitions) {
				r.GroupAssignment = append(r.GroupAssignment,
					kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: rarely(g, assignmentOf(int32(i)), nil, []byte{9})})
			}
		}
	}
	return r
}

func (g *generator) heartbeat() kmsg.Request {
	p := g.someone(true)
	return &kmsg.HeartbeatRequest{
		Version: g.version(0, 4), Group: rarely(g, g.group, ""), MemberID: p.id,
		InstanceID: p.instanceID, Generation: p.epoch,
	}
}

func (g *generator) leave() kmsg.Request {
	r := &kmsg.LeaveGroupRequest{Version: g.version(0, 5), Group: rarely(g, g.group, ""), MemberID: g.someone(true).id}
	for range pick(g, 0, 1, 1, 2) {
		p := g.someone(g.IntN(3) > 0)
		r.Members = append(r.Members, kmsg.LeaveGroupRequestMember{MemberID: pick(g, p.id, p.id, ""), InstanceID: p.instanceID})
	}
	return r
}

func (g *generator) consumerHeartbeat() kmsg.Request {
	p := g.someone(false)
	r := &heartbeatRequest{
		Version: g.version(0, 1), Group: rarely(g, g.group, " "), MemberID: p.id, InstanceID: p.instanceID, MemberEpoch: p.epoch,
		RebalanceTimeoutMillis: -1, Topics: pick(g, p.owned, p.owned, nil),
	}
	switch n := g.IntN(12); {
	case p.owned == nil || n < 2:
		r.MemberID, r.InstanceID = rarely(g, pick(g, "a", "b", "c"), ""), nil
		if g.IntN(3) == 0 {
			r.MemberID = pick(g, "i1", "i2")
			r.InstanceID, r.MemberID = new(r.MemberID), r.MemberID+pick(g, "x", "y")
		}
		r.MemberEpoch, r.RebalanceTimeoutMillis = rarely[int32](g, consumer.EpochJoin, 1, -1, -3), rarely[int32](g, 60_000, -1)
		r.Topics = rarely(g, []kmsg.ConsumerGroupHeartbeatRequestTopic{}, nil)
		r.SubscribedTopicNames, r.RackID = rarely(g, g.topicNames(), nil), rarely(g, nil, new("east"), new(""))
		r.ServerAssignor = rarely(g, g.assignor, new("odd"))
	case n < 4:
		r.MemberEpoch = pick[int32](g, consumer.EpochLeave, consumer.EpochLeaveStatic)
	case n < 5:
		r.SubscribedTopicNames, r.RebalanceTimeoutMillis = g.topicNames(), pick[int32](g, -1, 50_000)
	case n < 6 && g.assignor != nil:
		r.SubscribedTopicRegex = new(pick(g, "p.*", ".*(les|ars)", "apple", "", "(", "a**"))
	}
	return r
}

type (
	commitTopic     = kmsg.OffsetCommitRequestTopic
	commitPartition = kmsg.OffsetCommitRequestTopicPartition
	txnTopic        = kmsg.TxnOffsetCommitRequestTopic
	txnPartition    = kmsg.TxnOffsetCommitRequestTopicPartition
)

type offsetTopic struct {
	name       string
	id         [16]byte
	partitions []offsetPartition
}

type offsetPartition struct {
	index, leaderEpoch int32
	offset             int64
	metadata           string
}

func (g *generator) offsetTopics() (topics []offsetTopic) {
	for range pick(g, 1, 1, 2) {
		known := pick(g, slices.Concat(g.h.known, g.h.known, g.h.known, topicList{{Name: "absent", ID: [16]byte{9}}})...)
		t := offsetTopic{name: known.Name, id: known.ID}
		for range pick(g, 0, 1, 1, 1, 2, 2) {
			t.partitions = append(t.partitions, offsetPartition{
				index: rarely(g, g.Int32N(4), -1), offset: g.Int64N(100) - 1, leaderEpoch: g.Int32N(3) - 1,
				metadata: rarely(g, pick(g, "", "note"), strings.Repeat("x", 4097), strings.Repeat("é", 4096)),
			})
		}
		topics = append(topics, t)
	}
	return topics
}

func (g *generator) committer() identity {
	return pick(g, g.someone(true), g.someone(false), identity{epoch: -1}, identity{id: "stranger", epoch: 1}, g.someone(!g.consumer))
}

func (g *generator) commit() kmsg.Request {
	p := g.committer()
	return &kmsg.OffsetCommitRequest{
		Version: g.version(2, 10), Group: g.group, MemberID: p.id, InstanceID: p.instanceID, Generation: p.epoch,
		RetentionTimeMillis: pick[int64](g, -1, 3_600_000),
		Topics: base.Map(g.offsetTopics(), func(t offsetTopic) commitTopic {
			return commitTopic{Topic: t.name, TopicID: t.id, Partitions: base.Map(t.partitions, func(p offsetPartition) commitPartition {
				return commitPartition{Partition: p.index, Offset: p.offset, LeaderEpoch: p.leaderEpoch, Metadata: base.Nullable(p.metadata)}
			})}
		}),
	}
}

func (g *generator) txnCommit() kmsg.Request {
	p := g.committer()
	return &kmsg.TxnOffsetCommitRequest{
		Version: g.version(0, 6), TransactionalID: g.group, ProducerID: g.producerID,
		Group: g.group, MemberID: p.id, InstanceID: p.instanceID, Generation: p.epoch,
		Topics: base.Map(g.offsetTopics(), func(t offsetTopic) txnTopic {
			return txnTopic{Topic: t.name, TopicID: t.id, Partitions: base.Map(t.partitions, func(p offsetPartition) txnPartition {
				return txnPartition{Partition: p.index, Offset: p.offset, LeaderEpoch: p.leaderEpoch, Metadata: base.Nullable(p.metadata)}
			})}
		}),
	}
}

func indexes(t offsetTopic) []int32 {
	return base.Map(t.partitions, func(p offsetPartition) int32 { return p.index })
}

func (g *generator) fetch() kmsg.Request {
	p := pick(g, g.someone(false), identity{epoch: -1})
	r := &kmsg.OffsetFetchRequest{Version: g.version(1, 10), Group: g.group, RequireStable: g.IntN(2) == 0}
	r.Groups = []kmsg.OffsetFetchRequestGroup{
		{Group: g.group, MemberID: rarely(g, &p.id, nil), MemberEpoch: p.epoch},
		{Group: "absent", MemberEpoch: -1},
	}
	if p.id == "" {
		r.Groups[0].MemberID = nil
	}
	if r.Version < 2 || g.IntN(2) == 0 {
		for _, t := range g.offsetTopics() {
			r.Topics = append(r.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.name, Partitions: indexes(t)})
			r.Groups[0].Topics = append(r.Groups[0].Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, TopicID: t.id, Partitions: indexes(t)})
		}
	}
	return r
}

func (g *generator) admin() kmsg.Request {
	groups := []string{g.group, pick(g, "absent", g.group)}
	switch g.IntN(8) {
	case 0, 1:
		return &kmsg.DescribeGroupsRequest{Version: g.version(0, 6), Groups: groups, IncludeAuthorizedOperations: g.IntN(2) == 0}
	case 2, 3, 4:
		return &kmsg.ConsumerGroupDescribeRequest{
			Version: g.version(0, 1), Groups: rarely(g, groups, []string{""}),
			IncludeAuthorizedOperations: g.IntN(2) == 0,
		}
	case 5:
		return &kmsg.DeleteGroupsRequest{Version: g.version(0, 3), Groups: groups}
	case 6:
		return &kmsg.ListGroupsRequest{
			Version: g.version(0, 5), StatesFilter: pick(g, nil, []string{" stable", "EMPTY"}), TypesFilter: pick(g, nil,
				[]string{"Classic"}, []string{"odd"}),
		}
	}
	t := g.offsetTopics()[0]
	return &kmsg.OffsetDeleteRequest{Group: rarely(g, g.group, ""), Topics: []kmsg.OffsetDeleteRequestTopic{{
		Topic: t.name, Partitions: base.Map(indexes(t), func(p int32) kmsg.OffsetDeleteRequestTopicPartition {
			return kmsg.OffsetDeleteRequestTopicPartition{Partition: p}
		}),
	}}}
}
