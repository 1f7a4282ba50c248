package cache

import (
	"context"
	"fmt"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
)

func (s *suite) runWrites(ctx context.Context) error {
	warm := func(sub *harness.Subject) error { return s.WarmUp(ctx, sub) }
	return s.session.WithSubjects(s.kinds(phaseRolls, phasePartitions, phaseFlush), 1, warm, func(subjects harness.Subjects) error {
		if err := s.compare(ctx, phaseRolls, "Segments that roll every second", subjects, s.measureRolls); err != nil {
			return err
		}
		err := s.compare(ctx, phaseFlush, fmt.Sprintf("1 and %d producers on one partition", s.producers), subjects, s.measureFlush)
		for i := 0; err == nil && i < len(s.BatchBytes); i++ {
			title := fmt.Sprintf("%d and %d partitions, %v batches", s.Partitions, s.manyPartitions, s.BatchBytes[i])
			err = s.compare(ctx, phasePartitions, title, subjects, func(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
				return s.measurePartitions(ctx, sub, s.Shape(s.BatchBytes[i]))
			})
		}
		return err
	})
}

func (s *suite) measureRolls(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
	f := report.Figures{}
	shape := load.Shape{RecordBytes: int(s.RecordBytes), BatchBytes: int(s.BatchBytes[0]), Connections: s.Connections}
	pace := func(m report.Measure, settings map[string]string) error {
		return sub.WithWriter(ctx, s.Partitions, settings, shape, func(w *load.Writer) error {
			if err := w.Cover(ctx); err != nil { // a first segment is no roll
				return err
			}
			paced, err := sub.Meter(ctx, func() (load.Result, error) { return w.Pace(ctx, s.rate, s.latencyTime) })
			if err != nil {
				return err
			}
			f[m] = harness.Milliseconds(stats.PercentilesOf(paced.Latencies).P999)
			return sub.Verify(ctx, w)
		})
	}
	if err := pace(steadyP999, nil); err != nil {
		return nil, err
	}
	// Segments roll by size: Kafka measures segment.ms by the records' timestamps, which the generator never changes.
	bytesPerSecond := int64(s.BatchBytes[0]) * int64(s.rate) / int64(s.Partitions)
	err := pace(rollingP999, map[string]string{"segment.bytes": fmt.Sprint(max(1<<20, bytesPerSecond))})
	f[rollPenalty] = f[rollingP999] / f[steadyP999]
	return f, err
}

func (s *suite) measurePartitions(ctx context.Context, sub *harness.Subject, shape load.Shape) (report.Figures, error) {
	f := report.Figures{}
	flood := func(w *load.Writer, bytes harness.Size, throughput, brokerCPU report.Measure) error {
		if err := w.Cover(ctx); err != nil {
			return err
		}
		c, err := sub.Meter(ctx, func() (load.Result, error) { return w.Flood(ctx, int64(bytes)) })
		c.Record(f, throughput, brokerCPU, report.Unreported)
		return err
	}
	// Millrace makes a partition's index files once it has this much, and Kafka makes them with the topic.
	leadIn := 512 << 10 * harness.Size(s.manyPartitions)
	err := sub.WithWriter(ctx, s.Partitions, nil, shape, func(w *load.Writer) error {
		if err := flood(w, leadIn, report.Unreported, report.Unreported); err != nil {
			return err
		}
		if err := flood(w, s.RunBytes, fewThroughput, fewCPU); err != nil {
			return err
		}
		return sub.Verify(ctx, w)
	})
	if err != nil {
		return nil, err
	}
	return f, sub.WithWriter(ctx, s.manyPartitions, nil, shape, func(w *load.Writer) error {
		err := flood(w, leadIn, newThroughput, report.Unreported)
		if err == nil {
			err = flood(w, s.RunBytes, manyThroughput, manyCPU)
		}
		f[manyShare], f[newShare] = f[manyThroughput]/f[fewThroughput], f[newThroughput]/f[fewThroughput]
		if err == nil {
			shape.BatchBytes = 0
			err = w.Renew(ctx, shape)
		}
		if err == nil {
			err = flood(w, s.RunBytes/4, smallThroughput, report.Unreported)
		}
		if err != nil {
			return err
		}
		return sub.Verify(ctx, w)
	})
}

func (s *suite) measureFlush(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
	f, flush := report.Figures{}, map[string]string{"flush.messages": "1"}
	for _, run := range []struct {
		rate      report.Measure
		producers int
		settings  map[string]string
	}{{singleRate, 1, nil}, {singleFlushRate, 1, flush}, {manyRate, s.producers, nil}, {manyFlushRate, s.producers, flush}} {
		err := sub.WithWriter(ctx, 1, run.settings, s.SingleRecords(run.producers), func(w *load.Writer) error {
			const requestsEach = 50
			acknowledged, start := 0, time.Now()
			for time.Since(start) < 500*time.Millisecond {
				result, err := w.Flood(ctx, requestsEach*int64(run.producers)*int64(s.RecordBytes))
				if err != nil {
					return err
				}
				acknowledged += len(result.Latencies)
			}
			f[run.rate] = float64(acknowledged) / time.Since(start).Seconds()
			return sub.Verify(ctx, w)
		})
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}
