package main

import (
	"context"
	"fmt"
	"time"

	"millrace/bench/load"
	"millrace/bench/stats"
)

const (
	smallShare = 4
	// leadInBytes is what a partition must have got for Millrace to have made its index files. Kafka makes them with the topic.
	leadInBytes   = 512 << 10
	flushDuration = 500 * time.Millisecond
)

// withTopicSettings applies to the topics that run makes.
func (s *subject) withTopicSettings(settings map[string]string, run func() error) error {
	s.topicSettings = settings
	defer func() { s.topicSettings = nil }()
	return run()
}

// rollBytes makes segments roll by size. Kafka measures segment.ms by the records' timestamps, which
// the generator never changes.
func rollBytes(o *options) byteSize {
	return max(1<<20, o.batchBytes[0]*byteSize(o.requestsPerSecond)/byteSize(o.partitions))
}

func measureRolls(ctx context.Context, o *options, s *subject) (figures, error) {
	f := figures{}
	shape := load.Shape{RecordBytes: int(o.recordBytes), BatchBytes: int(o.batchBytes[0]), Connections: o.connections}
	pace := func(m measure) error {
		return s.withWriter(ctx, o.partitions, shape, func(w *load.Writer) error {
			if err := w.Cover(ctx); err != nil { // a first segment is no roll
				return err
			}
			paced, err := meter(ctx, s, func() (load.Result, error) { return w.Pace(ctx, o.requestsPerSecond, o.latencyDuration) })
			if err != nil {
				return err
			}
			f[m] = milliseconds(stats.PercentilesOf(paced.Latencies).P999)
			return verify(ctx, w, o.fetchBytes)
		})
	}
	if err := pace(steadyP999); err != nil {
		return nil, err
	}
	err := s.withTopicSettings(map[string]string{"segment.bytes": fmt.Sprint(int64(rollBytes(o)))}, func() error { return pace(rollingP999) })
	f[rollPenalty] = f[rollingP999] / f[steadyP999]
	return f, err
}

func measureSpread(ctx context.Context, o *options, s *subject, batchBytes byteSize) (figures, error) {
	f := figures{}
	shape := load.Shape{RecordBytes: int(o.recordBytes), BatchBytes: int(batchBytes), RequestBytes: requestBytes, Connections: o.connections}
	flood := func(w *load.Writer, bytes byteSize, throughput, brokerCPU measure) error {
		if err := w.Cover(ctx); err != nil {
			return err
		}
		c, err := meter(ctx, s, func() (load.Result, error) { return w.Flood(ctx, int64(bytes)) })
		c.record(f, throughput, brokerCPU, unreported, unreported)
		return err
	}
	leadIn := leadInBytes * byteSize(o.cache.manyPartitions)
	err := s.withWriter(ctx, o.partitions, shape, func(w *load.Writer) error {
		if err := flood(w, leadIn, unreported, unreported); err != nil {
			return err
		}
		if err := flood(w, o.runBytes, fewThroughput, fewCPU); err != nil {
			return err
		}
		return verify(ctx, w, o.fetchBytes)
	})
	if err != nil {
		return nil, err
	}
	return f, s.withWriter(ctx, o.cache.manyPartitions, shape, func(w *load.Writer) error {
		err := flood(w, leadIn, newThroughput, unreported)
		if err == nil {
			err = flood(w, o.runBytes, manyThroughput, manyCPU)
		}
		f[manyShare], f[newShare] = f[manyThroughput]/f[fewThroughput], f[newThroughput]/f[fewThroughput]
		if shape.BatchBytes = 0; err == nil {
			err = w.Renew(ctx, shape)
		}
		if err == nil {
			err = flood(w, o.runBytes/smallShare, smallThroughput, unreported)
		}
		if err != nil {
			return err
		}
		return verify(ctx, w, o.fetchBytes)
	})
}

// unreported is no row.
const unreported measure = ""

func measureFlush(ctx context.Context, o *options, s *subject) (figures, error) {
	f, flush := figures{}, map[string]string{"flush.messages": "1"}
	for _, run := range []struct {
		rate      measure
		producers int
		settings  map[string]string
	}{{loneRate, 1, nil}, {loneFlushRate, 1, flush}, {crowdRate, o.cache.producers, nil}, {crowdFlushRate, o.cache.producers, flush}} {
		err := s.withTopicSettings(run.settings, func() error {
			return s.withWriter(ctx, 1, load.Shape{RecordBytes: int(o.recordBytes), Connections: run.producers}, func(w *load.Writer) error {
				const requestsEach = 50
				acknowledged, start := 0, time.Now()
				for time.Since(start) < flushDuration {
					result, err := w.Flood(ctx, requestsEach*int64(run.producers)*int64(o.recordBytes))
					if err != nil {
						return err
					}
					acknowledged += len(result.Latencies)
				}
				f[run.rate] = float64(acknowledged) / time.Since(start).Seconds()
				return verify(ctx, w, o.fetchBytes)
			})
		})
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}
