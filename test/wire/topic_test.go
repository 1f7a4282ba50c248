package wire

import (
	"fmt"
	"strings"
	"sync/atomic"
)

// topic has both of a topic's identities, since the version of a request decides which is sent.
type topic struct {
	name string
	id   [16]byte
}

// partition addresses one partition.
type partition struct {
	topic
	index int32
}

func (tp topic) partition(index int32) partition { return partition{tp, index} }

// missingTopic never exists.
var missingTopic = topic{"missing", [16]byte{0: 0x4d, 15: 0x52}}

// mebibyte is the smallest segment.bytes that Kafka takes.
const mebibyte = 1 << 20

const smallSegments = "segment.bytes=1048576"

var illegalNames = []string{"", ".", "..", "a/b", "../escape", "a b", "a\x00b", "naïve", strings.Repeat("x", 250)}

var topicCount atomic.Int32

func freshName() string { return fmt.Sprint("wire-", topicCount.Add(1)) }

// newTopic creates a topic, with settings given as NAME=VALUE, and waits until it takes traffic.
func (c *conn) newTopic(partitions int32, settings ...string) topic {
	c.t.Helper()
	created := c.createTopic(topicSpec(freshName(), partitions, 1, settings...))
	if got := code(created.ErrorCode); got != none {
		c.t.Fatalf("create a topic with %v: %v", settings, got)
	}
	return c.readyTopic(created.Topic, partitions)
}

// newPartition creates a topic of one partition.
func (c *conn) newPartition(settings ...string) partition {
	c.t.Helper()
	return c.newTopic(1, settings...).partition(0)
}

// readyTopic waits, on a broker that needs it, until the partitions of a new or grown topic are led.
func (c *conn) readyTopic(name string, partitions int32) topic {
	c.t.Helper()
	if appliesChangesLate {
		c.awaitLeaders(name, partitions)
	}
	return topic{name, c.describe(name).TopicID}
}

func (c *conn) awaitLeaders(name string, partitions int32) {
	c.t.Helper()
	for index := range partitions {
		eventually(c.t, "the partition has a leader", func() bool {
			return c.listOffset(topic{name: name}.partition(index), latest).Code == none
		})
	}
}

// expectGone checks that a deleted topic is no longer listed.
func (c *conn) expectGone(name string) {
	c.t.Helper()
	if appliesChangesLate {
		eventually(c.t, "the topic is gone", func() bool { return code(c.describe(name).ErrorCode) != none })
	}
	equal(c.t, "metadata of a deleted topic", code(c.describe(name).ErrorCode), unknownTopicOrPartition)
}

// expectNotCreated checks that a request which created nothing has left nothing behind.
func (c *conn) expectNotCreated(name string) {
	c.t.Helper()
	c.catchUp()
	equal(c.t, "metadata of "+name, code(c.describe(name).ErrorCode), unknownTopicOrPartition)
}

// catchUp returns once every earlier change to topics is visible: they are applied in order.
func (c *conn) catchUp() {
	c.t.Helper()
	if appliesChangesLate {
		c.newPartition()
	}
}

// fill appends batches that must be accepted.
func (c *conn) fill(p partition, batches ...*batch) {
	c.t.Helper()
	for _, b := range batches {
		if got := c.produce(p, b.bytes()); got.Code != none {
			c.t.Fatalf("produce: %v", got.Code)
		}
	}
}

// expectBounds checks a partition's log start offset and high watermark.
func (c *conn) expectBounds(p partition, start, end int64) {
	c.t.Helper()
	got := [2]int64{c.listOffset(p, earliest).Offset, c.listOffset(p, latest).Offset}
	equal(c.t, "start and end of the log", got, [2]int64{start, end})
}

func (c *conn) leaderEpoch(p partition) int32 {
	c.t.Helper()
	for _, described := range c.describe(p.name).Partitions {
		if described.Partition == p.index {
			return described.LeaderEpoch
		}
	}
	c.t.Fatalf("no partition %d in the metadata of %s", p.index, p.name)
	return -1
}
