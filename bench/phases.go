package main

import (
	"context"
	"time"

	"millrace/bench/host"
	"millrace/bench/load"
)

// requestBytes is the Java producer's default max.request.size.
const requestBytes = 1 << 20

// measureStartup launches a prepared broker on its empty data directory.
func measureStartup(ctx context.Context, o *options, s *subject) (figures, error) {
	if err := host.Flush(s.dir); err != nil {
		return nil, err
	}
	start := time.Now()
	if err := s.Launch(); err != nil {
		return nil, err
	}
	topic, err := s.createTopic(ctx, o.partitions)
	if err != nil {
		return nil, err
	}
	oneRecord := load.Shape{RecordBytes: int(o.recordBytes), Connections: 1}
	w, err := load.NewWriter(ctx, topic, oneRecord)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if _, err := w.Flood(ctx, 1); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)

	if err := sleep(ctx, o.idleDuration); err != nil {
		return nil, err
	}
	resident, err := s.processes().Highest(host.Process.ResidentBytes)
	if err != nil {
		return nil, err
	}
	return figures{firstRecord: milliseconds(elapsed), idleMemory: mebibytes(resident)}, verify(ctx, w, o.fetchBytes)
}

// warmCompiler sends many small requests. The JVM optimises a method after some 15,000 calls, and
// a whole round of large requests makes a tenth of that.
func warmCompiler(ctx context.Context, o *options, s *subject) error {
	const recordBytes, batchBytes = 1 << 10, 4 << 10
	shape := load.Shape{RecordBytes: recordBytes, BatchBytes: batchBytes + recordBytes/2, Connections: o.connections}
	_, err := warmUntilCompiled(s.processes(), o.warmTime*time.Duration(len(s.Nodes)), func() error {
		return s.withWriter(ctx, o.partitions, shape, func(w *load.Writer) error {
			if _, err := w.Flood(ctx, int64(o.warmUpRequests)*batchBytes); err != nil {
				return err
			}
			return verify(ctx, w, byteSize(shape.BatchBytes))
		})
	})
	return err
}

func verify(ctx context.Context, w *load.Writer, fetchBytes byteSize) error {
	r, err := load.NewReader(ctx, w, int32(fetchBytes))
	if err != nil {
		return err
	}
	defer r.Close()
	return r.Verify(ctx)
}

// cost is a run's result and what it took.
type cost struct {
	load.Result
	elapsed, brokerCPU, generatorCPU, compilerCPU time.Duration
	peakResidentBytes, peakOwnBytes               int64
}

// meter lets the machine settle, and then times run.
func meter(ctx context.Context, s *subject, run func() (load.Result, error)) (cost, error) {
	if err := s.settle(ctx); err != nil {
		return cost{}, err
	}
	return meterProcesses(s.processes(), host.Self(), run)
}

func meterProcesses(brokers host.Processes, generator host.Process, run func() (load.Result, error)) (c cost, err error) {
	for _, p := range brokers {
		if err := p.ResetPeak(); err != nil {
			return c, err
		}
	}
	compiled := brokers.CompilerTime()
	c.brokerCPU, err = cpuDuring(brokers, func() (err error) {
		c.generatorCPU, err = cpuDuring(host.Processes{generator}, func() (err error) {
			start := time.Now()
			c.Result, err = run()
			c.elapsed = time.Since(start)
			return err
		})
		return err
	})
	if err != nil {
		return c, err
	}
	c.compilerCPU = max(0, brokers.CompilerTime()-compiled)
	if c.peakResidentBytes, err = brokers.Highest(host.Process.PeakResidentBytes); err != nil {
		return c, err
	}
	c.peakOwnBytes, err = brokers.Highest(host.Process.PeakOwnBytes)
	return c, err
}

func (c cost) record(f figures, throughput, brokerCPU, generatorCPU, memory measure) {
	gigabytes := float64(c.Bytes) / 1e9
	f[throughput] = gigabytes * 1000 / c.elapsed.Seconds()
	f[brokerCPU] = c.brokerCPU.Seconds() / gigabytes
	f[generatorCPU] = c.generatorCPU.Seconds() / gigabytes
	f[memory] = mebibytes(c.peakResidentBytes)
}
