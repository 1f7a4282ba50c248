package main

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/bench/load"
	"millrace/test/rig"
)

// benchCase is one comparison.
type benchCase struct {
	name  phase
	title string
	nodes int // of each shared broker; zero if the case starts its own
	kinds []rig.Kind
	turn  time.Duration // about what one contender's standard round takes, all told
	work  workload
	// prepare readies one contender, and returns what plays one round.
	prepare func(context.Context, *trial, rig.Kind) (player, error)
}

type player func() (figures, error)

// workload is a topic and what is written to it.
type workload struct {
	load.Shape
	partitions int
	settings   map[string]string
	consumers  int // that tail it
	tls        bool
	lasting    bool // the topic and its producers take too long to make for each round
}

const basePartitions = 6

// baseWork has the Java producer's default batch.size.
var baseWork = workload{
	Shape:      load.Shape{RecordBytes: 1 << 10, BatchBytes: 16 << 10, RequestBytes: requestBytes, Connections: 3},
	partitions: basePartitions, consumers: 1,
}

func (w workload) with(change func(*workload)) workload {
	change(&w)
	return w
}

func compressed(codec kgo.CompressionCodec) workload {
	compressor, err := kgo.DefaultCompressor(codec)
	if err != nil {
		panic(err) // the codecs are the library's own
	}
	return baseWork.with(func(w *workload) { w.Compressor = compressor })
}

var (
	singleWork = baseWork.with(func(w *workload) { w.BatchBytes, w.RequestBytes = 0, 0 })
	smallWork  = singleWork.with(func(w *workload) { w.RecordBytes = 100 })
	bulkWork   = baseWork.with(func(w *workload) { w.BatchBytes = 128 << 10 })
	largeWork  = baseWork.with(func(w *workload) {
		w.RecordBytes, w.settings = 1<<20, map[string]string{"max.message.bytes": "2097152"}
	})
	lz4Work, zstdWork = compressed(kgo.Lz4Compression()), compressed(kgo.ZstdCompression())

	wideWork    = baseWork.with(func(w *workload) { w.partitions, w.lasting = 2000, true })
	tlsWork     = baseWork.with(func(w *workload) { w.tls = true })
	loneWork    = baseWork.with(func(w *workload) { w.Connections = 1 })
	crowdedWork = baseWork.with(func(w *workload) { w.Connections, w.lasting = 1000, true })
	fanOutWork  = singleWork.with(func(w *workload) { w.consumers = 10 })
	// Keys scatter a producer's records, so that each request has a small batch for many partitions.
	keyedWork = baseWork.with(func(w *workload) {
		w.Connections, w.partitions, w.lasting = 100, 200, true
		w.KeyBytes, w.BatchBytes, w.RequestBytes = 16, 5<<10, 128<<10
		w.settings = map[string]string{"segment.bytes": "1048576", "retention.bytes": "1048576"}
	})
)

func beside(others ...rig.Kind) []rig.Kind { return slices.Concat(allBrokers, others) }

var millraceAlone = []rig.Kind{rig.Millrace}

// allCases has the most important first. A broker runs from the first case that needs it to the last,
// so those of the peers that are never quite idle stand together.
var allCases = []benchCase{
	{"base", "1 KiB records in 16 KiB batches, 6 partitions, 3 connections, one replica", 1, beside(bare), 2200 * time.Millisecond, baseWork, prepareFlood},
	{"bulk", "128 KiB batches", 1, beside(bare), 2500 * time.Millisecond, bulkWork, prepareFlood},
	{"large", "1 MiB records", 1, beside(bare), 2500 * time.Millisecond, largeWork, prepareFlood},
	{"small", "100 B records, one in each request", 1, beside(rocketMQ, nats), 1700 * time.Millisecond, smallWork, prepareFlood},
	{"partitions", "2,000 partitions", 1, beside(rocketMQ), 4 * time.Second, wideWork, prepareFlood},
	{"tail", "a consumer tails single records", 1, beside(nats), 2500 * time.Millisecond, singleWork, prepareTail},
	{"replicated", "three replicas on three nodes", 3, beside(), 2500 * time.Millisecond, baseWork, prepareFlood},
	{"replicated-tail", "three replicas, and a consumer tails at half of Kafka's top rate", 3, beside(), 3500 * time.Millisecond, baseWork, prepareHalfRate},
	{"replicated-small", "three replicas, 100 B records, one in each request", 3, beside(), 2 * time.Second, smallWork, prepareFlood},
	{"tools-replicated", "three replicas, under Kafka's perf-test tools", 3, beside(), 3 * time.Second, baseWork, prepareTools},
	{"tools", "under Kafka's perf-test tools", 1, beside(), 2500 * time.Millisecond, baseWork, prepareTools},
	{"tools-small", "100 B records, one in each batch, under Kafka's perf-test tools", 1, beside(), 1500 * time.Millisecond, smallWork, prepareTools},
	{"startup", "start-up and rest", 0, beside(), 4 * time.Second, baseWork, prepareStartup},
	{"retention", "100 producers of keyed records over 200 partitions, while retention deletes", 1, beside(), 14 * time.Second, keyedWork, prepareRetention},
	{"lz4", "batches in lz4", 1, beside(), 1700 * time.Millisecond, lz4Work, prepareFlood},
	{"zstd", "batches in zstd", 1, beside(), 1700 * time.Millisecond, zstdWork, prepareFlood},
	{"one-connection", "1 connection", 1, beside(), 2 * time.Second, loneWork, prepareFlood},
	{"connections", "1,000 connections", 1, beside(), 3500 * time.Millisecond, crowdedWork, prepareFlood},
	{"fan-out", "ten consumers tail single records", 1, beside(), 2500 * time.Millisecond, fanOutWork, prepareTail},
	{"tls", "TLS 1.3", 1, beside(noTLS), 2200 * time.Millisecond, tlsWork, prepareFlood},
	{"acls", "`small` with 10,000 ACLs, and with no authorizer", 0, []rig.Kind{rig.Millrace, noACLs}, 2700 * time.Millisecond, smallWork, prepareACLs},
	{"metrics", "`small` with request metrics, and without", 0, []rig.Kind{rig.Millrace, noMetrics}, 2700 * time.Millisecond, smallWork, prepareMetrics},
	{"growth-data", "ten times the data", 1, millraceAlone, 2500 * time.Millisecond, baseWork, prepareGrowth},
	{"growth-partitions", "ten times the data, over 2,000 partitions in place of 200", 1, millraceAlone, 4 * time.Second, wideWork, prepareGrowth},
	{"growth-connections", "ten times the data, from 1,000 connections in place of 100", 1, millraceAlone, 3 * time.Second, crowdedWork, prepareGrowth},
	{"crowded-cluster", "10,000 partitions with three replicas: at rest, and when a node dies", 0, millraceAlone, 20 * time.Second, baseWork, prepareCrowd},
}

func caseNames(cases []benchCase) (names []phase) {
	for _, c := range cases {
		names = append(names, c.name)
	}
	return names
}

// contenders lists those of the case that were chosen. Millrace brings its variants along.
func (c benchCase) contenders(o *options) []rig.Kind {
	return slices.DeleteFunc(slices.Clone(c.kinds), func(kind rig.Kind) bool {
		if !slices.Contains(allContenders, kind) {
			kind = rig.Millrace
		}
		return !slices.Contains(o.brokers, kind)
	})
}

// seat says which of the shared brokers plays a contender.
func (c benchCase) seat(kind rig.Kind) seat {
	if kind == noTLS {
		return seat{rig.Millrace, c.nodes, false}
	}
	if kind == flushingKafka {
		kind = rig.Kafka
	}
	return seat{kind, c.nodes, c.work.tls}
}

func (c benchCase) needs(at seat) bool {
	return slices.ContainsFunc(c.kinds, func(kind rig.Kind) bool { return c.seat(kind) == at })
}

// warmUps spares the cases that start their own brokers, which have no JVM to warm.
func (c benchCase) warmUps(o *options) int {
	if c.nodes == 0 {
		return 0
	}
	return o.warmUpRounds
}
