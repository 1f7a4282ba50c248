package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

// The contenders that only this suite has.
const (
	flushingKafka rig.Kind = "kafka-flushing" // the same process as Kafka, with flush.messages=1 on its topic
	baseline      rig.Kind = "baseline"       // another Millrace binary
)

var durableSuite = suite{
	name: "durable", fixedShapes: true, phases: caseNames(durableCases), goals: durableGoals,
	configure: configureDurable, method: describeDurable,
	measure: func(ctx context.Context, s *session) error { return measureCases(ctx, s, s.options.durable.cases()) },
}

type durableOptions struct {
	duration time.Duration
	baseline string // the path of its binary
}

const (
	durablePartitions, widePartitions = 16, 2000
	steadyBytesPerSecond              = 50e6
)

var (
	durableSmall  = smallWork.with(func(w *workload) { w.Connections, w.partitions = 32, durablePartitions })
	durableBulk   = bulkWork.with(func(w *workload) { w.partitions = durablePartitions })
	durableSteady = baseWork.with(func(w *workload) { w.Connections, w.RequestBytes, w.partitions = 16, 0, durablePartitions })

	besideKafkas   = beside(flushingKafka)
	besideBaseline = []rig.Kind{rig.Millrace, baseline}
)

func widened(w *workload)        { w.partitions = widePartitions }
func onOnePartition(w *workload) { w.partitions = 1 }

var durableCases = []benchCase{
	{"small", "32 producers of single 100 B records, 16 partitions", 1, besideKafkas, 17 * time.Second, durableSmall, prepareLongFlood},
	{"bulk", "3 producers of 128 KiB batches, 16 partitions", 1, besideKafkas, 30 * time.Second, durableBulk, prepareLongFlood},
	{"steady", "16 producers of 16 KiB batches at 50 MB/s, 16 partitions", 1, besideKafkas, 17 * time.Second, durableSteady, prepareSteady},
	{"small-wide", "`small` over 2,000 partitions", 1, besideKafkas, 25 * time.Second, durableSmall.with(widened), prepareLongFlood},
	{"bulk-wide", "3 producers of 16 KiB batches, 2,000 partitions", 1, besideKafkas, 30 * time.Second, baseWork.with(widened), prepareLongFlood},
	{"steady-wide", "`steady` over 2,000 partitions", 1, beside(), 25 * time.Second, durableSteady.with(widened), prepareSteady},
	{"replicated-small", "`small` on one partition with three replicas", 3, besideBaseline, 17 * time.Second, durableSmall.with(onOnePartition), prepareLongFlood},
	{"replicated-bulk", "`bulk` on one partition with three replicas", 3, besideBaseline, 25 * time.Second, durableBulk.with(onOnePartition), prepareLongFlood},
}

var durableGoals = []goal{
	{"Small requests at least 1.2 times Kafka's", []string{"small"}, timesThatOf(rig.Kafka, 1.2)},
	{"Bulk throughput at least Kafka's", []string{"bulk"}, timesThatOf(rig.Kafka, 1)},
	target{"Acknowledgement p99 at 50 MB/s no higher than Kafka's", ackP99, true, atMost(1)}.in("steady"),
	{"At least 3 times Kafka with `flush.messages=1`", []string{"small", "bulk"}, timesThatOf(flushingKafka, 3)},
	{"Three replicas within 10% of the baseline", []string{"replicated-small", "replicated-bulk"}, timesThatOf(baseline, 0.9)},
	target{"Under 1% of commits wait for a sync", syncedShare, false, func(percent float64) bool { return percent < 1 }}.
		in("replicated-small", "replicated-bulk"),
}

func timesThatOf(other rig.Kind, factor float64) func(table) (verdict, bool) {
	return func(t table) (verdict, bool) {
		ratio, ok := t.ratioTo(other, produceThroughput)
		return verdict{number(ratio) + " × " + displayNames[other], ratio >= factor}, ok
	}
}

func configureDurable(o *options, flags *flag.FlagSet) {
	o.rounds, o.warmUpRounds, o.warmUpRequests, o.warmTime = 1, 0, 0, 45*time.Second
	o.brokers = slices.Concat(besideKafkas, []rig.Kind{baseline})
	configureCases(o, flags)
	o.durable.duration = 15 * time.Second
	flags.Func("time", "`duration` of one round (default 15s)", roundTimeFlag(&o.durable.duration))
	flags.Func("baseline", "`path` of another Millrace binary, such as the last release, to run beside this one on three nodes", func(path string) (err error) {
		if path, err = exec.LookPath(path); err == nil {
			o.durable.baseline, err = filepath.Abs(path)
		}
		return err
	})
}

// cases leaves out the baseline if there is none.
func (o durableOptions) cases() []benchCase {
	cases := slices.Clone(durableCases)
	for i, c := range cases {
		cases[i].kinds = slices.DeleteFunc(slices.Clone(c.kinds), func(kind rig.Kind) bool { return kind == baseline && o.baseline == "" })
	}
	return cases
}

// asBaseline runs another binary with the arguments that this one would get.
func (o durableOptions) asBaseline(_ *subject, node *rig.Options) error {
	node.Kind, node.Wrapper = rig.Millrace, []string{"sh", "-c", `shift; exec "$0" "$@"`, o.baseline}
	return nil
}

// playLong gives each round a new topic, and reads it back afterwards.
func (tr *trial) playLong(ctx context.Context, kind rig.Kind, r round) player {
	sub, settings := tr.subject(kind), map[string]string{}
	if kind == flushingKafka {
		settings["flush.messages"] = "1"
	}
	first := load.Shape{RecordBytes: 1, RequestBytes: requestBytes, Connections: 1}
	return func() (figures, error) {
		f := figures{}
		return f, sub.withTopicSettings(settings, func() error {
			return sub.withWriter(ctx, tr.work.partitions, first, func(w *load.Writer) error {
				// A broker may put off making a partition's files.
				if err := errors.Join(w.Cover(ctx), w.Renew(ctx, tr.work.Shape)); err != nil {
					return err
				}
				if err := r(sub, w, f); err != nil {
					return err
				}
				return verify(ctx, w, tr.options.fetchBytes)
			})
		})
	}
}

func prepareLongFlood(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	return tr.playLong(ctx, kind, func(sub *subject, w *load.Writer, f figures) error {
		flood := func() error { return tr.produce(ctx, sub, w, tr.options.durable.duration, f) }
		if kind != rig.Millrace || tr.nodes == 1 {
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

func countCommits(ctx context.Context, sub *subject) (sum commitCounts, err error) {
	for _, b := range sub.Nodes {
		memory, memoryErr := b.Metric(ctx, `millrace_commits_total{rule="memory"}`)
		disk, diskErr := b.Metric(ctx, `millrace_commits_total{rule="disk"}`)
		sum, err = commitCounts{sum.memory + memory, sum.disk + disk}, errors.Join(err, memoryErr, diskErr)
	}
	return sum, err
}

func prepareSteady(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	_, batchBytes := tr.work.Sizes()
	rate, duration := steadyBytesPerSecond/batchBytes, tr.options.durable.duration
	return tr.playLong(ctx, kind, func(sub *subject, w *load.Writer, f figures) error {
		c, err := tr.meter(ctx, sub, "produce", duration, func() (load.Result, error) { return w.Pace(ctx, rate, duration) })
		if err != nil {
			return err
		}
		tr.recordProduce(f, c, int64(len(c.Latencies)))
		f.setPercentiles(ackP50, ackP99, ackP999, c.Latencies)
		return nil
	}), nil
}

func describeDurable(p *page, o *options) {
	p.line("- A round produces for %v to a new topic, which is then read back with offsets, sequences, counts and CRCs checked. "+
		"Producers are idempotent, with acks=all and up to %d requests in flight on each connection.", o.durable.duration, load.MaxInFlight)
	p.line("- A lone Millrace acknowledges a record once it is on the disk. Kafka does so only with `flush.messages=1`, which is set on the "+
		"topic of the same process. That is first warmed until its compiler takes under %.0f%% of its CPU, for at most %v.", 100*warmShare, o.warmTime)
	p.line("- The `steady` cases are an open loop: a latency runs from when a request was due to be sent until it is acknowledged.")
	p.line("- Three nodes share the cores and the disk. Their share of commits that waited for a sync comes from `millrace_commits_total`.")
	if o.durable.baseline == "" {
		return
	}
	version, err := millraceVersion(o.durable.baseline)
	if err != nil {
		version = fmt.Sprintf("of unknown version (%v)", err)
	}
	p.line("- The baseline is %s.", version)
}
