package config

import (
	"math"
	"strings"
	"time"
)

func retentionMillis(b *Broker) *int64 { return &b.Topic.RetentionMillis }
func segmentMillis(b *Broker) *int64   { return &b.Topic.SegmentMillis }
func jitterMillis(b *Broker) *int64    { return &b.Topic.SegmentJitterMillis }
func flushMillis(b *Broker) *int64     { return &b.Topic.FlushMillis }
func segmentBytes(b *Broker) *int64    { return &b.Topic.SegmentBytes }

var topicSettings = []setting{
	{
		name: "log.retention.ms", topicName: "retention.ms", initial: "604800000",
		synonyms: []synonym{
			{"log.retention.minutes", inUnits(time.Minute, retentionMillis, positiveOrNone(retentionMillis, math.MaxInt32))},
			{"log.retention.hours", inUnits(time.Hour, retentionMillis, positiveOrNone(retentionMillis, math.MaxInt32))},
		},
		value:      positiveOrNone(retentionMillis, math.MaxInt64),
		topicValue: integer(retentionMillis, -1, math.MaxInt64),
		help:       "A segment is deleted once its newest record is this old. -1 means no limit.",
	},
	{
		name: "log.retention.bytes", topicName: "retention.bytes", initial: "-1",
		value: integer(func(b *Broker) *int64 { return &b.Topic.RetentionBytes }, math.MinInt64, math.MaxInt64),
		help:  "A partition's oldest segments are deleted while this much would remain. -1 means no limit.",
	},
	{
		// An operator may want tiny segments for a test; a client must not be able to flood a disk with files.
		name: "log.segment.bytes", topicName: "segment.bytes", initial: "1073741824",
		value:      integer(segmentBytes, 1<<10, math.MaxInt32),
		topicValue: integer(segmentBytes, 1<<20, math.MaxInt32),
		help:       "The size at which a new segment is begun.",
	},
	{
		name: "log.roll.ms", topicName: "segment.ms", initial: "604800000",
		synonyms: []synonym{{"log.roll.hours", inUnits(time.Hour, segmentMillis, integer(segmentMillis, 1, math.MaxInt32))}},
		value:    integer(segmentMillis, 1, math.MaxInt64),
		help:     "The age at which a new segment is begun.",
	},
	{
		name: "log.roll.jitter.ms", topicName: "segment.jitter.ms", initial: "0",
		synonyms: []synonym{{"log.roll.jitter.hours", inUnits(time.Hour, jitterMillis, integer(jitterMillis, 0, math.MaxInt32))}},
		value:    integer(jitterMillis, 0, math.MaxInt64),
		help:     "Each replica takes a random time of up to this off that age, so that they do not all roll at once.",
	},
	{
		name: "log.preallocate", topicName: "preallocate", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.Topic.Preallocate }),
		help:  "Whether disk space is reserved a second ahead of a busy partition, and its next segment is made before it is needed.",
	},
	{
		name: "log.index.size.max.bytes", topicName: "segment.index.bytes", initial: "10485760",
		value: integer(func(b *Broker) *int64 { return &b.Topic.SegmentIndexBytes }, 4, math.MaxInt32),
		help:  "The size of a segment's index at which a new segment is begun.",
	},
	{
		name: "log.index.interval.bytes", topicName: "index.interval.bytes", initial: "4096",
		value: integer(func(b *Broker) *int64 { return &b.Topic.IndexIntervalBytes }, 0, math.MaxInt32),
		help:  "Record bytes between two index entries.",
	},
	{
		name: "message.max.bytes", topicName: "max.message.bytes", initial: "1048588",
		value: integer(func(b *Broker) *int { return &b.Topic.MaxMessageBytes }, 0, math.MaxInt32),
		help:  "The largest batch, after compression.",
	},
	{
		name: "max.decompressed.message.bytes", topicName: "max.decompressed.message.bytes", initial: "2147483639",
		value: integer(func(b *Broker) *int { return &b.Topic.MaxDecompressedRecordBytes }, 1, math.MaxInt32-8),
		help:  "The largest record that a producer may send in a compressed batch.",
	},
	{
		name: "log.message.timestamp.type", topicName: "message.timestamp.type", initial: "CreateTime",
		value: either(func(b *Broker) *bool { return &b.Topic.LogAppendTime }, "CreateTime", "LogAppendTime"),
		help:  "Whether records keep the producer's timestamp or get the broker's.",
	},
	{
		name: "log.message.timestamp.before.max.ms", topicName: "message.timestamp.before.max.ms", initial: "9223372036854775807",
		value: integer(func(b *Broker) *int64 { return &b.Topic.TimestampBeforeMaxMillis }, 0, math.MaxInt64),
		help:  "How far a producer's timestamp may be behind the broker's clock.",
	},
	{
		name: "log.message.timestamp.after.max.ms", topicName: "message.timestamp.after.max.ms", initial: "3600000",
		value: integer(func(b *Broker) *int64 { return &b.Topic.TimestampAfterMaxMillis }, 0, math.MaxInt64),
		help:  "How far a producer's timestamp may be ahead of the broker's clock.",
	},
	{
		name: "min.insync.replicas", topicName: "min.insync.replicas", initial: "1",
		value: integer(func(b *Broker) *int { return &b.Topic.MinInSyncReplicas }, 1, math.MaxInt32),
		help:  "With fewer replicas in sync, a produce with acks=all is refused.",
	},
	{
		name: "log.flush.interval.messages", topicName: "flush.messages", initial: "9223372036854775807",
		value: integer(func(b *Broker) *int64 { return &b.Topic.FlushMessages }, 1, math.MaxInt64),
		help:  "With this many records unsynced, a replica syncs before it acknowledges. 1 puts each on a majority of disks first.",
	},
	{
		name: "log.flush.interval.ms", topicName: "flush.ms", initial: "9223372036854775807",
		synonyms: []synonym{{"log.flush.scheduler.interval.ms", integer(flushMillis, 0, math.MaxInt64)}},
		value:    integer(flushMillis, 0, math.MaxInt64),
		help:     "A replica begins a sync this long after an append, if the background sync has not.",
	},
	{
		name: "log.cleanup.policy", topicName: "cleanup.policy", initial: "delete",
		value: codec{accepts: cleanupPolicies, parse: parseCleanupPolicy, format: formatCleanupPolicy},
		help:  "With delete, retention removes old segments. With compact, only each key's last record is kept.",
	},
	{
		name: "log.cleaner.delete.retention.ms", topicName: "delete.retention.ms", initial: "86400000",
		value: integer(func(b *Broker) *int64 { return &b.Topic.DeleteRetentionMillis }, 0, math.MaxInt64),
		help:  "How long compaction keeps a tombstone.",
	},
	{
		name: "log.cleaner.min.compaction.lag.ms", topicName: "min.compaction.lag.ms", initial: "0",
		value: integer(func(b *Broker) *int64 { return &b.Topic.MinCompactionLagMillis }, 0, math.MaxInt64),
		help:  "A record younger than this is not compacted.",
	},
	{
		name: "log.cleaner.max.compaction.lag.ms", topicName: "max.compaction.lag.ms", initial: "9223372036854775807",
		value: integer(func(b *Broker) *int64 { return &b.Topic.MaxCompactionLagMillis }, 1, math.MaxInt64),
		help:  "A record this old is compacted whatever the dirty ratio.",
	},
	{
		name: "log.cleaner.min.cleanable.ratio", topicName: "min.cleanable.dirty.ratio", initial: "0.5",
		value: ratio(func(b *Broker) *float64 { return &b.Topic.MinCleanableDirtyRatio }),
		help:  "A partition is compacted once this share of its bytes has not been yet.",
	},
	{
		name: "compression.type", topicName: "compression.type", initial: "producer",
		value: exactWord(func(b *Broker) *string { return &b.Topic.Compression }, "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
		help:  "The codec in which batches are stored. One that arrives in another is recompressed; producer keeps each as it came.",
	},
	{
		name: "compression.gzip.level", topicName: "compression.gzip.level", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int { return &b.Topic.GzipLevel }, 9),
		help:  "The level at which batches are recompressed to gzip. -1 is the codec's default.",
	},
	{
		name: "compression.lz4.level", topicName: "compression.lz4.level", initial: "9",
		value: integer(func(b *Broker) *int { return &b.Topic.LZ4Level }, 1, 17),
		help:  "The level at which batches are recompressed to lz4.",
	},
	{
		name: "compression.zstd.level", topicName: "compression.zstd.level", initial: "3",
		value: integer(func(b *Broker) *int { return &b.Topic.ZstdLevel }, -131072, 22),
		help:  "The level at which batches are recompressed to zstd.",
	},
	{
		topicName: "leader.replication.throttled.replicas",
		value:     replicas(func(b *Broker) *Replicas { return &b.Topic.ThrottledLeaders }),
		help:      "The replicas that, as leaders, send catch-up within leader.replication.throttled.rate.",
	},
	{
		topicName: "follower.replication.throttled.replicas",
		value:     replicas(func(b *Broker) *Replicas { return &b.Topic.ThrottledFollowers }),
		help:      "The replicas that are sent catch-up within follower.replication.throttled.rate.",
	},
}

const cleanupPolicies = "delete, compact, both with a comma between them, or empty"

func parseCleanupPolicy(b *Broker, raw string) error {
	var compact, remove bool
	for _, policy := range splitList(raw) {
		if policy != "compact" && policy != "delete" {
			return expected(cleanupPolicies)
		}
		compact, remove = compact || policy == "compact", remove || policy == "delete"
	}
	b.Topic.Compact, b.Topic.Delete = compact, remove
	return nil
}

func formatCleanupPolicy(b *Broker) string {
	var policies []string
	if b.Topic.Compact {
		policies = append(policies, "compact")
	}
	if b.Topic.Delete {
		policies = append(policies, "delete")
	}
	return strings.Join(policies, ",")
}
