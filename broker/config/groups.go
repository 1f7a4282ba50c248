package config

import (
	"math"
	"strconv"
	"strings"
	"time"

	"millrace/broker/group"
)

// Groups holds the settings of consumer groups, and of the topic that stores them.
type Groups struct {
	group.Config
	InternalTopic
	CommitTimeout time.Duration
}

// InternalTopic is how a topic in which coordinators keep their state is created.
type InternalTopic struct {
	Partitions        int
	ReplicationFactor int // once the cluster has as many nodes
	SegmentBytes      int64
}

var groupSettings = []setting{
	{
		name: "group.initial.rebalance.delay.ms", initial: "0",
		value: duration(func(b *Broker) *time.Duration { return &b.Groups.InitialRebalanceDelay }, time.Millisecond, 0, math.MaxInt32),
		help:  "How long an empty classic group waits for more members. Kafka's 3000 saves rebalances when many start at once, and delays the first record.",
	},
	{
		name: "group.min.session.timeout.ms", initial: "6000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.MinSessionTimeout }),
		help:  "The shortest session that a classic member may ask for.",
	},
	{
		name: "group.max.session.timeout.ms", initial: "1800000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.MaxSessionTimeout }),
		help:  "The longest.",
	},
	{
		name: "group.max.size", initial: "50000",
		value: integer(func(b *Broker) *int { return &b.Groups.MaxSize }, 1, math.MaxInt32),
		help:  "The most members of a classic group.",
	},
	{
		name: "group.consumer.session.timeout.ms", initial: "45000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.ConsumerSessionTimeout }),
		help:  "How long a member with group.protocol=consumer may be silent.",
	},
	{
		name: "group.consumer.heartbeat.interval.ms", initial: "5000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.ConsumerHeartbeatInterval }),
		help:  "How often such a member is told to send a heartbeat.",
	},
	{
		name: "group.consumer.assignment.interval.ms", initial: "1000",
		value: duration(func(b *Broker) *time.Duration { return &b.Groups.ConsumerAssignmentInterval }, time.Millisecond, 0, math.MaxInt32),
		help:  "The least time between two assignments of such a group.",
	},
	{
		name: "group.consumer.regex.refresh.interval.ms", initial: "600000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.ConsumerRegexRefresh }),
		help:  "How often its patterns are matched again when no topic has changed.",
	},
	{
		name: "group.consumer.max.size", initial: "50000",
		value: integer(func(b *Broker) *int { return &b.Groups.ConsumerMaxSize }, 1, math.MaxInt32),
		help:  "The most members of such a group.",
	},
	{
		name: "group.consumer.assignors", initial: "uniform,range",
		value: codec{
			accepts: "uniform, range or both",
			parse:   func(b *Broker, raw string) error { b.Groups.ConsumerAssignors = list(raw); return nil }, // Check looks at the names
			format:  func(b *Broker) string { return strings.Join(b.Groups.ConsumerAssignors, ",") },
		},
		help: "The assignors that its members may choose. The first is the default.",
	},
	{
		name: "group.consumer.migration.policy", initial: "bidirectional",
		value: word(func(b *Broker) *string { return (*string)(&b.Groups.ConsumerMigration) }, "bidirectional", "upgrade", "downgrade", "disabled"),
		help:  "In which directions a group with members may move between the classic protocol and the consumer protocol.",
	},
	{
		name: "offset.metadata.max.bytes", initial: "4096",
		value: integer(func(b *Broker) *int { return &b.Groups.OffsetMetadataMaxBytes }, 0, math.MaxInt32),
		help:  "The longest text that may be committed with an offset.",
	},
	{
		name: "offsets.retention.minutes", initial: "10080",
		value: duration(func(b *Broker) *time.Duration { return &b.Groups.OffsetsRetention }, time.Minute, 1, math.MaxInt32),
		help:  "How long offsets are kept once their group is empty, or has left their topic.",
	},
	{
		name: "offsets.retention.check.interval.ms", initial: "600000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.OffsetsRetentionCheckInterval }),
		help:  "How often expired offsets are looked for.",
	},
	{
		name: "offsets.commit.timeout.ms", initial: "5000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.CommitTimeout }),
		help:  "How long a coordinator waits for a majority to store a write, before it has its clients try again.",
	},
	{
		name: "offsets.topic.num.partitions", initial: "50",
		value: integer(func(b *Broker) *int { return &b.Groups.Partitions }, 1, 10_000),
		help:  "The partitions with which __consumer_offsets is created.",
	},
	{
		name: "offsets.topic.replication.factor", initial: "3",
		value: integer(func(b *Broker) *int { return &b.Groups.ReplicationFactor }, 1, math.MaxInt16),
		help:  "Its replicas. A smaller cluster gives it the largest odd number that fits, and adds the rest as it grows. Give every node the same.",
	},
	{
		name: "offsets.topic.segment.bytes", initial: "104857600",
		value: integer(func(b *Broker) *int64 { return &b.Groups.SegmentBytes }, 1<<20, math.MaxInt32),
		help:  "The segment.bytes with which it is created. Smaller segments are compacted sooner, and load faster.",
	},
}

// duration reads a count of units. One beyond maxMillis, which Kafka's users give for "never", is cut to it.
func duration(field func(*Broker) *time.Duration, unit time.Duration, least, most int64) codec {
	accepts := describeRange(least, most)
	return codec{
		accepts: accepts,
		parse: func(b *Broker, raw string) error {
			n, err := strconv.ParseInt(raw, 10, 64)
			if err != nil || n < least || n > most {
				return expected(accepts)
			}
			*field(b) = time.Duration(min(n, maxMillis/unit.Milliseconds())) * unit
			return nil
		},
		format: func(b *Broker) string { return strconv.FormatInt(int64(*field(b)/unit), 10) },
	}
}
