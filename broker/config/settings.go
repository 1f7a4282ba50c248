package config

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// A setting is one row of the table.
type setting struct {
	name     string    // empty if only topics have it
	synonyms []synonym // other broker-level names, strongest first
	initial  string
	value    codec
	help     string
	dynamic  bool // clients may change it for running brokers, as they may any default of topics

	topicName  string // empty unless a topic may override it
	topicValue codec  // only where a topic's bounds differ from the broker's
}

// A synonym yields to its setting's main name when one source has both.
type synonym struct {
	name  string
	value codec // only where the unit differs
}

var settings = slices.Concat(
	brokerSettings, quorumSettings, limitSettings, securitySettings, guardSettings, accessSettings, groupSettings,
	transactionSettings, monitoringSettings, topicSettings, inertSettings, holdSettings,
)

var brokerSettings = []setting{
	{
		name: "node.id", synonyms: []synonym{{name: "broker.id"}}, initial: "1",
		value: integer(func(b *Broker) *int32 { return &b.NodeID }, 0, math.MaxInt32),
		help:  "This broker's id.",
	},
	{
		name: "log.dirs", synonyms: []synonym{{name: "log.dir"}}, initial: "./data",
		value: codec{accepts: "DIR,...", parse: parseDirectories, format: func(b *Broker) string { return strings.Join(b.DataDirs(), ",") }},
		help:  "The data directories, one for each disk. The first that a node is given also holds its metadata.",
	},
	{
		name: "listeners", initial: "127.0.0.1:9092",
		value: text(func(b *Broker) *string { return &b.Listen }, "[NAME://]HOST:PORT,...", parseListeners),
		help:  "Where Kafka clients connect. With no name it is PLAINTEXT. An empty host means all addresses; port 0 picks a free port.",
	},
	{
		name:  "advertised.listeners",
		value: text(func(b *Broker) *string { return &b.Advertise }, "[NAME://]HOST:PORT,...", parseAdvertised),
		help:  "The address that each listener's clients are told to use. One that is left out is derived from its listener.",
	},
	{
		name: "http.listener", initial: "127.0.0.1:9644",
		value: text(func(b *Broker) *string { return &b.HTTPListen }, "HOST:PORT", parseOptionalAddress),
		help:  "Where the console, /healthz, /readyz and /metrics are served. Empty serves no HTTP.",
	},
	{
		name: "logger.level", initial: "info",
		value: word(func(b *Broker) *string { return &b.LogLevel }, "trace", "debug", "info", "warn", "error"),
		help:  "The least severe server output that is printed.",
	},
	{
		name:  "cluster.peers",
		value: codec{accepts: "ID@HOST:PORT,...", parse: parsePeers, format: formatPeers},
		help:  "The nodes that found the cluster, this one among them, with their peer addresses.",
	},
	{
		name:  "cluster.join",
		value: codec{accepts: "HOST:PORT,...", parse: parseJoin, format: func(b *Broker) string { return strings.Join(b.Join, ",") }},
		help:  "Peer addresses of a cluster to join.",
	},
	{
		name:  "peer.listener",
		value: text(func(b *Broker) *string { return &b.PeerListen }, "HOST:PORT", parseOptionalAddress),
		help:  "Where other nodes connect. Empty takes this node's entry in cluster.peers; with neither there is no peer port.",
	},
	{
		name:  "peer.advertised.listener",
		value: text(func(b *Broker) *string { return &b.PeerAdvertise }, "HOST:PORT", parsePeerAdvertised),
		help:  "The address that other nodes are told to use. Empty derives it from cluster.peers or the peer listener.",
	},
	{
		name:  "broker.rack",
		value: text(func(b *Broker) *string { return &b.Rack }, "a name", parseRack),
		help:  "Replicas are spread over racks, and a consumer with the same client.rack fetches from this node.",
	},
	{
		name: "peer.timeout.ms", initial: "1500",
		value: millis(func(b *Broker) *time.Duration { return &b.PeerTimeout }),
		help:  "How long a node may be silent before it is taken to be down. Give every node the same.",
	},
	{
		name: "replica.lag.time.max.ms", initial: "30000",
		value: millis(func(b *Broker) *time.Duration { return &b.ReplicaMaxLag }),
		help:  "How long a live follower may stay behind before it is out of sync.",
	},
	{
		name: "replica.catchup.bytes.per.second", initial: "134217728",
		value: positiveOrNone(func(b *Broker) *int64 { return &b.CatchUpBytesPerSec }, math.MaxInt64),
		help:  "The most that this node sends to new and returning replicas, unless commits wait for them. -1 means no limit.",
	},
	{
		name: "leader.replication.throttled.rate", initial: "9223372036854775807", dynamic: true,
		value: integer(func(b *Broker) *int64 { return &b.LeaderThrottleBytesPerSec }, 0, math.MaxInt64),
		help:  "Bytes a second of catch-up that this node sends from the replicas in leader.replication.throttled.replicas.",
	},
	{
		name: "follower.replication.throttled.rate", initial: "9223372036854775807", dynamic: true,
		value: integer(func(b *Broker) *int64 { return &b.FollowerThrottleBytesPerSec }, 0, math.MaxInt64),
		help:  "Bytes a second of catch-up that each leader sends to this node's replicas in follower.replication.throttled.replicas.",
	},
	{
		name: "replica.alter.log.dirs.io.max.bytes.per.second", initial: "9223372036854775807", dynamic: true,
		value: integer(func(b *Broker) *int64 { return &b.DirMoveBytesPerSec }, 0, math.MaxInt64),
		help:  "No effect: replicas do not move between a node's directories.",
	},
	{
		name: "auto.leader.rebalance.enable", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.BalanceLeaders }),
		help:  "Whether leadership goes back to each partition's first replica once that is ready.",
	},
	{
		name: "leader.imbalance.check.interval.seconds", initial: "5",
		value: integer(func(b *Broker) *int32 { return &b.BalanceSeconds }, 1, math.MaxInt32),
		help:  "How often that is looked at.",
	},
	{
		name: "num.partitions", initial: "1",
		value: integer(func(b *Broker) *int32 { return &b.NumPartitions }, 1, math.MaxInt32),
		help:  "Partitions of a topic that is created without a count.",
	},
	{
		name: "default.replication.factor", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int16 { return &b.DefaultReplicationFactor }, math.MaxInt16),
		help:  "Replicas of a topic that is created without a count. -1 means 3 in a cluster of three or more, and otherwise 1.",
	},
	{
		name: "auto.create.topics.enable", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.AutoCreateTopics }),
		help:  "Whether a client may create a topic by asking for its metadata.",
	},
	{
		name: "delete.topic.enable", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.DeleteTopics }),
		help:  "Whether topics may be deleted.",
	},
	{
		name: "max.partitions", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int { return &b.MaxPartitions }, math.MaxInt32),
		help:  "The most partitions, over all topics. -1 means one for each 32 KiB of the smallest node's memory, from 10,000 to 200,000.",
	},
	{
		name: "disk.min.free.bytes", initial: "-1",
		value: integer(func(b *Broker) *int64 { return &b.MinFreeBytes }, -1, 1<<60),
		help:  "Produces are refused while the disk has less free. -1 means 2% of the disk, from 16 MiB to 2 GiB.",
	},
	{
		name: "disk.stall.timeout.ms", initial: "4000",
		value: millisFrom(func(b *Broker) *time.Duration { return &b.DiskStallTimeout }, 500),
		help:  "A disk that takes this long to write and sync one block is hung, and one that keeps taking half of it is very slow. Its replicas then give way to other nodes'.",
	},
	{
		name: "log.sync.interval.ms", initial: "3000",
		value: millis(func(b *Broker) *time.Duration { return &b.SyncInterval }),
		help:  "How often appended records are synced to disk in the background. After a round that takes over four ninths of this, the next begins sooner; from two thirds on, at once.",
	},
	{
		name: "log.sync.unreplicated", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.SyncUnreplicated }),
		help:  "Whether a partition with one replica syncs records before it commits them. With false, a power cut takes up to log.sync.interval.ms of acknowledged records, and can tear a transaction.",
	},
	{
		name: "log.scrub.bytes.per.second", initial: "16777216",
		value: integer(func(b *Broker) *int64 { return &b.ScrubBytesPerSec }, 0, math.MaxInt64),
		help:  "How fast each data directory is read in the background, to find damaged records. 0 never reads it.",
	},
	{
		name: "log.scrub.interval.ms", initial: "86400000",
		value: millis(func(b *Broker) *time.Duration { return &b.ScrubInterval }),
		help:  "The pause between two such readings. The first begins within ten minutes of a start.",
	},
	{
		name: "log.sync.shared.above", initial: "8",
		value: integer(func(b *Broker) *int { return &b.SyncAllAbove }, 0, math.MaxInt32),
		help:  "With more partitions than this syncing on one disk, the rest share one sync of its whole file system. Syncs that an acknowledgement waits for are shared only above 64. 0 never shares.",
	},
	{
		name: "log.index.warm", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.WarmIndexes }),
		help:  "Whether index files are grown, and a busy partition's pages of them mapped, before they are needed.",
	},
	{
		name: "log.index.lock.bytes", initial: "8388608",
		value: integer(func(b *Broker) *int64 { return &b.IndexLockBytes }, 0, math.MaxInt64),
		help:  "How much of those indexes may be locked in memory.",
	},
	{
		name: "log.write.behind.bytes", initial: "0",
		value: integer(func(b *Broker) *int64 { return &b.WriteBehindBytes }, 0, math.MaxInt64),
		help:  "A partition's appends are sent to the disk in runs of this size, such as 4194304. That steadies latency and slows bursts. 0 leaves it to the kernel and the background sync.",
	},
	{
		name: "log.write.backlog.bytes", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int64 { return &b.MaxBacklogBytes }, math.MaxInt64),
		help:  "With write-behind, producers are slowed to a disk's pace while more than this, or a second's worth, waits to be sent to it. -1 shares 5% of memory among the disks.",
	},
	{
		name: "log.read.ahead.bytes", initial: "8388608",
		value: integer(func(b *Broker) *int64 { return &b.ReadAheadBytes }, 0, 1<<30),
		help:  "How far ahead of a consumer that reads from the disk its data is fetched. Its pages are dropped behind it. 0 leaves both to the kernel.",
	},
	{
		name: "log.read.cold.bytes.per.second", initial: "-1",
		value: integer(func(b *Broker) *int64 { return &b.ColdBytesPerSec }, -1, 1<<40),
		help:  "While records are being produced, consumers that are read ahead of, and then for as many cached bytes, are slowed to about this much more than that, together, so that they do not delay the others. Each gets some 30 MB/s at the least. -1 means 128 MiB for each core. With 0 they only give way between steps.",
	},
	{
		name: "log.open.segments.max", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int { return &b.MaxOpenSegments }, math.MaxInt32),
		help:  "The most segments that are kept open and mapped. -1 means 60% of the descriptor limit, and at most 16,000.",
	},
	{
		name: "log.retention.check.interval.ms", initial: "300000",
		value: millis(func(b *Broker) *time.Duration { return &b.RetentionCheckInterval }),
		help:  "How often retention looks for segments to delete.",
	},
	{
		name: "producer.id.expiration.ms", initial: "86400000",
		value: millis(func(b *Broker) *time.Duration { return &b.ProducerIDExpiration }),
		help:  "How long a partition remembers an idle idempotent producer.",
	},
	{
		name: "max.producers", initial: "500000",
		value: integer(func(b *Broker) *int { return &b.MaxProducers }, 1, math.MaxInt32),
		help:  "How many producers a node remembers, each counted once for every partition, at up to 230 bytes. Past it, the longest idle are forgotten.",
	},
	{
		name: "connections.max.idle.ms", initial: "600000",
		value: millis(func(b *Broker) *time.Duration { return &b.ConnectionsMaxIdle }),
		help:  "How long an idle connection stays open.",
	},
	{
		name: "socket.request.max.bytes", initial: "104857600",
		value: integer(func(b *Broker) *int { return &b.RequestMaxBytes }, 1, math.MaxInt32),
		help:  "The largest request. A larger one closes its connection.",
	},
	{
		// Kafka's max.decompressed.message.bytes bounds one record, so its name would mislead here.
		name: "message.max.decompressed.bytes", initial: "67108864",
		value: integer(func(b *Broker) *int { return &b.DecompressedMaxBytes }, 1, math.MaxInt32),
		help:  "The most that one compressed batch may expand to.",
	},
	{
		name: "fetch.max.bytes", initial: "57671680",
		value: integer(func(b *Broker) *int { return &b.FetchMaxBytes }, 1024, math.MaxInt32),
		help:  "The most record bytes in a fetch reply. Its first batch is sent even if larger.",
	},
	{
		name: "max.incremental.fetch.session.cache.slots", initial: "1000",
		value: integer(func(b *Broker) *int { return &b.FetchSessionSlots }, 0, math.MaxInt32),
		help:  "The most fetch sessions that are kept.",
	},
	{
		name: "log.cleaner.backoff.ms", initial: "15000",
		value: millisFrom(func(b *Broker) *time.Duration { return &b.CleanerBackoff }, 0),
		help:  "How long compaction rests when no partition needs it.",
	},
	{
		name: "log.cleaner.dedupe.buffer.size", initial: "67108864",
		value: integer(func(b *Broker) *int64 { return &b.CleanerBufferBytes }, 64<<10, math.MaxInt64),
		help:  "The memory in which compaction remembers keys. More keys than fit take more passes.",
	},
}

// names are the broker-level ones, strongest first.
func (s *setting) names() (names []string) {
	if s.name != "" {
		names = append(names, s.name)
	}
	for _, other := range s.synonyms {
		names = append(names, other.name)
	}
	return names
}

// A spelling is one broker-level name of a setting.
type spelling struct {
	setting *setting
	value   codec
	rank    int // 0 for the main name; higher is weaker
}

func lookup(name string) (spelling, bool) {
	for i := range settings {
		s := &settings[i]
		if s.name == name && name != "" {
			return spelling{setting: s, value: s.value}, true
		}
		for j, other := range s.synonyms {
			if other.name == name {
				return spelling{setting: s, value: other.value.or(s.value), rank: j + 1}, true
			}
		}
	}
	return lookupOverride(name)
}

// Default returns the settings of a broker that was told nothing.
func Default() Broker {
	var b Broker
	for _, s := range settings {
		if err := s.value.parse(&b, s.initial); err != nil {
			panic(fmt.Sprintf("config: the default of %s: %v", s.name, err))
		}
	}
	return b
}

// Set changes the setting with the given broker-level name. On an error b is unchanged.
func (b *Broker) Set(name, value string) error {
	found, ok := lookup(name)
	if !ok {
		return unknownBrokerSetting(name, asProperty)
	}
	if err := found.value.assign(b, name, value); err != nil {
		return err
	}
	given := map[string]string{}
	maps.Copy(given, b.given)
	for _, beaten := range found.setting.names()[:found.rank] {
		delete(given, beaten)
	}
	given[canonical(name)], b.given = strings.TrimSpace(value), given
	return nil
}

func (c codec) assign(b *Broker, name, value string) error {
	value = strings.TrimSpace(value)
	if err := c.parse(b, value); err != nil {
		if c.secret {
			return fmt.Errorf("invalid value for %s: %w", name, err)
		}
		return fmt.Errorf("invalid value %.200q for %s: %w", value, name, err)
	}
	return nil
}
