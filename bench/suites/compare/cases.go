package compare

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
)

// benchCase is one comparison.
type benchCase struct {
	name    string
	title   string
	nodes   int // of each shared broker; zero if the case starts its own
	kinds   []rig.Kind
	seconds float64 // about what one broker's standard round takes, with its set-up and checks
	work    workload
	// prepare readies one broker, and returns what runs one round on it.
	prepare func(context.Context, *caseRun, rig.Kind) (roundFunc, error)
}

type roundFunc func() (report.Figures, error)

// workload is a topic and what is written to it.
type workload struct {
	load.Shape
	partitions int
	settings   map[string]string
	consumers  int // that tail it
	tls        bool
	repeats    int  // of all rounds, beyond the first time
	reused     bool // all rounds share the topic and its producers, which take long to make
}

const basePartitions = 6

// baseWork has the Java producer's default batch.size.
var baseWork = workload{
	Shape:      load.Shape{RecordBytes: 1 << 10, BatchBytes: 16 << 10, RequestBytes: harness.RequestBytes, Connections: 3},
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

	wideWork        = baseWork.with(func(w *workload) { w.partitions, w.reused = 2000, true })
	tlsWork         = baseWork.with(func(w *workload) { w.tls = true })
	oneConnection   = baseWork.with(func(w *workload) { w.Connections = 1 })
	manyConnections = baseWork.with(func(w *workload) { w.Connections, w.reused = 1000, true })
	fanOutWork      = singleWork.with(func(w *workload) { w.consumers = 10 })
	// Keys scatter a producer's records, so that each request has a small batch for many partitions.
	keyedWork = baseWork.with(func(w *workload) {
		w.Connections, w.partitions, w.reused = 100, 200, true
		w.KeyBytes, w.BatchBytes, w.RequestBytes = 16, 5<<10, 128<<10
		w.settings = map[string]string{"segment.bytes": "1048576", "retention.bytes": "1048576"}
	})
)

func beside(others ...rig.Kind) []rig.Kind { return slices.Concat(harness.MillraceAndKafka, others) }

var millraceAlone = []rig.Kind{rig.Millrace}

// allCases has the most important first. A broker runs from the first case that needs it to the last,
// so the cases of a peer that is never quite idle are kept together.
var allCases = []benchCase{
	{"base", "1 KiB records in 16 KiB batches, 6 partitions, 3 connections, one replica", 1, beside(unsynced), 2.2, baseWork, prepareFlood},
	{"large", "1 MiB records", 1, beside(unsynced), 2.5, largeWork, prepareFlood},
	{"small", "100 B records, one in each request", 1, beside(unsynced, report.RocketMQ, report.NATS), 1.7, smallWork, prepareFlood},
	{"tail", "a consumer tails single records", 1, beside(unsynced, report.NATS), 2.5, singleWork, prepareTail},
	{
		"retention", "100 producers of keyed records over 200 partitions, while retention deletes",
		1, beside(unsynced), 14, keyedWork, prepareRetention,
	},
	{"lz4", "batches in lz4", 1, beside(unsynced), 1.7, lz4Work, prepareFlood},
	{"zstd", "batches in zstd", 1, beside(unsynced), 1.7, zstdWork, prepareFlood},
	{"one-connection", "1 connection", 1, beside(unsynced), 2, oneConnection, prepareFlood},
	{"connections", "1,000 connections", 1, beside(unsynced), 3.5, manyConnections, prepareFlood},
	{"fan-out", "ten consumers tail single records", 1, beside(unsynced), 2.5, fanOutWork, prepareTail},
	{"metrics", "`small` with request metrics, and without", 0, []rig.Kind{rig.Millrace, noMetrics}, 2.7, smallWork, prepareMetrics},
	{"growth-data", "ten times the data", 1, millraceAlone, 2.5, baseWork, prepareGrowth},
	{"growth-partitions", "ten times the data, over 2,000 partitions in place of 200", 1, millraceAlone, 4, wideWork, prepareGrowth},
	{"growth-connections", "ten times the data, from 1,000 connections in place of 100", 1, millraceAlone, 3, manyConnections, prepareGrowth},
	{
		"crowded-cluster", "10,000 partitions with three replicas: at rest, and when a node dies",
		0, millraceAlone, 20, baseWork, prepareManyPartitions,
	},
}

func caseNames(cases []benchCase) (names []string) {
	for _, c := range cases {
		names = append(names, c.name)
	}
	return names
}

// chosenKinds lists the case's kinds that were chosen. A variant counts as Millrace, and the baseline needs -baseline.
func (c benchCase) chosenKinds(o *options) []rig.Kind {
	kinds := slices.Clone(c.kinds)
	if o.variants != nil {
		kinds = append(slices.DeleteFunc(kinds, func(kind rig.Kind) bool { return report.Names[kind] == "" }), o.variants...)
	}
	return slices.DeleteFunc(kinds, func(kind rig.Kind) bool {
		if report.Names[kind] == "" {
			kind = rig.Millrace
		}
		return !slices.Contains(o.Brokers, kind) || kind == report.Baseline && o.Baseline == ""
	})
}

// brokerFor says which of the pool's brokers a kind runs on.
func (c benchCase) brokerFor(kind rig.Kind) brokerKey {
	if kind == report.FlushingKafka {
		kind = rig.Kafka
	}
	return brokerKey{kind, c.nodes, c.work.tls}
}

func (c benchCase) needs(o *options, at brokerKey) bool {
	return slices.ContainsFunc(c.chosenKinds(o), func(kind rig.Kind) bool { return c.brokerFor(kind) == at })
}

// warmUps is the number of discarded rounds. The cases that start their own brokers have no JVM to warm.
func (c benchCase) warmUps(o *options) int {
	if c.nodes == 0 {
		return 0
	}
	return o.WarmUpRounds
}
