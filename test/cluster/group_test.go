//go:build linux

package cluster

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

func (c *cluster) coordinator(group string) (node int, err error) {
	reply, err := (&kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{group}}).RequestWith(c.t.Context(), c.at(c.running()[0]))
	if err != nil {
		return 0, err
	}
	return int(reply.Coordinators[0].NodeID), kerr.ErrorForCode(reply.Coordinators[0].ErrorCode)
}

func (tp *topic) commitAt(node int, group string, offset int64) error {
	request := kmsg.OffsetCommitRequest{Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: tp.name, TopicID: tp.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}},
	}}
	reply, err := request.RequestWith(tp.t.Context(), tp.at(node))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
}

// commit returns the node that took it.
func (tp *topic) commit(group string, offset int64) (node int) {
	tp.t.Helper()
	eventually(tp.t, "the offset is committed", func() (err error) {
		if node, err = tp.coordinator(group); err != nil {
			return err
		}
		return tp.commitAt(node, group, offset)
	})
	return node
}

// expectOffset holds the first answer without an error to the offset.
func (tp *topic) expectOffset(group string, want int64) {
	tp.t.Helper()
	eventually(tp.t, "the offset is fetched", func() error {
		node, err := tp.coordinator(group)
		if err != nil {
			return err
		}
		request := kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
		reply, err := request.RequestWith(tp.t.Context(), tp.at(node))
		if err != nil {
			return err
		}
		got := reply.Groups[0]
		if got.ErrorCode == 0 && (len(got.Topics) != 1 || got.Topics[0].Partitions[0].Offset != want) {
			tp.t.Fatalf("group %s has %+v, want offset %d", group, got.Topics, want)
		}
		return kerr.ErrorForCode(got.ErrorCode)
	})
}

func TestOffsetsOutliveTheFirstNode(t *testing.T) {
	t.Parallel()
	options := with(settings{"offsets.topic.num.partitions": "3"})
	options.Nodes = 1
	c := start(t, options)
	events, groups := c.create("events", 1, nil), []string{"a", "b", "c"} // one in each partition
	for i, group := range groups {
		events.commit(group, int64(i))
	}
	for range 2 {
		_, err := c.Join()
		must(t, err)
	}
	offsets := &topic{cluster: c, name: "__consumer_offsets"}
	offsets.await("it has three replicas", c.running(), func(p described) bool { return len(p.ISR) == 3 })
	offsets.awaitPreferredLeaders()
	must(t, c.Node(1).Wipe())
	for i, group := range groups {
		events.expectOffset(group, int64(i))
		events.commit(group, 10)
	}
}

func TestCommitNeedsAMajority(t *testing.T) {
	t.Parallel()
	// The coordinator must give up by itself, long before it takes its followers for dead.
	c := start(t, with(settings{
		"offsets.topic.num.partitions": "1", "offsets.commit.timeout.ms": "500", "peer.timeout.ms": "30000", "auto.leader.rebalance.enable": "false",
	}))
	events := c.create("events", 1, nil)
	node := events.commit("a", 1)
	for _, follower := range c.running(node) {
		c.Node(follower).Pause()
	}
	for _, want := range []error{kerr.NotCoordinator, kerr.CoordinatorLoadInProgress} {
		if err := events.commitAt(node, "a", 2); !errors.Is(err, want) {
			t.Errorf("a commit without followers gave %v, want %v", err, want)
		}
	}
	for _, follower := range c.running(node) {
		c.Node(follower).Resume()
	}
	events.commit("a", 3)
	events.expectOffset("a", 3)
}

func TestCommitsWorkWhileProducesAreRefused(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{DataDirs: smallDisks(t, 1, 2, 3)})
	hog := c.create("hog", 1, nil)
	hog.fill(0)
	hog.commit("a", 1) // which creates __consumer_offsets too
	hog.expectOffset("a", 1)
}
