package main

import (
	"context"
	"errors"
	"math"
	"time"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/test/rig"
)

// steadyMargin is how long the steady producer runs before a fault, and after recovering from it.
const steadyMargin = time.Second

// measureReplication runs one round of one case.
func measureReplication(ctx context.Context, o *options, s *subject, batchBytes byteSize) (figures, error) {
	f := figures{}
	shape := load.Shape{RecordBytes: int(o.recordBytes), BatchBytes: int(batchBytes), RequestBytes: requestBytes, Connections: o.connections}
	return f, s.withWriter(ctx, o.partitions, shape, func(w *load.Writer) error {
		// A broker that acknowledges at a majority may leave a replica behind, and is charged for
		// completing it.
		var lag time.Duration
		produced, err := meter(ctx, s, func() (load.Result, error) {
			result, err := w.Flood(ctx, int64(o.runBytes))
			if err != nil {
				return result, err
			}
			acknowledged := time.Now()
			err = s.awaitReplicas(ctx, w.Topic(), result.Bytes)
			lag = time.Since(acknowledged)
			return result, err
		})
		if err != nil {
			return err
		}
		if o.runs(phaseProduce) {
			produced.elapsed -= lag
			produced.record(f, produceThroughput, produceBrokerCPU, produceGeneratorCPU, produceMemory)
			f[catchUp] = milliseconds(lag)
		}
		if err := verify(ctx, w, o.fetchBytes); err != nil || !o.runs(phaseDisk) {
			return err
		}
		return measureDisk(ctx, s, w, f)
	})
}

func (s *subject) awaitReplicas(ctx context.Context, topic *load.Topic, bytes int64) error {
	return s.awaitNodes(ctx, "store all of "+topic.Name, func(b *rig.Broker) (bool, error) {
		use, err := diskUseOf(b.DataDir, topic.Name)
		return use.segmentBytes >= bytes, err
	})
}

func measureDisk(ctx context.Context, s *subject, w *load.Writer, f figures) error {
	if err := s.settle(ctx); err != nil { // some blocks are allocated only at write-back
		return err
	}
	for _, m := range []measure{busyDiskRatio, diskRatio} {
		if m == diskRatio && s.Nodes[0].HTTPAddr != "" { // Kafka reserves nothing
			time.Sleep(reservationLife)
		}
		for _, b := range s.Nodes {
			use, err := diskUseOf(b.DataDir, w.Topic().Name)
			if err != nil {
				return err
			}
			f[m] = max(f[m], float64(use.allocatedBytes)/float64(w.PayloadBytes()))
		}
	}
	return nil
}

// reservationLife outlasts the blocks that Millrace reserves ahead of a busy partition.
const reservationLife = 5 * time.Second

// measureFailover takes a leader away once in each way, and brings it back.
func measureFailover(ctx context.Context, o *options, s *subject) (figures, error) {
	f := figures{}
	for _, fault := range []struct {
		phase phase
		gap   measure
		end   func(*rig.Broker) error
	}{
		{phaseKill, killGap, func(b *rig.Broker) error { b.Kill(); return nil }},
		{phaseTerm, termGap, (*rig.Broker).Stop},
	} {
		if !o.runs(fault.phase) {
			continue
		}
		err := s.withTopic(ctx, o.partitions, func(topic *load.Topic) error {
			steady := load.Steady{Topic: topic, Seeds: s.Seeds(), RecordBytes: int(o.recordBytes), Margin: steadyMargin}
			gaps, err := steady.Across(ctx, func() error { return fault.end(s.Node(topic.Leader(0))) })
			if err != nil {
				return err
			}
			f[fault.gap], f[quietGap] = milliseconds(gaps.Around), max(f[quietGap], milliseconds(gaps.Before))
			return s.Run()
		})
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}

// makeIdlePartitions gives each a record, since a broker may put off opening an empty one.
func makeIdlePartitions(ctx context.Context, o *options, s *subject) (*load.Topic, error) {
	topic, err := s.createTopic(ctx, o.idlePartitions)
	if err != nil {
		return nil, err
	}
	// With no limit on its size, one request covers all of a leader's partitions.
	w, err := load.NewWriter(ctx, topic, load.Shape{RecordBytes: 100, RequestBytes: math.MaxInt, Connections: 1})
	if err != nil {
		return nil, err
	}
	defer w.Close()
	result, err := w.Flood(ctx, 1)
	if err != nil {
		return nil, err
	}
	return topic, errors.Join(s.awaitReplicas(ctx, topic, result.Bytes), verify(ctx, w, o.fetchBytes), s.settle(ctx))
}

func measureIdle(ctx context.Context, o *options, s *subject) (figures, error) {
	before := map[host.Process]time.Duration{}
	start := time.Now()
	for _, p := range s.processes() {
		var err error
		if before[p], err = p.CPUTime(); err != nil {
			return nil, err
		}
	}
	if err := sleep(ctx, o.idleDuration); err != nil {
		return nil, err
	}
	spent, cpuErr := s.processes().Highest(func(p host.Process) (int64, error) {
		after, err := p.CPUTime()
		return int64(after - before[p]), err
	})
	percent := 100 * float64(spent) / float64(time.Since(start))
	resident, err := s.processes().Highest(host.Process.ResidentBytes)
	return figures{idleNodeCPU: percent, idleNodeMemory: mebibytes(resident)}, errors.Join(cpuErr, err)
}
