// Package cache is the suite of the page cache. It measures one node with each of its storage techniques on and off.
package cache

import (
	"context"
	"flag"
	"maps"
	"slices"
	"time"

	"millrace/bench/harness"
	"millrace/bench/report"
	"millrace/test/rig"
)

const (
	phaseRolls      = "rolls"
	phasePartitions = "partitions"
	phaseFlush      = "flush"
	phaseCold       = "cold"
	phaseRestart    = "restart"
	phaseUnsynced   = "unsynced"
)

const (
	steadyP999       report.Measure = "Acknowledgement p99.9 with no rolls, ms"
	rollingP999      report.Measure = "Acknowledgement p99.9 with rolls, ms"
	rollPenalty      report.Measure = "With rolls / without"
	fewThroughput    report.Measure = "Few partitions, MB/s"
	manyThroughput   report.Measure = "Many partitions, MB/s"
	manyShare        report.Measure = "Many / few"
	newThroughput    report.Measure = "Many new partitions, MB/s"
	newShare         report.Measure = "Many new / few"
	fewCPU           report.Measure = "Few partitions, broker CPU s/GB"
	manyCPU          report.Measure = "Many partitions, broker CPU s/GB"
	smallThroughput  report.Measure = "Many partitions and one-record batches, MB/s"
	loneTailP99      report.Measure = "Tailing p99 alone, ms"
	replayTailP99    report.Measure = "Tailing p99 beside a replay, ms"
	replayPenalty    report.Measure = "Beside a replay / alone"
	replayThroughput report.Measure = "Replay throughput, MB/s"
	cleanStart       report.Measure = "Ready after a clean stop, ms"
	cleanStartCPU    report.Measure = "Ready after a clean stop, broker CPU ms"
	crashStart       report.Measure = "Ready after kill -9, ms"
	crashStartCPU    report.Measure = "Ready after kill -9, broker CPU ms"
	unsyncedAge      report.Measure = "Largest unsynced age, s"
	singleRate       report.Measure = "One producer, acknowledgements/s"
	singleFlushRate  report.Measure = "One producer, flush.messages=1, acknowledgements/s"
	manyRate         report.Measure = "Many producers, acknowledgements/s"
	manyFlushRate    report.Measure = "Many producers, flush.messages=1, acknowledgements/s"
)

// Suite is `bench cache`.
var Suite = harness.Suite{
	Phases: []string{phaseRolls, phasePartitions, phaseFlush, phaseCold, phaseRestart, phaseUnsynced}, Configure: configure,
	Layout: report.Layout{
		Name: "cache",
		Rows: []report.Measure{
			steadyP999, rollingP999, rollPenalty,
			fewThroughput, manyThroughput, manyShare, newThroughput, newShare, fewCPU, manyCPU, smallThroughput,
			loneTailP99, replayTailP99, replayPenalty, replayThroughput,
			cleanStart, cleanStartCPU, crashStart, crashStartCPU, unsyncedAge,
			singleRate, singleFlushRate, manyRate, manyFlushRate,
		},
		Targets: []report.Target{
			report.NewTarget("p99.9 with rolls within 1.5 times that without", report.Median(rollPenalty, report.AtMost(1.5))),
			report.NewTarget("Many partitions reach 80% of the throughput of few", report.Median(manyShare, report.AtLeast(0.8))),
			report.NewTarget("Twice Kafka's throughput with small batches", report.RatioTo(rig.Kafka, smallThroughput, report.AtLeast(2))),
			report.NewTarget("A replay raises the tailing p99 by under 50%", report.Median(replayPenalty, report.Under(1.5))),
			report.NewTarget("A replay is as fast as Kafka's", report.RatioTo(rig.Kafka, replayThroughput, report.AtLeast(1))),
			report.NewTarget("Beside it, the tailing p99 is at most half of Kafka's", report.RatioTo(rig.Kafka, replayTailP99, report.AtMost(0.5))),
			report.NewTarget("Ready within 2000 ms of a clean stop", report.Median(cleanStart, report.AtMost(2000))),
			report.NewTarget("Ready within 10000 ms of kill -9", report.Median(crashStart, report.AtMost(10000))),
			report.NewTarget("Nothing unsynced for more than 5 s", report.Median(unsyncedAge, report.AtMost(5))),
		},
	},
}

// Each variant turns one technique off, or on.
const (
	noPreallocation    rig.Kind = "log.preallocate=false"
	noWarming          rig.Kind = "log.index.warm=false"
	locking            rig.Kind = "log.index.lock.bytes=8388608"
	noWriteBehind      rig.Kind = "log.write.behind.bytes=0"
	requestedReadAhead rig.Kind = "log.read.ahead.bytes=8388608"
	noSharedSync       rig.Kind = "log.sync.shared.above=0"
	noReadAhead        rig.Kind = "log.read.ahead.bytes=0"
	noColdLimit        rig.Kind = "log.read.cold.bytes.per.second=0"
)

// phaseVariants lists the techniques that should matter in each phase.
var phaseVariants = map[string][]rig.Kind{
	phaseRolls:      {noPreallocation, noWarming, locking, noWriteBehind},
	phasePartitions: {noWarming, noWriteBehind, noSharedSync},
	phaseCold:       {noReadAhead, requestedReadAhead, noColdLimit},
	phaseUnsynced:   {noSharedSync},
}

type suite struct {
	*harness.Options
	session *harness.Session

	variants                       bool
	manyPartitions, nodePartitions int
	producers, rate                int
	cacheBytes                     harness.Size
	latencyTime, loadTime          time.Duration
}

func configure(o *harness.Options, flags *flag.FlagSet) harness.Run {
	o.BatchBytes, o.Rounds, o.WarmUpRounds, o.WarmTime = []harness.Size{16 << 10}, 5, 0, 15*time.Second
	o.SkipUnreplicatedSync()
	s := &suite{
		Options: o, manyPartitions: 2000, nodePartitions: 10000, producers: 32, rate: 2000, cacheBytes: 512 << 20, loadTime: 7 * time.Second,
		latencyTime: 10 * time.Second, // a shorter run may miss the background sync, and has few requests above its p99.9
	}
	flags.BoolVar(&s.variants, "variants", true, "run Millrace with each technique switched the other way too")
	flags.BoolFunc("targets", "measure only rolls, partitions, cold and restart, without variants and at half the sizes", func(string) error {
		o.Phases = []string{phaseRolls, phasePartitions, phaseCold, phaseRestart}
		s.variants, s.cacheBytes, o.RunBytes = false, 256<<20, 512<<20
		return nil
	})
	harness.CountFlag(flags, &s.rate, "rate", "of requests per second, of one batch each, in the rolls and cold phases")
	harness.DurationFlag(flags, &s.latencyTime, time.Hour, "latency-time", "of one run in the rolls and cold phases")
	harness.DurationFlag(flags, &s.loadTime, time.Hour, "load-time", "of one run in the unsynced phase")
	flags.Var(&s.cacheBytes, "cache-size", "`size` of the page cache in the cold phase")
	harness.CountFlag(flags, &s.manyPartitions, "many-partitions", "compared with -partitions in the partitions phase")
	harness.CountFlag(flags, &s.nodePartitions, "node-partitions", "of partitions in the restart and unsynced phases")
	harness.CountFlag(flags, &s.producers, "producers", "compared with one in the flush phase")
	return s.run
}

func (s *suite) run(ctx context.Context, session *harness.Session) error {
	s.session = session
	err := s.runWrites(ctx)
	if err == nil && s.Runs(phaseCold) {
		err = s.runCold(ctx)
	}
	if err != nil {
		return err
	}
	return s.runFullNodes(ctx)
}

// kinds lists the brokers and variants of those of the phases that were chosen.
func (s *suite) kinds(phases ...string) (kinds []rig.Kind) {
	for _, phase := range phases {
		if !s.Runs(phase) {
			continue
		}
		kinds = append(kinds, s.Brokers...)
		if s.variants && slices.Contains(s.Brokers, rig.Millrace) {
			kinds = append(kinds, phaseVariants[phase]...)
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

type round = func(context.Context, *harness.Subject) (report.Figures, error)

// compare measures a case on those of the subjects that belong to the phase. It does nothing unless the phase was chosen.
func (s *suite) compare(ctx context.Context, phase, title string, subjects harness.Subjects, measure round) error {
	kinds, subjects := s.kinds(phase), maps.Clone(subjects)
	maps.DeleteFunc(subjects, func(kind rig.Kind, _ *harness.Subject) bool { return !slices.Contains(kinds, kind) })
	if len(subjects) == 0 {
		return nil
	}
	return s.session.Compare(ctx, title, subjects, s.WarmUpRounds, func(sub *harness.Subject) (report.Figures, error) {
		return measure(ctx, sub)
	})
}
