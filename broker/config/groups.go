package config

import (
	"math"
	"strings"
	"time"

	"millrace/broker/group/base"
)

// Groups holds the settings of consumer groups, and of the topic that stores them.
type Groups struct {
	base.Config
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
		help: "How long an empty classic group waits for more members before its first rebalance. Kafka's 3000 saves rebalances when " +
			"many consumers start together, but delays the first record.",
	},
	{
		name: "group.min.session.timeout.ms", initial: "6000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.MinSessionTimeout }),
		help:  "The lowest `session.timeout.ms` that a member of a classic group may use. A lower one gets INVALID_SESSION_TIMEOUT.",
	},
	{
		name: "group.max.session.timeout.ms", initial: "1800000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.MaxSessionTimeout }),
		help: "The highest `session.timeout.ms` that a member of a classic group may use. Raise it for static members that are away for " +
			"longer.",
	},
	{
		name: "group.max.size", initial: "50000",
		value: integer(func(b *Broker) *int { return &b.Groups.MaxSize }, 1, math.MaxInt32),
		help:  "The most members of a classic group. A further one gets GROUP_MAX_SIZE_REACHED.",
	},
	{
		name: "group.consumer.session.timeout.ms", initial: "45000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.ConsumerSessionTimeout }),
		help: "How long a member with `group.protocol=consumer` (KIP-848) may miss heartbeats before it is removed from its group. Lower " +
			"it to reassign a dead consumer's partitions sooner.",
	},
	{
		name: "group.consumer.heartbeat.interval.ms", initial: "5000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.ConsumerHeartbeatInterval }),
		help: "How often members of a consumer-protocol group send heartbeats. They learn of new assignments by them, so a lower value " +
			"speeds up rebalances.",
	},
	{
		name: "group.consumer.assignment.interval.ms", initial: "1000",
		value: duration(func(b *Broker) *time.Duration { return &b.Groups.ConsumerAssignmentInterval }, time.Millisecond, 0, math.MaxInt32),
		help:  "The shortest time between two computations of a consumer-protocol group's assignment.",
	},
	{
		name: "group.consumer.regex.refresh.interval.ms", initial: "600000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.ConsumerRegexRefresh }),
		help:  "How often a consumer-protocol group's regex subscriptions are matched against the topics again, if no topic has changed.",
	},
	{
		name: "group.consumer.max.size", initial: "50000",
		value: integer(func(b *Broker) *int { return &b.Groups.ConsumerMaxSize }, 1, math.MaxInt32),
		help:  "The most members of a consumer-protocol group. A further one gets GROUP_MAX_SIZE_REACHED.",
	},
	{
		name: "group.consumer.assignors", initial: "uniform,range",
		value: codec{
			accepts: "uniform, range or both",
			parse:   func(b *Broker, raw string) error { b.Groups.ConsumerAssignors = splitFields(raw); return nil }, // Check looks at the names
			format:  func(b *Broker) string { return strings.Join(b.Groups.ConsumerAssignors, ",") },
		},
		help: "The server-side assignors that consumers may name in `group.remote.assignor`. The first is the default.",
	},
	{
		name: "group.consumer.migration.policy", initial: "bidirectional",
		value: word(func(b *Broker) *string { return (*string)(&b.Groups.ConsumerMigration) },
			"bidirectional", "upgrade", "downgrade", "disabled"),
		help: "Whether a group with members may change from the classic protocol to the consumer protocol (`upgrade`), back " +
			"(`downgrade`), both ways or neither.",
	},
	{
		name: "offset.metadata.max.bytes", initial: "4096",
		value: integer(func(b *Broker) *int { return &b.Groups.OffsetMetadataMaxBytes }, 0, math.MaxInt32),
		help:  "The size of the largest metadata string in an offset commit. A larger one gets OFFSET_METADATA_TOO_LARGE.",
	},
	{
		name: "offsets.retention.minutes", initial: "10080",
		value: duration(func(b *Broker) *time.Duration { return &b.Groups.OffsetsRetention }, time.Minute, 1, math.MaxInt32),
		help: "How long committed offsets are kept after their group becomes empty, or stops subscribing to their topic. Raise it if " +
			"consumers may be stopped for longer, or they restart from `auto.offset.reset`.",
	},
	{
		name: "offsets.retention.check.interval.ms", initial: "600000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.OffsetsRetentionCheckInterval }),
		help:  "How often the group coordinator looks for expired offsets.",
	},
	{
		name: "offsets.commit.timeout.ms", initial: "5000",
		value: millis(func(b *Broker) *time.Duration { return &b.Groups.CommitTimeout }),
		help: "How long a coordinator waits for a write, such as an offset commit, to be replicated. After that clients get " +
			"NOT_COORDINATOR, and retry.",
	},
	{
		name: "offsets.topic.num.partitions", initial: "50",
		value: integer(func(b *Broker) *int { return &b.Groups.Partitions }, 1, 10_000),
		help:  "The number of partitions with which `__consumer_offsets` is created. It cannot be changed afterwards.",
	},
	{
		name: "offsets.topic.replication.factor", initial: "3",
		value: integer(func(b *Broker) *int { return &b.Groups.ReplicationFactor }, 1, math.MaxInt16),
		help: "The replication factor of `__consumer_offsets`. A cluster with fewer nodes uses the largest odd number that fits, and " +
			"adds replicas as it grows. Use the same value on every node.",
	},
	{
		name: "offsets.topic.segment.bytes", initial: "104857600",
		value: integer(func(b *Broker) *int64 { return &b.Groups.SegmentBytes }, 1<<20, math.MaxInt32),
		help: "The `segment.bytes` with which `__consumer_offsets` is created. Smaller segments are compacted sooner, so coordinators " +
			"load faster.",
	},
}
