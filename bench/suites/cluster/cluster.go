// Package cluster is the suite of three nodes: produce throughput, disk use, the loss of a leader, and idle partitions.
package cluster

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
)

const (
	phaseProduce = "produce"
	phaseDisk    = "disk"
	phaseKill    = "kill"
	phaseTerm    = "term"
	phaseIdle    = "idle"

	nodes = 3
)

const (
	produceMemory report.Measure = "Produce, peak resident MiB"
	busyDiskRatio report.Measure = "Data directory / payload with preallocation, largest node"
	diskRatio     report.Measure = "Data directory / payload at rest, largest node"
	termGap       report.Measure = "Longest gap around SIGTERM, ms"
	quietGap      report.Measure = "Longest gap before a signal, ms"
)

// Suite is `bench cluster`.
var Suite = harness.Suite{
	Phases: []string{phaseProduce, phaseDisk, phaseKill, phaseTerm, phaseIdle}, Configure: configure,
	Layout: report.Layout{
		Name: "cluster",
		Rows: []report.Measure{
			harness.ProduceThroughput, harness.ProduceBrokerCPU, harness.ProduceGeneratorCPU, produceMemory, harness.CatchUp,
			busyDiskRatio, diskRatio, harness.KillGap, termGap, quietGap, harness.IdleNodeCPU, harness.IdleNodeMemory,
		},
		Targets: []report.Target{
			report.NewTarget("Produce throughput at least Kafka's", report.RatioTo(rig.Kafka, harness.ProduceThroughput, report.AtLeast(1))),
			report.NewTarget("Disk use at most 1.05 times the payload", report.Median(diskRatio, report.AtMost(1.05))),
			report.NewTarget("Writes resume within 2000 ms of kill -9", report.Median(harness.KillGap, report.AtMost(2000))),
			report.NewTarget("Writes resume within 200 ms of SIGTERM", report.Median(termGap, report.AtMost(200))),
			report.NewTarget("Idle node under 3% of a core", report.Median(harness.IdleNodeCPU, report.Under(3))),
			report.NewTarget("Idle node under 400 MiB", report.Median(harness.IdleNodeMemory, report.Under(400))),
		},
	},
}

type suite struct {
	*harness.Options
	idlePartitions int
	idleTime       time.Duration
	idleKafka      bool
}

func configure(o *harness.Options, flags *flag.FlagSet) harness.Run {
	o.RunBytes = 512 << 20 // every node writes all of it to the same disk
	s := &suite{Options: o, idlePartitions: 3000, idleTime: 20 * time.Second}
	harness.CountFlag(flags, &s.idlePartitions, "idle-partitions", "of partitions in the idle phase")
	harness.DurationFlag(flags, &s.idleTime, time.Hour, "idle-time", "of one idle round")
	flags.BoolVar(&s.idleKafka, "idle-kafka", false, "run the idle phase on Kafka too, which takes minutes")
	return s.run
}

func (s *suite) run(ctx context.Context, session *harness.Session) error {
	if s.Runs(phaseProduce, phaseDisk, phaseKill, phaseTerm) {
		warm := func(sub *harness.Subject) error { return s.WarmUp(ctx, sub) }
		err := session.WithSubjects(s.Brokers, nodes, warm, func(subjects harness.Subjects) error { return s.runLoaded(ctx, session, subjects) })
		if err != nil {
			return err
		}
	}
	kinds := slices.DeleteFunc(slices.Clone(s.Brokers), func(kind rig.Kind) bool { return kind == rig.Kafka && !s.idleKafka })
	if !s.Runs(phaseIdle) || len(kinds) == 0 {
		return nil
	}
	fill := func(sub *harness.Subject) error {
		_, err := sub.CreateIdleTopic(ctx, s.idlePartitions)
		return err
	}
	idle := func(sub *harness.Subject) (report.Figures, error) { return sub.MeasureIdle(ctx, s.idleTime) }
	return session.WithSubjects(kinds, nodes, fill, func(subjects harness.Subjects) error {
		return session.Compare(ctx, fmt.Sprintf("%d idle partitions", s.idlePartitions), subjects, 0, idle)
	})
}

// runLoaded leaves failover until last, since a restarted JVM is cold.
func (s *suite) runLoaded(ctx context.Context, session *harness.Session, subjects harness.Subjects) error {
	for _, batchBytes := range s.BatchBytes {
		if !s.Runs(phaseProduce, phaseDisk) {
			break
		}
		title := fmt.Sprintf("%v records, %v batches, %d partitions", s.RecordBytes, batchBytes, s.Partitions)
		produce := func(sub *harness.Subject) (report.Figures, error) { return s.measureProduce(ctx, sub, batchBytes) }
		if err := session.Compare(ctx, title, subjects, s.WarmUpRounds, produce); err != nil {
			return err
		}
	}
	if !s.Runs(phaseKill, phaseTerm) {
		return nil
	}
	failover := func(sub *harness.Subject) (report.Figures, error) { return s.measureFailover(ctx, sub) }
	return session.Compare(ctx, "Loss of a leader", subjects, 0, failover)
}

func (s *suite) measureProduce(ctx context.Context, sub *harness.Subject, batchBytes harness.Size) (report.Figures, error) {
	f := report.Figures{}
	return f, sub.WithWriter(ctx, s.Partitions, nil, s.Shape(batchBytes), func(w *load.Writer) error {
		var lag time.Duration
		c, err := sub.Meter(ctx, sub.UntilReplicated(ctx, w, &lag, func() (load.Result, error) { return w.Flood(ctx, int64(s.RunBytes)) }))
		if err != nil {
			return err
		}
		if s.Runs(phaseProduce) {
			c.Elapsed -= lag
			c.Record(f, harness.ProduceThroughput, harness.ProduceBrokerCPU, harness.ProduceGeneratorCPU)
			f[produceMemory], f[harness.CatchUp] = harness.Mebibytes(c.PeakResidentBytes), harness.Milliseconds(lag)
		}
		if err := sub.Verify(ctx, w); err != nil || !s.Runs(phaseDisk) {
			return err
		}
		return measureDisk(ctx, sub, w, f)
	})
}

func measureDisk(ctx context.Context, sub *harness.Subject, w *load.Writer, f report.Figures) error {
	if err := sub.Quiesce(ctx); err != nil { // some blocks are allocated only at write-back
		return err
	}
	for _, m := range []report.Measure{busyDiskRatio, diskRatio} {
		if m == diskRatio && sub.Kind != rig.Kafka {
			time.Sleep(5 * time.Second) // until Millrace has given back the blocks that it preallocated
		}
		for _, b := range sub.Nodes {
			use, err := harness.DiskUseOf(b.DataDir, w.Topic().Name)
			if err != nil {
				return err
			}
			f[m] = max(f[m], float64(use.AllocatedBytes)/float64(w.PayloadBytes()))
		}
	}
	return nil
}

// measureFailover takes a leader away once in each way, and brings it back.
func (s *suite) measureFailover(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
	f := report.Figures{}
	for _, fault := range []struct {
		phase string
		gap   report.Measure
		end   func(*rig.Broker) error
	}{
		{phaseKill, harness.KillGap, func(b *rig.Broker) error { b.Kill(); return nil }},
		{phaseTerm, termGap, (*rig.Broker).Stop},
	} {
		if !s.Runs(fault.phase) {
			continue
		}
		err := sub.WithTopic(ctx, s.Partitions, nil, func(topic *load.Topic) error {
			steady := load.Steady{Topic: topic, Seeds: sub.Seeds(), RecordBytes: int(s.RecordBytes), Margin: time.Second}
			gaps, err := steady.Across(ctx, func() error { return fault.end(sub.Node(topic.Leader(0))) })
			if err != nil {
				return err
			}
			f[fault.gap], f[quietGap] = harness.Milliseconds(gaps.Around), max(f[quietGap], harness.Milliseconds(gaps.Before))
			return sub.Run()
		})
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}
