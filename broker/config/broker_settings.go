package config

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/internal/localpath"
)

var nodeSettings = []setting{
	{
		name: "node.id", synonyms: []synonym{{name: "broker.id"}}, initial: "1",
		value: integer(func(b *Broker) *int32 { return &b.NodeID }, 0, math.MaxInt32),
		help:  "The broker's id, which must be unique in the cluster. A data directory belongs to the id that first used it.",
	},
	{
		name: "log.dirs", synonyms: []synonym{{name: "log.dir"}}, initial: "./data",
		value: codec{accepts: "DIR,...", parse: parseDirectories, format: func(b *Broker) string { return strings.Join(b.DataDirs(), ",") }},
		help: "The directories that hold the partitions, one for each disk. The first directory that a node is given also holds the " +
			"cluster metadata, like Kafka's `metadata.log.dir`.",
	},
	{
		name: "listeners", initial: "127.0.0.1:9092",
		value: text(func(b *Broker) *string { return &b.Listen }, "[NAME://]HOST:PORT,...", parseListeners),
		help: "The addresses on which the broker accepts Kafka clients. The default is loopback only; use `:9092` to listen on every " +
			"interface. An address without a name is the PLAINTEXT listener, and port 0 picks a free port.",
	},
	{
		name:  "advertised.listeners",
		value: text(func(b *Broker) *string { return &b.Advertise }, "[NAME://]HOST:PORT,...", parseAdvertised),
		help: "The address that each listener gives to clients in Metadata responses. Set it in a container or behind NAT, or when " +
			"clients bootstrap and then cannot connect. A listener that is left out advertises an address derived from its own.",
	},
	{
		name:  "broker.rack",
		value: text(func(b *Broker) *string { return &b.Rack }, "a name", parseRack),
		help: "The broker's rack. A partition's replicas are spread over racks, and a consumer with the same `client.rack` fetches from " +
			"this broker's in-sync replicas.",
	},
	{
		name: "logger.level", initial: "info",
		value: word(func(b *Broker) *string { return &b.LogLevel }, "trace", "debug", "info", "warn", "error"),
		help:  "The lowest level of message that the broker prints. Use `debug` while you investigate a problem.",
	},
}

var topicCreationSettings = []setting{
	{
		name: "num.partitions", initial: "1",
		value: integer(func(b *Broker) *int32 { return &b.NumPartitions }, 1, math.MaxInt32),
		help:  "The number of partitions of a topic that is created without one, such as an auto-created topic.",
	},
	{
		name: "default.replication.factor", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int16 { return &b.DefaultReplicationFactor }, math.MaxInt16),
		help: "The replication factor of a topic that is created without one. -1 means 3 in a cluster of three or more nodes, and " +
			"otherwise 1.",
	},
	{
		name: "auto.create.topics.enable", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.AutoCreateTopics }),
		help: "Whether a Metadata request for an unknown topic may create it. Turn it off so that a misspelt name does not become a " +
			"topic.",
	},
	{
		name: "delete.topic.enable", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.DeleteTopics }),
		help:  "Whether topics may be deleted. If false, DeleteTopics gets TOPIC_DELETION_DISABLED.",
	},
	{
		name: "max.partitions", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int { return &b.MaxPartitions }, math.MaxInt32),
		help: "The most partitions in the cluster, over all topics. Creating more gets POLICY_VIOLATION. -1 allows one for each 32 KiB " +
			"of the smallest node's memory, but at least 10,000 and at most 200,000. Use the same value on every node.",
	},
}

var diskSettings = []setting{
	{
		name: "disk.min.free.bytes", initial: "-1",
		value: integer(func(b *Broker) *int64 { return &b.MinFreeBytes }, -1, 1<<60),
		help: "The free space that a data directory's disk must keep. With less, the node's leaderships move away, and a Produce that no " +
			"majority can store gets KAFKA_STORAGE_ERROR. Fetches, retention and deletion go on. -1 means 2% of the disk, but at " +
			"least 16 MiB and at most 2 GiB.",
	},
	{
		name: "disk.stall.timeout.ms", initial: "4000",
		value: millisFrom(func(b *Broker) *time.Duration { return &b.DiskStallTimeout }, 500),
		help: "How long writing and syncing one block may take before the disk counts as hung. A disk that keeps taking half of this " +
			"counts as very slow. In both cases its partitions move their leaders to other nodes. Raise it if your storage has " +
			"harmless pauses this long.",
	},
	{
		name: "log.sync.interval.ms", initial: "3000",
		value: millis(func(b *Broker) *time.Duration { return &b.SyncInterval }),
		help: "How often appended records are synced (fsync) to disk in the background. If every replica of a partition loses power, " +
			"about this much time's records can be lost. Lower it to lose less, " +
			"at the cost of more syncs. If a sync takes longer, the next " +
			"starts at once.",
	},
	{
		name: "log.sync.unreplicated", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.SyncUnreplicated }),
		help: "Whether a partition with one replica syncs records to disk before it commits them. Set it to false for faster produces of " +
			"data that you can afford to lose: a power cut can then take up to `log.sync.interval.ms` of acknowledged records, and " +
			"leave a transaction partly written.",
	},
	{
		name: "log.sync.shared.above", initial: "8",
		value: integer(func(b *Broker) *int { return &b.SyncAllAbove }, 0, math.MaxInt32),
		help: "When more partitions than this sync on one disk at once, the rest share one sync of the whole file system (syncfs). Syncs " +
			"that an acknowledgement waits for are shared only above 64 partitions. 0 turns sharing off, which helps if other " +
			"programs write heavily to that file system.",
	},
	{
		name: "log.scrub.bytes.per.second", initial: "16777216",
		value: integer(func(b *Broker) *int64 { return &b.ScrubBytesPerSec }, 0, math.MaxInt64),
		help: "How fast the scrub reads each data directory. The scrub verifies stored batches in the background, so that corruption is " +
			"repaired from another replica before a consumer meets it. Lower it on a busy disk. 0 turns the scrub off.",
	},
	{
		name: "log.scrub.interval.ms", initial: "86400000",
		value: millis(func(b *Broker) *time.Duration { return &b.ScrubInterval }),
		help:  "The pause between two scrubs. The first begins within ten minutes of a start.",
	},
	{
		name: "log.retention.check.interval.ms", initial: "300000",
		value: millis(func(b *Broker) *time.Duration { return &b.RetentionCheckInterval }),
		help: "How often the broker looks for segments that retention should delete. Lower it if a topic with a short retention outgrows " +
			"its limit between checks.",
	},
	{
		name: "log.cleaner.backoff.ms", initial: "15000", dynamic: true, upgraded: true,
		value: millisFrom(func(b *Broker) *time.Duration { return &b.CleanerBackoff }, 0),
		help:  "How long the log cleaner sleeps when no partition needs compaction.",
	},
	{
		name: "log.cleaner.dedupe.buffer.size", initial: "67108864", dynamic: true, upgraded: true,
		value: integer(func(b *Broker) *int64 { return &b.CleanerBufferBytes }, 64<<10, math.MaxInt64),
		help: "The memory in which the log cleaner tracks keys. Keys that do not fit go to a scratch file, which is slower, so raise it " +
			"if compaction falls behind on partitions with millions of keys.",
	},
	{
		name: "log.open.segments.max", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int { return &b.MaxOpenSegments }, math.MaxInt32),
		help: "The most segments that are kept open, with their indexes mapped. Others are opened again when needed. -1 means 60% of the " +
			"file descriptor limit (`ulimit -n`), and at most 16,000.",
	},
}

var pageCacheSettings = []setting{
	{
		name: "log.index.warm", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.WarmIndexes }),
		help: "Whether index files are grown, and a busy partition's index pages mapped, ahead of the appends that need them. This keeps " +
			"page faults off the produce path, and rarely needs changing.",
	},
	{
		name: "log.index.lock.bytes", initial: "0",
		value: integer(func(b *Broker) *int64 { return &b.IndexLockBytes }, 0, math.MaxInt64),
		help:  "How many bytes of those index pages may be locked in memory (mlock), so that the kernel cannot evict them. 0 locks none. Locking has shown no gain in the benchmarks.",
	},
	{
		name: "log.write.behind.bytes", initial: "1048576",
		value: integer(func(b *Broker) *int64 { return &b.WriteBehindBytes }, 0, math.MaxInt64),
		help: "Starts writeback of a partition's appends each time this many bytes have built up. That steadies latency under a " +
			"lasting load. 0 leaves writeback to the kernel and the background sync, which lets a short burst outrun the disk.",
	},
	{
		name: "log.write.backlog.bytes", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int64 { return &b.MaxBacklogBytes }, math.MaxInt64),
		help: "Applies only with `log.write.behind.bytes`. Producers are slowed to the disk's speed while more than this, or more than a " +
			"second of writing, waits for writeback. -1 divides 5% of memory among the disks.",
	},
	{
		name: "log.read.ahead.bytes", initial: "-1",
		value: integer(func(b *Broker) *int64 { return &b.ReadAheadBytes }, -1, 1<<30),
		help: "How far the broker reads ahead of a consumer whose records are not in the page cache. Pages that the consumer has read " +
			"are dropped, so that a replay does not evict recent records. -1 drops them, and doubles the kernel's own read-ahead, " +
			"which takes half the CPU. Try 8388608 if replays wait for a disk with a long latency. 0 leaves both to the kernel.",
	},
	{
		name: "log.read.cold.bytes.per.second", initial: "-1",
		value: integer(func(b *Broker) *int64 { return &b.ColdBytesPerSec }, -1, 1<<40),
		help: "Throttles consumers that replay old records from disk while producers are active, to protect other clients' latency. " +
			"Together they may read about this much faster than records are produced, and each gets at least about 30 MB/s. The " +
			"throttle goes on for as many cached bytes as a consumer read from disk. Lower it to protect latency more. -1 means 768 " +
			"MiB for each core. With 0 they only yield the CPU between reads.",
	},
}

func parseDirectories(b *Broker, raw string) error {
	var dirs []string
	for dir := range strings.SplitSeq(raw, ",") {
		if err := localpath.Check(dir); err != nil {
			return err
		}
		dir = strings.TrimSpace(dir)
		switch {
		case dir == "":
			return expected("a directory, or several with commas between them")
		case dir[0] == '"' || dir[0] == '\'':
			return errors.New("the quotes would become part of the directory's name; remove them")
		case dir == "~" || strings.HasPrefix(dir, "~/"):
			return errors.New("~ would be a directory of that name; write the home directory in full")
		case strings.Contains(dir, ";/") || strings.Contains(dir, " /"):
			return errors.New("this would be one directory; put commas between several")
		case slices.ContainsFunc(dirs, func(other string) bool { return filepath.Clean(other) == filepath.Clean(dir) }):
			return fmt.Errorf("%s is named twice", dir)
		}
		dirs = append(dirs, dir)
	}
	b.DataDir, b.MoreDirs = dirs[0], append([]string(nil), dirs[1:]...)
	return nil
}
