package compare

import (
	"context"
	"errors"
	"flag"
	"os/exec"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

// Durable is `bench durable`.
var Durable = harness.Suite{
	Phases: caseNames(durableCases), FixedShapes: true, Configure: configureDurable,
	Layout: report.Layout{Name: "durable", Rows: rows, Targets: durableTargets},
}

const (
	durablePartitions, widePartitions = 16, 2000
	steadyBytesPerSecond              = 50e6
)

var (
	durableSmall  = smallWork.with(func(w *workload) { w.Connections, w.partitions = 32, durablePartitions })
	durableBulk   = bulkWork.with(func(w *workload) { w.partitions = durablePartitions })
	durableSteady = baseWork.with(func(w *workload) { w.Connections, w.RequestBytes, w.partitions = 16, 0, durablePartitions })

	besideKafkas   = beside(report.FlushingKafka)
	besideBaseline = []rig.Kind{rig.Millrace, report.Baseline}
)

func widened(w *workload)        { w.partitions = widePartitions }
func onOnePartition(w *workload) { w.partitions = 1 }

var durableCases = []benchCase{
	{"small", "32 producers of single 100 B records, 16 partitions", 1, besideKafkas, 17, durableSmall, prepareLongFlood},
	{"bulk", "3 producers of 128 KiB batches, 16 partitions", 1, besideKafkas, 30, durableBulk, prepareLongFlood},
	{"steady", "16 producers of 16 KiB batches at 50 MB/s, 16 partitions", 1, besideKafkas, 17, durableSteady, prepareSteady},
	{"small-wide", "`small` over 2,000 partitions", 1, besideKafkas, 25, durableSmall.with(widened), prepareLongFlood},
	{"bulk-wide", "3 producers of 16 KiB batches, 2,000 partitions", 1, besideKafkas, 30, baseWork.with(widened), prepareLongFlood},
	{"steady-wide", "`steady` over 2,000 partitions", 1, beside(), 25, durableSteady.with(widened), prepareSteady},
	{
		"replicated-small", "`small` on one partition with three replicas",
		3, besideBaseline, 17, durableSmall.with(onOnePartition), prepareLongFlood,
	},
	{
		"replicated-bulk", "`bulk` on one partition with three replicas",
		3, besideBaseline, 25, durableBulk.with(onOnePartition), prepareLongFlood,
	},
}

var durableTargets = []report.Target{
	report.NewTarget("Small requests at least 1.2 times Kafka's", timesThatOf(rig.Kafka, 1.2), "small"),
	report.NewTarget("Bulk throughput at least Kafka's", timesThatOf(rig.Kafka, 1), "bulk"),
	report.NewTarget("Acknowledgement p99 at 50 MB/s no higher than Kafka's", toKafka(ackP99, 1), "steady"),
	report.NewTarget("At least 3 times Kafka with `flush.messages=1`", timesThatOf(report.FlushingKafka, 3), "small", "bulk"),
	report.NewTarget("Three replicas within 10% of the baseline", timesThatOf(report.Baseline, 0.9), "replicated-small", "replicated-bulk"),
	report.NewTarget("Under 1% of commits wait for a sync", report.Median(syncedShare, report.Under(1)), "replicated-small", "replicated-bulk"),
}

func timesThatOf(other rig.Kind, factor float64) report.Judge {
	return report.RatioTo(other, harness.ProduceThroughput, report.AtLeast(factor))
}

func configureDurable(common *harness.Options, flags *flag.FlagSet) harness.Run {
	o := newOptions(common, flags)
	o.Brokers = beside(report.FlushingKafka, report.Baseline)
	o.Rounds, o.WarmUpRounds, o.WarmTime, o.durableRoundTime = 1, 0, 45*time.Second, 15*time.Second
	harness.DurationFlag(flags, &o.durableRoundTime, maxRoundTime, "time", "of one round")
	flags.Func("baseline", "`path` of another Millrace binary, to run beside this one on three nodes", func(path string) (err error) {
		o.Baseline, err = exec.LookPath(path)
		return err
	})
	return func(ctx context.Context, s *harness.Session) error { return o.run(ctx, s, durableCases) }
}

// durableRounds gives each round a new topic, and reads it back afterwards.
func (r *caseRun) durableRounds(ctx context.Context, kind rig.Kind, measure measurement) roundFunc {
	sub, settings := r.subject(kind), map[string]string{}
	if kind == report.FlushingKafka {
		settings["flush.messages"] = "1"
	}
	first := load.Shape{RecordBytes: 1, RequestBytes: harness.RequestBytes, Connections: 1}
	return func() (report.Figures, error) {
		f := report.Figures{}
		return f, sub.WithWriter(ctx, r.work.partitions, settings, first, func(w *load.Writer) error {
			// A broker may put off making a partition's files.
			if err := errors.Join(w.Cover(ctx), w.Renew(ctx, r.work.Shape)); err != nil {
				return err
			}
			if err := measure(sub, w, f); err != nil {
				return err
			}
			return sub.Verify(ctx, w)
		})
	}
}

func prepareLongFlood(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	return r.durableRounds(ctx, kind, func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		flood := func() error { return r.produce(ctx, sub, w, r.options.durableRoundTime, f) }
		if kind != rig.Millrace || r.nodes == 1 {
			return flood()
		}
		before, err := countCommits(ctx, sub)
		if err == nil {
			err = flood()
		}
		if err != nil {
			return err
		}
		after, err := countCommits(ctx, sub)
		f[syncedShare] = 100 * (after.disk - before.disk) / (after.disk + after.memory - before.disk - before.memory)
		return err
	}), nil
}

// commitCounts are the entries that leaders have committed without, and with, a sync on the path.
type commitCounts struct{ memory, disk float64 }

func countCommits(ctx context.Context, sub *harness.Subject) (sum commitCounts, err error) {
	for _, b := range sub.Nodes {
		memory, memoryErr := b.Metric(ctx, `millrace_commits_total{rule="memory"}`)
		disk, diskErr := b.Metric(ctx, `millrace_commits_total{rule="disk"}`)
		sum, err = commitCounts{sum.memory + memory, sum.disk + disk}, errors.Join(err, memoryErr, diskErr)
	}
	return sum, err
}

func prepareSteady(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	_, batchBytes := r.work.Sizes()
	rate, duration := steadyBytesPerSecond/batchBytes, r.options.durableRoundTime
	return r.durableRounds(ctx, kind, func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		c, err := r.meter(ctx, sub, "produce", duration, func() (load.Result, error) { return w.Pace(ctx, rate, duration) })
		if err != nil {
			return err
		}
		r.recordProduce(f, c, int64(len(c.Latencies)))
		harness.RecordPercentiles(f, ackP50, ackP99, ackP999, stats.PercentilesOf(c.Latencies))
		return nil
	}), nil
}
