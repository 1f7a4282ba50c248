package wire

import (
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// growth takes the replicas of each new partition, or none to let the broker place them.
func growth(name string, count int32, assignments ...[]int32) kmsg.CreatePartitionsRequestTopic {
	g := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, replicas := range assignments {
		g.Assignment = append(g.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
	}
	return g
}

func (c *conn) createPartitions(validateOnly bool, topics ...kmsg.CreatePartitionsRequestTopic) map[string][]code {
	c.t.Helper()
	request := &kmsg.CreatePartitionsRequest{Topics: topics, ValidateOnly: validateOnly, TimeoutMillis: int32(waitTimeout.Milliseconds())}
	codes := map[string][]code{}
	for _, tp := range call[*kmsg.CreatePartitionsResponse](c, request).Topics {
		codes[tp.Topic] = append(codes[tp.Topic], code(tp.ErrorCode))
	}
	return codes
}

func TestCreatePartitionsTakesTraffic(t *testing.T) {
	begin(t).eachVersion(kmsg.CreatePartitions, func(t *testing.T, c *conn, _ int16) {
		tp, node := c.newTopic(1, "max.message.bytes=1000"), []int32{c.nodeID()}
		c.fill(tp.partition(0), batchOf(2))
		for _, g := range []kmsg.CreatePartitionsRequestTopic{growth(tp.name, 2), growth(tp.name, 4, node, node)} {
			equal(t, "codes", c.createPartitions(false, g), map[string][]code{tp.name: {none}})
			c.readyTopic(tp.name, g.Count)
			last := tp.partition(g.Count - 1)
			equal(t, "first produce", c.produce(last, batchOf(1).bytes()), accepted(0))
			equal(t, "the topic's size limit", c.produce(last, batchOf(1).sized(1001).bytes()), refused(messageTooLarge))
			equal(t, "partitions", len(c.describe(tp.name).Partitions), int(g.Count))
		}
		c.expectBounds(tp.partition(0), 0, 2)
	})
}

func TestCreatePartitionsChangesNothing(t *testing.T) {
	c := begin(t)
	name, node := c.newTopic(2).name, c.nodeID()
	for what, tc := range map[string]struct {
		growth kmsg.CreatePartitionsRequestTopic
		want   code
	}{
		"same count":           {growth(name, 2), invalidPartitions},
		"fewer":                {growth(name, 1), invalidPartitions},
		"negative":             {growth(name, -1), invalidPartitions},
		"too many":             {growth(name, math.MaxInt32), policyViolation},
		"unknown topic":        {growth(missingTopic.name, 3), unknownTopicOrPartition},
		"too few assignments":  {growth(name, 4, []int32{node}), invalidReplicaAssignment},
		"too many assignments": {growth(name, 3, []int32{node}, []int32{node}), invalidReplicaAssignment},
		"unknown node":         {growth(name, 3, []int32{node + 1}), invalidReplicaAssignment},
		"node twice":           {growth(name, 3, []int32{node, node}), invalidReplicaAssignment},
		"no nodes":             {growth(name, 3, []int32{}), invalidReplicaAssignment},
	} {
		for _, validateOnly := range []bool{true, false} {
			equal(t, what, c.createPartitions(validateOnly, tc.growth), map[string][]code{tc.growth.Topic: {tc.want}})
		}
	}
	equal(t, "validate only", c.createPartitions(true, growth(name, 3)), map[string][]code{name: {none}})
	other := c.newTopic(1).name
	equal(t, "duplicates", c.createPartitions(false, growth(name, 3), growth(other, 2), growth(name, 4)),
		map[string][]code{name: {invalidRequest}, other: {none}})
	c.readyTopic(other, 2)
	equal(t, "partitions", len(c.describe(name).Partitions), 2)
}
