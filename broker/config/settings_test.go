package config

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"millrace/broker/config/kafkaconf"
)

func diff(want, got Broker) string { return cmp.Diff(want, got, cmpopts.IgnoreUnexported(Broker{})) }

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q lacks %q", err, part)
		}
	}
	if strings.Contains(err.Error(), "\n") {
		t.Errorf("error %q is not one line", err)
	}
}

func TestDefaultsListenOnLoopbackAndMatchKafkaForTopics(t *testing.T) {
	b := Default()
	if b.Listen != "127.0.0.1:9092" || b.HTTPListen != "127.0.0.1:9644" {
		t.Errorf("listeners are %s and %s", b.Listen, b.HTTPListen)
	}
	const week = 7 * 24 * 3_600_000
	kafka := Topic{
		RetentionMillis: week, RetentionBytes: -1, SegmentBytes: 1 << 30, SegmentMillis: week,
		SegmentIndexBytes: 10 << 20, IndexIntervalBytes: 4096, MaxMessageBytes: 1<<20 + 12,
		TimestampBeforeMaxMillis: math.MaxInt64, TimestampAfterMaxMillis: 3_600_000, MinInSyncReplicas: 1,
		FlushMessages: math.MaxInt64, FlushMillis: math.MaxInt64,
		Delete: true, DeleteRetentionMillis: 86_400_000, MaxCompactionLagMillis: math.MaxInt64, MinCleanableDirtyRatio: 0.5,
		MaxDecompressedRecordBytes: math.MaxInt32 - 8, Compression: "producer", GzipLevel: -1, LZ4Level: 9, ZstdLevel: 3,
		Inert:       Inert{FileDeleteDelayMillis: 60_000},
		Tiering:     Tiering{LocalRetentionMillis: -2, LocalRetentionBytes: -2, CopyLagBytes: -1},
		Preallocate: true, // unlike Kafka's, it costs an idle partition nothing
	}
	if d := cmp.Diff(kafka, b.Topic); d != "" {
		t.Error(d)
	}
}

func TestEachSettingChangesItsOwnField(t *testing.T) {
	cases := []struct {
		name, value string
		change      func(*Broker)
	}{
		{"delegation.token.secret.key", "k", func(b *Broker) { b.Security.Delegation.SecretKey = "k" }},
		{"delegation.token.master.key", "k", func(b *Broker) { b.Security.Delegation.SecretKey = "k" }},
		{"delegation.token.max.lifetime.ms", "9", func(b *Broker) { b.Security.Delegation.MaxLifetimeMillis = 9 }},
		{"delegation.token.expiry.time.ms", "9", func(b *Broker) { b.Security.Delegation.ExpiryMillis = 9 }},
		{"delegation.token.expiry.check.interval.ms", "9", func(b *Broker) { b.Security.Delegation.CheckInterval = 9 * time.Millisecond }},
		{"sasl.kerberos.service.name", "k", func(b *Broker) { b.Security.Auth.SASL.Kerberos.ServiceName = "k" }},
		{"sasl.kerberos.config.file", "f", func(b *Broker) { b.Security.Auth.SASL.Kerberos.RealmsFile = "f" }},
		{"sasl.kerberos.principal.to.local.rules", "RULE:[1:$1]", func(b *Broker) { b.Security.Auth.SASL.Kerberos.Rules = []string{"RULE:[1:$1]"} }},
		{"gssapi.sasl.jaas.config", "a.Krb5LoginModule required;", func(b *Broker) { b.Security.Auth.SASL.Kerberos.JAAS = "a.Krb5LoginModule required;" }},
		{"node.id", "7", func(b *Broker) { b.NodeID = 7 }},
		{"queued.max.request.bytes", "9", func(b *Broker) { b.Limits.RequestMemoryBytes = 9 }},
		{"request.max.entries", "9", func(b *Broker) { b.Limits.RequestEntries = 9 }},
		{"group.max.bytes", "9", func(b *Broker) { b.Groups.MaxBytes = 9 }},
		{"max.connections", "9", func(b *Broker) { b.Limits.MaxConnections = 9 }},
		{"max.connections.per.ip", "0", func(b *Broker) { b.Limits.MaxPerAddress = 0 }},
		{"max.connections.per.ip.overrides", "a:1,[::1]:2", func(b *Broker) { b.Limits.AddressOverrides = "a:1,[::1]:2" }},
		{"http.max.connections", "9", func(b *Broker) { b.Limits.MaxHTTPConnections = 9 }},
		{"connections.max.stall.ms", "9", func(b *Broker) { b.Limits.MaxStall = 9 * time.Millisecond }},
		{"max.share.partitions", "9", func(b *Broker) { b.Limits.MaxSharePartitions = 9 }},
		{"max.groups", "9", func(b *Broker) { b.Limits.MaxGroups = 9 }},
		{"max.transactional.ids", "9", func(b *Broker) { b.Limits.MaxTransactionalIDs = 9 }},
		{"broker.id", "0", func(b *Broker) { b.NodeID = 0 }},
		{"log.dirs", " /srv/my data ", func(b *Broker) { b.DataDir = "/srv/my data" }},
		{"log.dirs", "a, b,c", func(b *Broker) { b.DataDir, b.MoreDirs = "a", []string{"b", "c"} }},
		{"authorizer.class.name", "standard", func(b *Broker) { b.Access.Authorizer = StandardAuthorizer }},
		{"super.users", "User:a; User:CN=b,O=c;", func(b *Broker) { b.Access.SuperUsers = []string{"User:a", "User:CN=b,O=c"} }},
		{"allow.everyone.if.no.acl.found", "true", func(b *Broker) { b.Access.AllowIfNoACL = true }},
		{"allow.unprotected.access", "true", func(b *Broker) { b.Access.AllowUnprotected = true }},
		{"audit.log.file", "a.log", func(b *Broker) { b.Access.AuditFile = "a.log" }},
		{"log.scrub.bytes.per.second", "0", func(b *Broker) { b.ScrubBytesPerSec = 0 }},
		{"log.scrub.interval.ms", "1000", func(b *Broker) { b.ScrubInterval = time.Second }},
		{"log.sync.shared.above", "0", func(b *Broker) { b.SyncAllAbove = 0 }},
		{"log.preallocate", "false", func(b *Broker) { b.Topic.Preallocate = false }},
		{"log.index.warm", "false", func(b *Broker) { b.WarmIndexes = false }},
		{"log.index.lock.bytes", "4096", func(b *Broker) { b.IndexLockBytes = 4096 }},
		{"log.write.behind.bytes", "7", func(b *Broker) { b.WriteBehindBytes = 7 }},
		{"log.write.backlog.bytes", "8", func(b *Broker) { b.MaxBacklogBytes = 8 }},
		{"log.read.cold.bytes.per.second", "9", func(b *Broker) { b.ColdBytesPerSec = 9 }},
		{"log.read.ahead.bytes", "9", func(b *Broker) { b.ReadAheadBytes = 9 }},
		{"log.open.segments.max", "10", func(b *Broker) { b.MaxOpenSegments = 10 }},
		{"log.flush.interval.messages", "1", func(b *Broker) { b.Topic.FlushMessages = 1 }},
		{"log.flush.interval.ms", "0", func(b *Broker) { b.Topic.FlushMillis = 0 }},
		{"log.dir", "d", func(b *Broker) { b.DataDir = "d" }},
		{"listeners", "PLAINTEXT://:9093", func(b *Broker) { b.Listen = ":9093" }},
		{"listeners", "plaintext://[::1]:0", func(b *Broker) { b.Listen = "[::1]:0" }},
		{"advertised.listeners", "broker1:19092", func(b *Broker) { b.Advertise = "broker1:19092" }},
		{"http.listener", "", func(b *Broker) { b.HTTPListen = "" }},
		{"schema.registry.enable", "false", func(b *Broker) { b.Monitoring.Registry = "false" }},
		{"schema.registry.listener", ":8081", func(b *Broker) { b.Monitoring.RegistryListen = ":8081" }},
		{"http.records.enable", "false", func(b *Broker) { b.Monitoring.Records = "false" }},
		{"metrics.topics.max", "7", func(b *Broker) { b.Monitoring.MetricsTopics = 7 }},
		{"http.console.mode", "write", func(b *Broker) { b.Monitoring.ConsoleMode = "write" }},
		{"http.console.enable", "false", func(b *Broker) { b.Monitoring.Console = "false" }},
		{"http.allowed.hosts", "Kafka.test, *.b.test", func(b *Broker) { b.Monitoring.AllowedHosts = "kafka.test,*.b.test" }},
		{"http.pprof.enable", "true", func(b *Broker) { b.Monitoring.Profiling = true }},
		{"metrics.requests.enable", "false", func(b *Broker) { b.Monitoring.RequestMetrics = false }},
		{"metrics.group.lag.max.series", "0", func(b *Broker) { b.Monitoring.GroupLagSeries = 0 }},
		{"logger.level", "WARN", func(b *Broker) { b.LogLevel = "warn" }},
		{"cluster.peers", "1@a:1, 2@[::1]:2", func(b *Broker) { b.Peers = map[int32]string{1: "a:1", 2: "[::1]:2"} }},
		{"cluster.join", "a:1,b:2", func(b *Broker) { b.Join = []string{"a:1", "b:2"} }},
		{"peer.listener", ":9093", func(b *Broker) { b.PeerListen = ":9093" }},
		{"peer.advertised.listener", "a:1", func(b *Broker) { b.PeerAdvertise = "a:1" }},
		{"broker.rack", "east", func(b *Broker) { b.Rack = "east" }},
		{"peer.timeout.ms", "200", func(b *Broker) { b.PeerTimeout = 200 * time.Millisecond }},
		{"replica.lag.time.max.ms", "1000", func(b *Broker) { b.ReplicaMaxLag = time.Second }},
		{"replica.catchup.bytes.per.second", "-1", func(b *Broker) { b.CatchUpBytesPerSec = -1 }},
		{"auto.leader.rebalance.enable", "false", func(b *Broker) { b.BalanceLeaders = false }},
		{"leader.imbalance.check.interval.seconds", "9", func(b *Broker) { b.BalanceSeconds = 9 }},
		{"num.partitions", "010", func(b *Broker) { b.NumPartitions = 10 }},
		{"default.replication.factor", "3", func(b *Broker) { b.DefaultReplicationFactor = 3 }},
		{"auto.create.topics.enable", "False", func(b *Broker) { b.AutoCreateTopics = false }},
		{"delete.topic.enable", "FALSE", func(b *Broker) { b.DeleteTopics = false }},
		{"disk.stall.timeout.ms", "9000", func(b *Broker) { b.DiskStallTimeout = 9 * time.Second }},
		{"disk.min.free.bytes", "0", func(b *Broker) { b.MinFreeBytes = 0 }},
		{"max.partitions", "5", func(b *Broker) { b.MaxPartitions = 5 }},
		{"log.sync.interval.ms", "250", func(b *Broker) { b.SyncInterval = 250 * time.Millisecond }},
		{"log.sync.unreplicated", "false", func(b *Broker) { b.SyncUnreplicated = false }},
		{"log.retention.check.interval.ms", "1000", func(b *Broker) { b.RetentionCheckInterval = time.Second }},
		{"producer.id.expiration.ms", "60000", func(b *Broker) { b.ProducerIDExpiration = time.Minute }},
		{"max.connection.creation.rate", "7", func(b *Broker) { b.Limits.ConnectionsPerSec = 7 }},
		{"connections.max.idle.ms", "1", func(b *Broker) { b.ConnectionsMaxIdle = time.Millisecond }},
		{"socket.request.max.bytes", "99", func(b *Broker) { b.RequestMaxBytes = 99 }},
		{"message.max.decompressed.bytes", "98", func(b *Broker) { b.DecompressedMaxBytes = 98 }},
		{"fetch.max.bytes", "1024", func(b *Broker) { b.FetchMaxBytes = 1024 }},
		{"max.incremental.fetch.session.cache.slots", "0", func(b *Broker) { b.FetchSessionSlots = 0 }},
		{"group.initial.rebalance.delay.ms", "3000", func(b *Broker) { b.Groups.InitialRebalanceDelay = 3 * time.Second }},
		{"group.min.session.timeout.ms", "1000", func(b *Broker) { b.Groups.MinSessionTimeout = time.Second }},
		{"group.max.session.timeout.ms", "60000", func(b *Broker) { b.Groups.MaxSessionTimeout = time.Minute }},
		{"group.max.size", "2", func(b *Broker) { b.Groups.MaxSize = 2 }},
		{"group.consumer.session.timeout.ms", "60000", func(b *Broker) { groupDefault(b).Consumer.SessionTimeout = time.Minute }},
		{"group.consumer.heartbeat.interval.ms", "1000", func(b *Broker) { groupDefault(b).Consumer.HeartbeatInterval = time.Second }},
		{"group.consumer.assignment.interval.ms", "0", func(b *Broker) { groupDefault(b).Consumer.AssignmentInterval = 0 }},
		{"group.consumer.regex.refresh.interval.ms", "60000", func(b *Broker) { b.Groups.ConsumerRegexRefresh = time.Minute }},
		{"group.consumer.max.size", "3", func(b *Broker) { b.Groups.ConsumerMaxSize = 3 }},
		{"group.consumer.assignors", "range", func(b *Broker) { b.Groups.ConsumerAssignors = []string{"range"} }},
		{"group.consumer.migration.policy", "UPGRADE", func(b *Broker) { b.Groups.ConsumerMigration = "upgrade" }},
		{"group.consumer.min.session.timeout.ms", "44999", func(b *Broker) { lowest(b).Consumer.SessionTimeout = 44999 * time.Millisecond }},
		{"group.consumer.max.session.timeout.ms", "59999", func(b *Broker) { highest(b).Consumer.SessionTimeout = 59999 * time.Millisecond }},
		{"group.consumer.min.heartbeat.interval.ms", "4999", func(b *Broker) { lowest(b).Consumer.HeartbeatInterval = 4999 * time.Millisecond }},
		{"group.consumer.max.heartbeat.interval.ms", "14999", func(b *Broker) { highest(b).Consumer.HeartbeatInterval = 14999 * time.Millisecond }},
		{"group.consumer.min.assignment.interval.ms", "1", func(b *Broker) { lowest(b).Consumer.AssignmentInterval = 1 * time.Millisecond }},
		{"group.consumer.max.assignment.interval.ms", "14999", func(b *Broker) { highest(b).Consumer.AssignmentInterval = 14999 * time.Millisecond }},
		{"group.share.max.size", "199", func(b *Broker) { b.Share.MaxSize = 199 }},
		{"group.share.max.share.sessions", "1999", func(b *Broker) { b.Share.MaxSessions = 1999 }},
		{"group.share.assignors", "simple", func(*Broker) {}},
		{"errors.deadletterqueue.topic.name.prefix", "", func(b *Broker) { b.Share.DeadLetterPrefix = "" }},
		{"errors.deadletterqueue.auto.create.topics.enable", "true", func(b *Broker) { b.Share.CreateDeadLetterTopics = true }},
		{"group.share.record.lock.duration.ms", "29999", func(b *Broker) { groupDefault(b).LockDuration = 29999 * time.Millisecond }},
		{"group.share.min.record.lock.duration.ms", "14999", func(b *Broker) { lowest(b).LockDuration = 14999 * time.Millisecond }},
		{"group.share.max.record.lock.duration.ms", "59999", func(b *Broker) { highest(b).LockDuration = 59999 * time.Millisecond }},
		{"group.share.delivery.count.limit", "4", func(b *Broker) { groupDefault(b).DeliveryLimit = 4 }},
		{"group.share.min.delivery.count.limit", "3", func(b *Broker) { lowest(b).DeliveryLimit = 3 }},
		{"group.share.max.delivery.count.limit", "9", func(b *Broker) { highest(b).DeliveryLimit = 9 }},
		{"group.share.partition.max.record.locks", "1999", func(b *Broker) { groupDefault(b).MaxLocks = 1999 }},
		{"group.share.min.partition.max.record.locks", "101", func(b *Broker) { lowest(b).MaxLocks = 101 }},
		{"group.share.max.partition.max.record.locks", "3999", func(b *Broker) { highest(b).MaxLocks = 3999 }},
		{"group.share.session.timeout.ms", "44999", func(b *Broker) { groupDefault(b).Share.SessionTimeout = 44999 * time.Millisecond }},
		{"group.share.heartbeat.interval.ms", "4999", func(b *Broker) { groupDefault(b).Share.HeartbeatInterval = 4999 * time.Millisecond }},
		{"group.share.assignment.interval.ms", "999", func(b *Broker) { groupDefault(b).Share.AssignmentInterval = 999 * time.Millisecond }},
		{"group.share.min.session.timeout.ms", "44999", func(b *Broker) { lowest(b).Share.SessionTimeout = 44999 * time.Millisecond }},
		{"group.share.max.session.timeout.ms", "59999", func(b *Broker) { highest(b).Share.SessionTimeout = 59999 * time.Millisecond }},
		{"group.share.min.heartbeat.interval.ms", "4999", func(b *Broker) { lowest(b).Share.HeartbeatInterval = 4999 * time.Millisecond }},
		{"group.share.max.heartbeat.interval.ms", "14999", func(b *Broker) { highest(b).Share.HeartbeatInterval = 14999 * time.Millisecond }},
		{"group.share.min.assignment.interval.ms", "1", func(b *Broker) { lowest(b).Share.AssignmentInterval = 1 * time.Millisecond }},
		{"group.share.max.assignment.interval.ms", "14999", func(b *Broker) { highest(b).Share.AssignmentInterval = 14999 * time.Millisecond }},
		{"group.streams.max.size", "9", func(b *Broker) { b.Groups.StreamsMaxSize = 9 }},
		{"group.streams.num.standby.replicas", "1", func(b *Broker) { groupDefault(b).Standbys = 1 }},
		{"group.streams.max.standby.replicas", "3", func(b *Broker) { highest(b).Standbys = 3 }},
		{"group.streams.rack.aware.assignment.tags", "zone,row", func(b *Broker) { groupDefault(b).SpreadTags = []string{"zone", "row"} }},
		{"group.streams.initial.rebalance.delay.ms", "0", func(b *Broker) { groupDefault(b).StreamsInitialDelay = 0 }},
		{"group.streams.assignors", "sticky", func(*Broker) {}},
		{"group.streams.session.timeout.ms", "44999", func(b *Broker) { groupDefault(b).Streams.SessionTimeout = 44999 * time.Millisecond }},
		{"group.streams.heartbeat.interval.ms", "4999", func(b *Broker) { groupDefault(b).Streams.HeartbeatInterval = 4999 * time.Millisecond }},
		{"group.streams.assignment.interval.ms", "999", func(b *Broker) { groupDefault(b).Streams.AssignmentInterval = 999 * time.Millisecond }},
		{"group.streams.min.session.timeout.ms", "44999", func(b *Broker) { lowest(b).Streams.SessionTimeout = 44999 * time.Millisecond }},
		{"group.streams.max.session.timeout.ms", "59999", func(b *Broker) { highest(b).Streams.SessionTimeout = 59999 * time.Millisecond }},
		{"group.streams.min.heartbeat.interval.ms", "4999", func(b *Broker) { lowest(b).Streams.HeartbeatInterval = 4999 * time.Millisecond }},
		{"group.streams.max.heartbeat.interval.ms", "14999", func(b *Broker) { highest(b).Streams.HeartbeatInterval = 14999 * time.Millisecond }},
		{"group.streams.min.assignment.interval.ms", "1", func(b *Broker) { lowest(b).Streams.AssignmentInterval = 1 * time.Millisecond }},
		{"group.streams.max.assignment.interval.ms", "14999", func(b *Broker) { highest(b).Streams.AssignmentInterval = 14999 * time.Millisecond }},
		{"share.coordinator.write.timeout.ms", "4999", func(b *Broker) { b.Share.WriteTimeout = 4999 * time.Millisecond }},
		{"share.coordinator.state.topic.num.partitions", "49", func(b *Broker) { b.Share.Partitions = 49 }},
		{"share.coordinator.state.topic.replication.factor", "2", func(b *Broker) { b.Share.ReplicationFactor = 2 }},
		{"share.coordinator.state.topic.segment.bytes", "104857599", func(b *Broker) { b.Share.SegmentBytes = 104857599 }},
		{"offset.metadata.max.bytes", "0", func(b *Broker) { b.Groups.OffsetMetadataMaxBytes = 0 }},
		{"offsets.retention.minutes", "60", func(b *Broker) { b.Groups.OffsetsRetention = time.Hour }},
		{"offsets.retention.check.interval.ms", "1000", func(b *Broker) { b.Groups.OffsetsRetentionCheckInterval = time.Second }},
		{"offsets.commit.timeout.ms", "1000", func(b *Broker) { b.Groups.CommitTimeout = time.Second }},
		{"offsets.topic.num.partitions", "4", func(b *Broker) { b.Groups.Partitions = 4 }},
		{"offsets.topic.replication.factor", "5", func(b *Broker) { b.Groups.ReplicationFactor = 5 }},
		{"offsets.topic.segment.bytes", "1048576", func(b *Broker) { b.Groups.SegmentBytes = 1 << 20 }},
		{"max.producers", "5", func(b *Broker) { b.MaxProducers = 5 }},
		{"transaction.max.timeout.ms", "60000", func(b *Broker) { b.Transactions.MaxTimeout = time.Minute }},
		{"transactional.id.expiration.ms", "60000", func(b *Broker) { b.Transactions.IDExpiration = time.Minute }},
		{"transaction.partition.verification.enable", "false", func(b *Broker) { b.Transactions.Verify = false }},
		{"transaction.state.log.num.partitions", "5", func(b *Broker) { b.Transactions.Partitions = 5 }},
		{"transaction.state.log.replication.factor", "5", func(b *Broker) { b.Transactions.ReplicationFactor = 5 }},
		{"transaction.state.log.segment.bytes", "1048576", func(b *Broker) { b.Transactions.SegmentBytes = 1 << 20 }},
		{"log.retention.ms", "5", func(b *Broker) { b.Topic.RetentionMillis = 5 }},
		{"log.retention.minutes", "2", func(b *Broker) { b.Topic.RetentionMillis = 120_000 }},
		{"log.retention.hours", "2147483647", func(b *Broker) { b.Topic.RetentionMillis = math.MaxInt32 * 3_600_000 }},
		{"log.retention.hours", "-1", func(b *Broker) { b.Topic.RetentionMillis = -1 }},
		{"log.retention.bytes", "0", func(b *Broker) { b.Topic.RetentionBytes = 0 }},
		{"log.segment.bytes", "1024", func(b *Broker) { b.Topic.SegmentBytes = 1024 }},
		{"log.roll.ms", "9", func(b *Broker) { b.Topic.SegmentMillis = 9 }},
		{"log.roll.hours", "1", func(b *Broker) { b.Topic.SegmentMillis = 3_600_000 }},
		{"log.index.size.max.bytes", "64", func(b *Broker) { b.Topic.SegmentIndexBytes = 64 }},
		{"log.index.interval.bytes", "0", func(b *Broker) { b.Topic.IndexIntervalBytes = 0 }},
		{"message.max.bytes", "100", func(b *Broker) { b.Topic.MaxMessageBytes = 100 }},
		{"log.message.timestamp.type", "LogAppendTime", func(b *Broker) { b.Topic.LogAppendTime = true }},
		{"log.message.timestamp.before.max.ms", "3", func(b *Broker) { b.Topic.TimestampBeforeMaxMillis = 3 }},
		{"log.message.timestamp.after.max.ms", "4", func(b *Broker) { b.Topic.TimestampAfterMaxMillis = 4 }},
		{"min.insync.replicas", "2", func(b *Broker) { b.Topic.MinInSyncReplicas = 2 }},
		{"log.cleanup.policy", "delete, compact", func(b *Broker) { b.Topic.Compact = true }},
		{"log.cleanup.policy", "", func(b *Broker) { b.Topic.Delete = false }},
		{"log.cleaner.backoff.ms", "0", func(b *Broker) { b.CleanerBackoff = 0 }},
		{"log.cleaner.dedupe.buffer.size", "65536", func(b *Broker) { b.CleanerBufferBytes = 64 << 10 }},
		{"log.cleaner.delete.retention.ms", "0", func(b *Broker) { b.Topic.DeleteRetentionMillis = 0 }},
		{"log.cleaner.min.compaction.lag.ms", "2", func(b *Broker) { b.Topic.MinCompactionLagMillis = 2 }},
		{"log.cleaner.max.compaction.lag.ms", "3", func(b *Broker) { b.Topic.MaxCompactionLagMillis = 3 }},
		{"log.cleaner.min.cleanable.ratio", "1", func(b *Broker) { b.Topic.MinCleanableDirtyRatio = 1 }},
		{"compression.type", "zstd", func(b *Broker) { b.Topic.Compression = "zstd" }},
		{"compression.gzip.level", "9", func(b *Broker) { b.Topic.GzipLevel = 9 }},
		{"compression.lz4.level", "17", func(b *Broker) { b.Topic.LZ4Level = 17 }},
		{"compression.zstd.level", "-5", func(b *Broker) { b.Topic.ZstdLevel = -5 }},
		{"log.roll.jitter.ms", "4", func(b *Broker) { b.Topic.SegmentJitterMillis = 4 }},
		{"log.roll.jitter.hours", "1", func(b *Broker) { b.Topic.SegmentJitterMillis = 3_600_000 }},
		{"log.flush.scheduler.interval.ms", "5", func(b *Broker) { b.Topic.FlushMillis = 5 }},
		{"max.decompressed.message.bytes", "6", func(b *Broker) { b.Topic.MaxDecompressedRecordBytes = 6 }},
		{"leader.replication.throttled.rate", "7", func(b *Broker) { b.LeaderThrottleBytesPerSec = 7 }},
		{"follower.replication.throttled.rate", "8", func(b *Broker) { b.FollowerThrottleBytesPerSec = 8 }},
		{"replica.alter.log.dirs.io.max.bytes.per.second", "9", func(b *Broker) { b.DirMoveBytesPerSec = 9 }},
		{"log.segment.delete.delay.ms", "0", func(b *Broker) { b.Topic.Inert.FileDeleteDelayMillis = 0 }},
		{"unclean.leader.election.enable", "true", func(b *Broker) { b.Topic.Inert.UncleanElection = true }},
		{"log.local.retention.ms", "1", func(b *Broker) { b.Topic.Tiering.LocalRetentionMillis = 1 }},
		{"log.local.retention.bytes", "2", func(b *Broker) { b.Topic.Tiering.LocalRetentionBytes = 2 }},
		{"log.remote.copy.lag.ms", "3", func(b *Broker) { b.Topic.Tiering.CopyLagMillis = 3 }},
		{"log.remote.copy.lag.bytes", "4", func(b *Broker) { b.Topic.Tiering.CopyLagBytes = 4 }},
		{"remote.log.storage.system.enable", "true", func(b *Broker) { b.Remote.Enabled = true }},
		{"remote.storage.url", "s3://b/p", func(b *Broker) { b.Remote.URL = "s3://b/p" }},
		{"remote.storage.s3.endpoint", "http://h:1", func(b *Broker) { b.Remote.Endpoint = "http://h:1" }},
		{"remote.storage.s3.region", "r", func(b *Broker) { b.Remote.Region = "r" }},
		{"remote.storage.s3.access.key.id", "i", func(b *Broker) { b.Remote.AccessKeyID = "i" }},
		{"remote.storage.s3.secret.access.key", "s", func(b *Broker) { b.Remote.SecretAccessKey = "s" }},
		{"remote.storage.cache.bytes", "16777216", func(b *Broker) { b.Remote.CacheBytes = 16 << 20 }},
		{"remote.log.manager.task.interval.ms", "1", func(b *Broker) { b.Remote.TaskInterval = time.Millisecond }},
		{"remote.log.manager.copy.max.bytes.per.second", "2", func(b *Broker) { b.Remote.CopyBytesPerSec = 2 }},
		{"remote.log.manager.fetch.max.bytes.per.second", "3", func(b *Broker) { b.Remote.FetchBytesPerSec = 3 }},
		{"remote.log.manager.copier.thread.pool.size", "4", func(b *Broker) { b.Remote.Copiers = 4 }},
		{"remote.fetch.max.wait.ms", "1", func(b *Broker) { b.Remote.FetchMaxWait = time.Millisecond }},
		{"remote.list.offsets.request.timeout.ms", "1", func(b *Broker) { b.Remote.ListOffsetsTimeout = time.Millisecond }},
	}
	untested := brokerNames()
	for _, c := range slices.Concat(cases, securityCases, quorumCases) {
		untested = slices.DeleteFunc(untested, func(name string) bool { return name == c.name })
		got, want := Default(), Default()
		c.change(&want)
		if err := got.Set(c.name, c.value); err != nil {
			t.Errorf("%s=%s: %v", c.name, c.value, err)
		} else if d := diff(want, got); d != "" {
			t.Errorf("%s=%s:\n%s", c.name, c.value, d)
		}
	}
	if len(untested) > 0 {
		t.Errorf("no case for %v", untested)
	}
}

func TestSetRefusesAndChangesNothing(t *testing.T) {
	for _, c := range []struct{ name, value, want string }{
		{"cluster.peers", "a:1", "ID@HOST:PORT"},
		{"cluster.peers", "1@a:1,1@b:1", "node 1 is named twice"},
		{"cluster.peers", "1@a:1,2@a:1", "two nodes have the address a:1"},
		{"cluster.peers", "1@0.0.0.0:1", "cannot connect"},
		{"cluster.join", "1@a:1", "cannot connect"},
		{"num.partitions", "0", `invalid value "0" for num.partitions: expected an integer from 1 to 2147483647`},
		{"num.partitions", "2147483648", "from 1 to"},
		{"num.partitions", "3 # three", "an integer"},
		{"num.partitions", "1\n2", `"1\n2"`},
		{"default.replication.factor", "0", "-1, or an integer from 1 to 32767"},
		{"log.retention.hours", "0", "-1, or"},
		{"log.sync.interval.ms", "9223372036854775807", "from 1 to"},
		{"log.segment.bytes", "1023", "from 1024"},
		{"delete.topic.enable", "yes", "false or true"},
		{"logger.level", "loud", "warn or error"},
		{"log.cleanup.policy", "compact,remove", "delete, compact, both"},
		{"compression.type", "ZSTD", "lz4 or zstd"},
		{"log.dirs", "/a,/a/", "named twice"},
		{"log.dirs", "", "a directory"},
		{"log.dirs", `"/a"`, "quotes"},
		{"listeners", "9092", "HOST:PORT"},
		{"listeners", "", "HOST:PORT"},
		{"listeners", "localhost:65536", "a port from 0 to 65535"},
		{"advertised.listeners", "0.0.0.0:9092", "clients cannot connect"},
		{"advertised.listeners", "[::]:9092", "clients cannot connect"},
		{"advertised.listeners", ":9092", "clients cannot connect"},
		{"advertised.listeners", "broker1:0", "clients cannot connect"},
		{"http.listener", "https://localhost:9644", "HOST:PORT"},
		{"num.partitons", "1", "did you mean num.partitions?"},
		{"LOG_RETENTION_HOURS", "1", "did you mean log.retention.hours?"},
		{"retention.ms", "1", "for the whole broker, use log.retention.ms"},
		{"num.io.threads", "8", "Millrace does not support"},
		{"ssl.provider", "x", "security setting"},
		{"http.allowed.hosts", "kafka.test:9644", "without ports"},
		{"colour", "red", "docs/reference/settings.md"},
		{"", "1", "unknown setting"},
	} {
		t.Run(c.name+"="+c.value, func(t *testing.T) {
			b := Default()
			wantError(t, b.Set(c.name, c.value), c.want)
			if d := cmp.Diff(Default(), b, cmp.AllowUnexported(Broker{})); d != "" {
				t.Error(d)
			}
		})
	}
}

func TestNamesAreKafkasExceptMillracesOwn(t *testing.T) {
	own := []string{
		"http.security.protocol", "peer.security.protocol", "peer.secret.file", "peer.principals", "sasl.first.users.file",
		"peer.tls.mode", "peer.secret.mode", jaasFile,
		plainJAASName, kerberosJAASName, // Kafka has them only for a listener
		kerberosRealmsFile,
		"connection.authentication.timeout.ms", "ssl.key.location",
		"http.listener", "logger.level", "max.partitions", "disk.min.free.bytes", "disk.stall.timeout.ms", "log.sync.interval.ms", "log.sync.unreplicated", "message.max.decompressed.bytes",
		"audit.log.file", "super.users", "allow.everyone.if.no.acl.found", // Kafka's authorizer reads the last two, and its broker does not list them
		"schema.registry.enable", "schema.registry.listener", "http.records.enable", "metrics.topics.max",
		"http.console.mode",
		"http.console.enable", "http.allowed.hosts", "http.pprof.enable", "metrics.requests.enable", "metrics.group.lag.max.series",
		"cluster.peers", "cluster.join", "peer.listener", "peer.advertised.listener", "peer.timeout.ms", "replica.catchup.bytes.per.second",
		"log.sync.shared.above", "log.index.warm", "log.index.lock.bytes", "log.write.behind.bytes", "log.write.backlog.bytes",
		"log.read.ahead.bytes", "log.read.cold.bytes.per.second", "log.open.segments.max", "log.scrub.bytes.per.second", "log.scrub.interval.ms", "max.producers",
		"zookeeper.connect", oldDelegationKey, // Kafka had them before 4.0
		"request.max.entries", "http.max.connections", "connections.max.stall.ms", "max.groups", "max.transactional.ids",
		"max.share.partitions",
		"remote.storage.url", "remote.storage.s3.endpoint", "remote.storage.s3.region", "remote.storage.s3.access.key.id",
		"remote.storage.s3.secret.access.key", "remote.storage.cache.bytes",
		"allow.unprotected.access", "group.max.bytes",
	}
	for _, name := range brokerNames() {
		if kafkaconf.Broker().Has(name) == slices.Contains(own, name) {
			t.Errorf("%s must be exactly one of Kafka's and Millrace's own", name)
		}
	}
	for _, name := range topicNames() {
		if kafkaconf.Topic().Has(name) == IsOwnTopicSetting(name) {
			t.Errorf("%s must be exactly one of Kafka's and Millrace's own", name)
		}
	}
}
