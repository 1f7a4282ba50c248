// Package compare has the two suites that are lists of cases on shared brokers: sustained, which holds each load for long
// with default settings, and compare, which tries many shapes of load in short bursts, with no sync before an acknowledgement.
//
// A case names a workload, and a function that prepares one broker for it and returns what runs a round. A pool keeps
// each broker running and warm from the first case that needs it to the last.
package compare

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"millrace/bench/harness"
	"millrace/bench/report"
	"millrace/test/rig"
)

const (
	requestRate       report.Measure = "Produce requests/s"
	requestCPU        report.Measure = "Produce, broker CPU µs per request"
	produceShare      report.Measure = "Produce, generator's % of the machine"
	deletionRate      report.Measure = "Deleted by retention, MB/s"
	fetchThroughput   report.Measure = "Fetch throughput, MB/s"
	fetchBrokerCPU    report.Measure = "Fetch, broker CPU s/GB"
	fetchGeneratorCPU report.Measure = "Fetch, generator CPU s/GB"
	fetchFromDisk     report.Measure = "Fetch, % of the bytes read from the disk"
	fetchShare        report.Measure = "Fetch, generator's % of the machine"
	ackP50            report.Measure = "Acknowledgement p50, ms"
	ackP99            report.Measure = "Acknowledgement p99, ms"
	ackP999           report.Measure = "Acknowledgement p99.9, ms"
	ackLongest        report.Measure = "Longest acknowledgement, ms"
	secondHalf        report.Measure = "Rate in the second half / the first"
	offeredRate       report.Measure = "Offered load, requests/s"
	tailP50           report.Measure = "End-to-end p50, ms"
	tailP99           report.Measure = "End-to-end p99, ms"
	tailP999          report.Measure = "End-to-end p99.9, ms"
	tailCPU           report.Measure = "Broker CPU s/GB delivered"
	ownMemory         report.Measure = "Peak resident MiB, mapped files aside"
	compilerShare     report.Measure = "JVM's compiler, % of broker CPU"
	baseCost          report.Measure = "Broker CPU ms to write and read it"
	grownCost         report.Measure = "The same at ten times the size"
	costGrowth        report.Measure = "Ten times / once"
	firstRecord       report.Measure = "Exec to first acknowledged record, ms"
	idleMemory        report.Measure = "Idle resident memory, MiB"
	leadersMoved      report.Measure = "Leaders on the node that is killed"
)

var rows = []report.Measure{
	requestRate, requestCPU, harness.ProduceThroughput, secondHalf, harness.ProduceBrokerCPU, harness.ProduceGeneratorCPU, produceShare,
	deletionRate, fetchThroughput, fetchBrokerCPU, fetchGeneratorCPU, fetchShare, fetchFromDisk,
	ackP50, ackP99, ackP999, ackLongest,
	offeredRate, tailP50, tailP99, tailP999, tailCPU, ownMemory, compilerShare, baseCost, grownCost, costGrowth, firstRecord, idleMemory,
	harness.CatchUp, harness.IdleNodeCPU, harness.IdleNodeMemory, leadersMoved, harness.LeaderMoveTime,
}

// Suite is `bench compare`.
var Suite = harness.Suite{
	Phases: caseNames(allCases), FixedShapes: true, Configure: configure,
	Layout: report.Layout{Name: "compare", Rows: rows, Targets: targets, AfterTargets: listLosses, Plots: []report.Plot{
		{Name: "produce", Measure: harness.ProduceThroughput, Better: "longer"},
		{Name: "produce-cpu", Measure: harness.ProduceBrokerCPU, Better: "shorter"},
		{Name: "fetch-cpu", Measure: fetchBrokerCPU, Better: "shorter"},
		{Name: "latency", Measure: tailP99, Better: "shorter"},
	}},
}

// maxRoundTime keeps what one round writes within a disk of ordinary size.
const maxRoundTime = 20 * time.Second

type options struct {
	*harness.Options
	roundTime, sustainedTime time.Duration
	budget                   time.Duration
	rate                     int
	shrink                   int        // divides the large counts
	variants                 []rig.Kind // in place of each case's own
	profileDir               string
}

func configure(common *harness.Options, flags *flag.FlagSet) harness.Run {
	o := newOptions(common, flags)
	o.Brokers, o.Rounds = beside(report.RocketMQ, report.NATS), 3
	o.checkRetentionOften()
	harness.DurationFlag(flags, &o.roundTime, maxRoundTime, "time", "of one round; some cases take a multiple of that")
	harness.CountFlag(flags, &o.rate, "rate", "of requests per second in the latency cases")
	return func(ctx context.Context, s *harness.Session) error { return o.run(ctx, s, allCases) }
}

// newOptions adds the flags that both suites have.
func newOptions(common *harness.Options, flags *flag.FlagSet) *options {
	o := &options{Options: common, roundTime: time.Second, rate: 2000, shrink: 1}
	harness.SubsetFlag(flags, &o.Phases, "cases")
	flags.DurationVar(&o.budget, "budget", 40*time.Minute, "leave out each case that should end later than this after the start")
	harness.CountFlag(flags, &o.shrink, "shrink", "that divides the large counts of partitions, connections and records, for a quick run")
	flags.Func("variant", "run Millrace with `NAME=VALUE` too, in place of the cases' own variants; repeatable", func(setting string) error {
		if !strings.Contains(setting, "=") {
			return errors.New("want NAME=VALUE")
		}
		o.variants = append(o.variants, rig.Kind(setting))
		return nil
	})
	flags.Func("profile", "`directory` for CPU profiles of Millrace, one for each case, phase and node", func(dir string) error {
		o.profileDir, o.Settings[rig.Millrace]["http.pprof.enable"] = dir, "true"
		return nil
	})
	return o
}

// sustained reports whether the suite is Sustained, in which every topic has retention.
func (o *options) sustained() bool { return o.sustainedTime > 0 }

// checkRetentionOften has retention delete within a round, which at its default of five minutes it would not. The interval
// is Millrace's own between syncs, so its sync passes keep their pace.
func (o *options) checkRetentionOften() {
	for _, settings := range o.Settings {
		settings["log.retention.check.interval.ms"] = "3000"
	}
}

// scaled shrinks a large count, but not below the base case's partitions.
func (o *options) scaled(n int) int { return max(min(n, basePartitions), n/o.shrink) }

// run measures the chosen cases. It goes on after one has failed, so that one fault does not cost the whole run.
func (o *options) run(ctx context.Context, s *harness.Session, cases []benchCase) (failures error) {
	chosen := slices.DeleteFunc(slices.Clone(cases), func(c benchCase) bool { return !o.Runs(c.name) || len(c.chosenKinds(o)) == 0 })
	p := &pool{Session: s, options: o, brokers: map[brokerKey]*pooled{}, startErrors: map[brokerKey]error{}}
	defer func() { failures = errors.Join(failures, p.keepOnly(nil)) }()
	var skipped []string
	for i, c := range chosen {
		if i > 0 && time.Since(s.Began)+p.estimate(chosen[i:i+1]) > o.budget {
			skipped = append(skipped, c.name)
			failures = errors.Join(failures, p.keepOnly(chosen[i+1:]))
			continue
		}
		s.Say("%s begins; %d case(s) to go, which should take %v", c.name, len(chosen)-i, p.estimate(chosen[i:]).Round(time.Second))
		t := report.NewTable(c.name, fmt.Sprintf("`%s`: %s", c.name, c.title))
		began, warming := time.Now(), p.warming
		err := p.measure(ctx, c, t)
		if err == nil {
			s.Say("%s took %.0fs, warming aside", c.name, (time.Since(began) - p.warming + warming).Seconds())
			err = s.Add(t)
		} else {
			s.Say("%s FAILED: %v", c.name, err)
			err = errors.Join(fmt.Errorf("case %s: %w", c.name, err), p.dropMillrace())
		}
		failures = errors.Join(failures, err, p.keepOnly(chosen[i+1:]))
		if ctx.Err() != nil {
			break
		}
	}
	if len(skipped) > 0 {
		s.Say("the -budget of %v left no time for -cases %s", o.budget, strings.Join(skipped, ","))
	}
	return failures
}
