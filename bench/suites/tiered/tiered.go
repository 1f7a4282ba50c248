// Package tiered is the suite of tiered storage on SeaweedFS: what uploads cost producers, how quickly remote records
// are read, how soon a new replica is ready, and what a long history costs in memory.
package tiered

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
	"millrace/test/rig/s3server"
)

// Suite is `bench tiered`.
var Suite = harness.Suite{
	Phases:      []string{"produce", "produce-discard", "produce-large", "replay", "replay-30ms", "replica", "memory"},
	FixedShapes: true, MillraceOnly: true, Configure: configure,
	Layout: report.Layout{
		Name: "tiered",
		Rows: []report.Measure{
			rateOff, rateOn, rateShare, uploadedShare, cpuOff, cpuOn, p99Off, p99On, p99Ratio,
			downloadRate, relayShare, replayRate, replayShare, replayCPU,
			remoteShare, copyOff, copyOn, copyRatio,
			fewObjects, manyObjects, heapFew, heapMany, heapRatio, heapAfterReplay,
		},
		Targets: []report.Target{
			report.NewTarget("Over 0.9 of the produce throughput during uploads", report.Median(rateShare, report.AtLeast(0.9))),
			report.NewTarget("Under 1.1 times the produce p99 during uploads", report.Median(p99Ratio, report.Under(1.1))),
			report.NewTarget("A cold replay at 0.8 of a plain download", report.Median(replayShare, report.AtLeast(0.8))),
			report.NewTarget("A new replica ten times sooner when 95% is remote", report.Median(copyRatio, report.AtLeast(10))),
			report.NewTarget("Under 1.1 times the heap with ten times the objects", report.Median(heapRatio, report.Under(1.1))),
		},
	},
}

const (
	batchBytes   = 128 << 10
	segmentBytes = 32 << 20
)

var onlyMillrace = []rig.Kind{rig.Millrace}

type suite struct {
	*harness.Options
	session             *harness.Session
	server              *s3server.Server
	prefix              string // of the case that is running
	floodTime, paceTime time.Duration
	objects             int
	largeSegment        harness.Size
}

func configure(o *harness.Options, flags *flag.FlagSet) harness.Run {
	s := &suite{Options: o, floodTime: 2 * time.Second, paceTime: 3 * time.Second, objects: 3000, largeSegment: 1 << 30}
	o.Brokers, o.Partitions = onlyMillrace, 3
	maps.Copy(o.Settings[rig.Millrace], map[string]string{
		"remote.log.manager.task.interval.ms": "250", "log.retention.check.interval.ms": "250",
	})
	harness.SubsetFlag(flags, &o.Phases, "cases")
	harness.DurationFlag(flags, &s.floodTime, time.Hour, "flood-time", "of a produce run at full speed")
	harness.DurationFlag(flags, &s.paceTime, time.Hour, "pace-time", "of a produce run at a steady rate")
	harness.CountFlag(flags, &s.objects, "objects", "of objects in the long history")
	flags.Var(&s.largeSegment, "large-segment", "`size` of a segment in produce-large")
	flags.Var(&o.RunBytes, "bytes", "`size` of the topic that is replayed, and of the one that gets a new replica")
	return s.run
}

func (s *suite) run(ctx context.Context, session *harness.Session) error {
	s.session = session
	cases := map[string]func(context.Context, string) error{
		"produce": s.compareProducers, "produce-discard": s.compareProducers, "produce-large": s.compareProducers,
		"replay": s.compareReplay, "replay-30ms": s.compareReplay,
		"replica": s.compareNewReplicas, "memory": s.compareMemory,
	}
	dir, err := os.MkdirTemp(session.Dir, "seaweedfs-")
	if err != nil {
		return err
	}
	if s.server, err = s3server.StartSeaweedFS(dir); err != nil {
		return err
	}
	defer s.server.Close()
	for _, phase := range s.Phases {
		s.prefix = phase
		if err := cases[phase](ctx, phase); err != nil {
			return err
		}
	}
	return nil
}

// withCluster runs nodes that use an endpoint.
func (s *suite) withCluster(nodes int, endpoint *s3server.Server, settings map[string]string, run func(*harness.Subject) error) error {
	noWarmUp := func(*harness.Subject) error { return nil }
	return s.session.WithSubjects(onlyMillrace, nodes, noWarmUp, func(subjects harness.Subjects) error {
		return subjects[rig.Millrace].Explain(run(subjects[rig.Millrace]))
	}, func(_ *harness.Subject, o *rig.Options) error {
		maps.Copy(o.Settings, endpoint.Settings(s.prefix))
		maps.Copy(o.Settings, settings)
		return nil
	})
}

// measure adds a case's table.
func (s *suite) measure(ctx context.Context, id, title string, round func() (report.Figures, error)) error {
	t := report.NewTable(id, fmt.Sprintf("`%s`: %s", id, title))
	if err := s.session.TakeTurns(ctx, t, onlyMillrace, 0, func(rig.Kind) (report.Figures, error) { return round() }); err != nil {
		return err
	}
	return s.session.Add(t)
}

func (s *suite) shape(connections int) load.Shape {
	return load.Shape{RecordBytes: int(s.RecordBytes), BatchBytes: batchBytes, RequestBytes: batchBytes, Connections: connections}
}

// awaitLocal waits until a node keeps at most so many bytes of a topic.
func awaitLocal(ctx context.Context, b *rig.Broker, topic *load.Topic, limit int64) (bytes int64, err error) {
	err = rig.Poll(ctx, harness.Timeout, 50*time.Millisecond, func() error {
		use, err := harness.DiskUseOf(b.DataDir, topic.Name)
		if bytes = use.SegmentBytes; err == nil && bytes > limit {
			err = fmt.Errorf("node %d still has %d bytes of %s", b.ID, bytes, topic.Name)
		}
		return err
	})
	return bytes, err
}

// coldReader waits for remote records, for which a fetch may come back empty.
func (s *suite) coldReader(ctx context.Context, w *load.Writer) (*load.Reader, error) {
	r, err := load.NewReader(ctx, w, int32(s.FetchBytes))
	if err == nil {
		r.AllowEmptyFetches()
	}
	return r, err
}

func (s *suite) verify(ctx context.Context, w *load.Writer) error {
	r, err := s.coldReader(ctx, w)
	if err != nil {
		return err
	}
	defer r.Close()
	return r.Verify(ctx)
}
