package wire

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const offsetsTopic = "__consumer_offsets"

// newGroup returns an unused group id, whose coordinator is ready.
func (c *conn) newGroup() string {
	id := freshName()
	c.awaitCoordinator(id)
	return id
}

func (c *conn) awaitCoordinator(id string) {
	c.t.Helper()
	newest := c.another()
	eventually(c.t, "the group has a coordinator", func() bool {
		found := call[*kmsg.FindCoordinatorResponse](newest, &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{id}})
		listed := call[*kmsg.ListGroupsResponse](newest, new(kmsg.ListGroupsRequest))
		fetched := call[*kmsg.OffsetFetchResponse](newest, fetchOffsetRequest(id, missingTopic.partition(0)))
		return found.Coordinators[0].ErrorCode == 0 && listed.ErrorCode == 0 && fetched.Groups[0].ErrorCode == 0
	})
}

func commitRequest(id string, p partition, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Group: id, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: p.name, TopicID: p.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: p.index, Offset: offset, LeaderEpoch: -1}},
	}}}
}

func (c *conn) receiveCommitted() code {
	c.t.Helper()
	return code(only(c.t, only(c.t, receive[*kmsg.OffsetCommitResponse](c).Topics).Partitions).ErrorCode)
}

func (c *conn) commit(id string, p partition, offset int64) {
	c.t.Helper()
	c.send(commitRequest(id, p, offset))
	equal(c.t, "commit", c.receiveCommitted(), none)
}

func fetchOffsetRequest(id string, p partition) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{
		Group: id, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: p.name, Partitions: []int32{p.index}}},
		Groups: []kmsg.OffsetFetchRequestGroup{{Group: id, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{
			{Topic: p.name, TopicID: p.id, Partitions: []int32{p.index}},
		}}},
	}
}

func (c *conn) receiveOffset() int64 {
	c.t.Helper()
	reply := receive[*kmsg.OffsetFetchResponse](c)
	if reply.Version < 8 {
		return only(c.t, only(c.t, reply.Topics).Partitions).Offset
	}
	return only(c.t, only(c.t, only(c.t, reply.Groups).Topics).Partitions).Offset
}

func (c *conn) committed(id string, p partition) int64 {
	c.t.Helper()
	c.send(fetchOffsetRequest(id, p))
	return c.receiveOffset()
}

func joinRequest(id, member string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: id, MemberID: member, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "wire", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "first", Metadata: []byte("wish")}},
	}
}

// beginJoin sends a new member's JoinGroup, in a version that needs no member id first.
func (c *conn) beginJoin(id string) *conn {
	joiner := c.speaking(kmsg.JoinGroup, 3)
	joiner.send(joinRequest(id, ""))
	return joiner
}

// found makes a stable group, and returns its one member.
func (c *conn) found(id string) string {
	c.t.Helper()
	member := receive[*kmsg.JoinGroupResponse](c.beginJoin(id)).MemberID
	synced := call[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Group: id, Generation: 1, MemberID: member, ProtocolType: new("wire"), Protocol: new("first"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: member, MemberAssignment: []byte("share")}},
	})
	equal(c.t, "assignment", string(synced.MemberAssignment), "share")
	return member
}

func (c *conn) heartbeat(id, member string, generation int32) code {
	return code(call[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{Group: id, MemberID: member, Generation: generation}).ErrorCode)
}

func TestFindCoordinator(t *testing.T) {
	c := begin(t)
	id, node := c.newGroup(), c.nodeID()
	c.eachVersion(kmsg.FindCoordinator, func(t *testing.T, c *conn, version int16) {
		reply := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: id, CoordinatorKeys: []string{id}})
		got := kmsg.FindCoordinatorResponseCoordinator{ErrorCode: reply.ErrorCode, NodeID: reply.NodeID, Host: reply.Host, Port: reply.Port}
		if version >= 4 {
			got = only(t, reply.Coordinators)
		}
		equal(t, "coordinator", fmt.Sprintf("%v %d %s:%d", code(got.ErrorCode), got.NodeID, got.Host, got.Port),
			fmt.Sprintf("NONE %d %s", node, c.addr))
	})
}

func TestOffsetsTopic(t *testing.T) {
	t.Parallel()
	c := dial(t, startBroker(t, nil).Addr)
	equal(t, "a heartbeat before the topic exists", c.heartbeat("a", "b", 1), notCoordinator)
	equal(t, "groups", len(call[*kmsg.ListGroupsResponse](c, new(kmsg.ListGroupsRequest)).Groups), 0)
	c.newGroup()
	described := c.describe(offsetsTopic)
	equal(t, "partitions", len(described.Partitions), 50)
	equal(t, "internal", described.IsInternal, true)
	settings := call[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: offsetsTopic, ConfigNames: []string{"cleanup.policy"}},
	}})
	equal(t, "cleanup.policy", *only(t, only(t, settings.Resources).Configs).Value, "compact")
	equal(t, "produce", c.produce(topic{offsetsTopic, described.TopicID}.partition(0), batchOf(1).bytes()).Code, invalidTopic)
	equal(t, "growth", c.createPartitions(true, growth(offsetsTopic, 51))[offsetsTopic], []code{growingOffsetsTopic})
}

func TestOffsetsAtEveryVersion(t *testing.T) {
	c := begin(t)
	id, p := c.newGroup(), c.newPartition()
	equal(t, "before any commit", c.committed(id, p), -1)
	for _, key := range []kmsg.Key{kmsg.OffsetCommit, kmsg.OffsetFetch} {
		c.eachVersion(key, func(t *testing.T, c *conn, version int16) {
			c.commit(id, p, int64(version))
			equal(t, "offset", c.committed(id, p), int64(version))
		})
	}
}

func TestPipelinedCommitsKeepTheirOrder(t *testing.T) {
	c := begin(t)
	ids, p := []string{c.newGroup(), c.newGroup()}, c.newPartition()
	const count, refusedOne = 200, 77
	var requests []kmsg.Request
	for i := range int64(count) {
		requests = append(requests, commitRequest(ids[i%2], p, i))
	}
	requests[refusedOne].(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
	c.send(append(requests, fetchOffsetRequest(ids[0], p), fetchOffsetRequest(ids[1], p))...)
	for i := range count {
		equal(t, fmt.Sprint("commit ", i, " refused"), c.receiveCommitted() != none, i == refusedOne)
	}
	equal(t, "offsets", []int64{c.receiveOffset(), c.receiveOffset()}, []int64{count - 2, count - 1})
}

func TestJoinWaitsForTheOtherMembers(t *testing.T) {
	c := begin(t)
	id := c.newGroup()
	first, second := c.found(id), c.beginJoin(id)
	eventually(t, "the first member hears of the second", func() bool { return c.heartbeat(id, first, 1) != none })
	second.expectSilence()
	equal(t, "members", len(call[*kmsg.JoinGroupResponse](c, joinRequest(id, first)).Members), 2)
	equal(t, "generation", receive[*kmsg.JoinGroupResponse](second).Generation, 2)

	described := only(t, call[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Groups: []string{id}}).Groups)
	equal(t, "client", described.Members[0].ClientID+described.Members[0].ClientHost, "wire/127.0.0.1")
}

func TestRequestsSpanPartitions(t *testing.T) {
	c := begin(t)
	ids, p := []string{c.newGroup(), c.newGroup(), c.newGroup()}, c.newPartition()
	listed := func() (n int) {
		for _, g := range call[*kmsg.ListGroupsResponse](c, new(kmsg.ListGroupsRequest)).Groups {
			if slices.Contains(ids, g.Group) {
				n++
			}
		}
		return n
	}
	for _, id := range ids {
		c.commit(id, p, 1)
	}
	equal(t, "listed", listed(), len(ids))
	equal(t, "deleted", len(call[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: ids}).Groups), len(ids))
	equal(t, "listed afterwards", listed(), 0)
}

func TestDeletingATopicDropsItsOffsets(t *testing.T) {
	c := begin(t).speaking(kmsg.OffsetFetch, 9) // by name
	id, deleted, kept := c.newGroup(), c.newPartition(), c.newPartition()
	c.commit(id, deleted, 1)
	c.commit(id, kept, 2)
	equal(t, "delete", c.deleteTopic(deleted.name), none)
	eventually(t, "the offset is gone", func() bool { return c.committed(id, deleted) == -1 })
	equal(t, "the other offset", c.committed(id, kept), 2)
}

func TestGroupsSurviveARestart(t *testing.T) {
	t.Parallel()
	b := startBroker(t, map[string]string{"offsets.topic.num.partitions": "2"})
	c := dial(t, b.Addr)
	id, joined, p := c.newGroup(), c.newGroup(), c.newPartition()
	member := c.found(joined)
	for offset, stop := range []func(){b.Kill, func() { must(t, b.Stop()) }} {
		c.commit(id, p, int64(offset))
		waiting := c.newGroup() // a join that waits must not hold up a stop
		leader := c.found(waiting)
		c.beginJoin(waiting)
		eventually(t, "the join waits", func() bool { return c.heartbeat(waiting, leader, 1) != none })
		stop()
		must(t, b.Run())
		c = dial(t, b.Addr)
		c.awaitCoordinator(id)
		c.awaitCoordinator(joined)
		equal(t, "offset", c.committed(id, p), int64(offset))
		equal(t, "heartbeat", c.heartbeat(joined, member, 1), none)
	}
}
