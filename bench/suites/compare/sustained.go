package compare

import (
	"context"
	"flag"
	"os/exec"
	"time"

	"millrace/bench/harness"
	"millrace/bench/report"
	"millrace/test/rig"
)

// Sustained is `bench sustained`, which gives the headlines.
var Sustained = harness.Suite{
	Phases: caseNames(sustainedCases), FixedShapes: true, Configure: configureSustained,
	Layout: report.Layout{Name: "sustained", Rows: rows, Targets: sustainedTargets},
}

// unsynced is a single Millrace node that promises no more than Kafka does.
const unsynced rig.Kind = "log.sync.unreplicated=false"

// retainedBytes is both the size of a segment and what a partition keeps, so that segments roll and are deleted within a round.
const retainedBytes = 256 << 20

var (
	manySmall  = smallWork.with(func(w *workload) { w.Connections = 32 })
	wideWrites = wideWork.with(func(w *workload) { w.reused = false })
	tailWork   = baseWork.with(func(w *workload) { w.repeats = 2 }) // its targets are for every round
	// Each of the fetch cases' passes has a mark, so they share a topic.
	fetchWork    = baseWork.with(func(w *workload) { w.reused = true })
	tlsFetchWork = fetchWork.with(func(w *workload) { w.tls = true })
)

var withAndWithoutACLs = []rig.Kind{rig.Millrace, noACLs}

// sustainedCases keeps those of one Kafka together, so that no idle JVM runs beside another.
var sustainedCases = []benchCase{
	{"startup", "start-up and rest", 0, beside(), 4, baseWork, prepareStartup},
	{"acls", "single 100 B records with 10,000 ACLs, and with no authorizer", 0, withAndWithoutACLs, 32, manySmall, prepareACLs},
	{
		"small", "32 producers of single 100 B records",
		1, beside(unsynced, report.FlushingKafka, report.Nisshi, report.Baseline), 36, manySmall, prepareSustained,
	},
	{
		"bulk", "3 producers of 1 KiB records in 128 KiB batches",
		1, beside(unsynced, report.Nisshi, report.Bare, report.Disk, report.Baseline), 42, bulkWork, prepareSustained,
	},
	{"stall", "`bulk` at 80% of the disk's rate", 1, beside(unsynced, report.Disk, report.Baseline), 38, bulkWork, prepareStall},
	{
		"fetch", "1 GB of 16 KiB batches is read once, soon after it was written",
		1, beside(report.Bare, report.Baseline), 34, fetchWork, prepareFetch,
	},
	{
		"fetch-franz-go", "the same, read by franz-go with its defaults",
		1, beside(report.Bare, report.Baseline), 34, fetchWork, prepareClientFetch,
	},
	{"tools", "16 KiB batches, under Kafka's perf-test tools", 1, beside(unsynced), 40, baseWork, prepareTools},
	{"tools-small", "single 100 B records, under Kafka's perf-test tools", 1, beside(unsynced), 36, smallWork, prepareTools},
	{
		"partitions", "3 producers of 16 KiB batches over 2,000 partitions",
		1, beside(unsynced, report.Baseline), 55, wideWrites, prepareSustained,
	},
	{"fetch-partitions", "`fetch` over 2,000 partitions", 1, beside(report.Baseline), 45, wideWork, prepareFetch},
	{"tls", "3 producers of 16 KiB batches, under TLS 1.3", 1, beside(unsynced, report.Baseline), 40, tlsWork, prepareSustained},
	{"fetch-tls", "`fetch` under TLS 1.3", 1, beside(report.Baseline), 34, tlsFetchWork, prepareFetch},
	{"replicated", "three replicas, 16 KiB batches, 3 producers for each node", 3, beside(report.Baseline), 42, baseWork, prepareSustained},
	{
		"replicated-tail", "three replicas, and a consumer tails at half of Kafka's top rate",
		3, beside(report.Baseline), 108, tailWork, prepareHalfRate,
	},
	{"replicated-small", "three replicas, single 100 B records", 3, beside(report.Baseline), 36, smallWork, prepareSustained},
	{"tools-replicated", "three replicas, under Kafka's perf-test tools", 3, beside(), 40, baseWork, prepareTools},
}

func configureSustained(common *harness.Options, flags *flag.FlagSet) harness.Run {
	o := newOptions(common, flags)
	o.Brokers = beside(report.FlushingKafka, report.Nisshi, report.Bare, report.Disk, report.Baseline)
	o.Rounds, o.WarmUpRounds, o.WarmTime, o.budget = 1, 0, 90*time.Second, 2*time.Hour
	o.sustainedTime = 30 * time.Second
	o.checkRetentionOften()
	harness.DurationFlag(flags, &o.sustainedTime, time.Hour, "time", "of one round")
	harness.CountFlag(flags, &o.rate, "rate", "of requests per second in the latency cases, where neither Kafka nor the disk decides it")
	flags.Func("baseline", "`path` of another Millrace binary, to run beside this one", func(path string) (err error) {
		o.Baseline, err = exec.LookPath(path)
		return err
	})
	return func(ctx context.Context, s *harness.Session) error { return o.run(ctx, s, sustainedCases) }
}
