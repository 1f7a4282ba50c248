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
	return s.withWriter(ctx, o.partitions, shape, func(w *load.Writer) error {
		if _, err := w.Flood(ctx, int64(o.warmUpRequests)*batchBytes); err != nil {
			return err
		}
		return verify(ctx, w, byteSize(shape.BatchBytes))
	})
}

// measureLoad runs one round of one case.
func measureLoad(ctx context.Context, o *options, s *subject, batchBytes byteSize) (figures, error) {
	f := figures{}
	oneBatch := load.Shape{RecordBytes: int(o.recordBytes), BatchBytes: int(batchBytes), Connections: o.connections}
	if o.runs(phaseProduce, phaseFetch) {
		// A saturated client has a batch ready for every partition; a paced one has just one.
		full := oneBatch
		full.RequestBytes = requestBytes
		err := s.withWriter(ctx, o.partitions, full, func(w *load.Writer) error { return measureThroughput(ctx, o, s, w, f) })
		if err != nil {
			return nil, err
		}
	}
	if !o.runs(phaseLatency) {
		return f, nil
	}
	return f, s.withWriter(ctx, o.partitions, oneBatch, func(w *load.Writer) error {
		if err := s.settle(ctx); err != nil {
			return err
		}
		result, err := w.Pace(ctx, o.requestsPerSecond, o.latencyDuration)
		if err != nil {
			return err
		}
		f.setPercentiles(ackP50, ackP99, ackP999, result.Latencies)
		return verify(ctx, w, o.fetchBytes)
	})
}

func measureThroughput(ctx context.Context, o *options, s *subject, w *load.Writer, f figures) error {
	produced, err := meter(ctx, s, func() (load.Result, error) { return w.Flood(ctx, int64(o.runBytes)) })
	if err != nil {
		return err
	}
	if o.runs(phaseProduce) {
		produced.record(f, produceThroughput, produceBrokerCPU, produceGeneratorCPU, produceMemory)
	}
	r, err := load.NewReader(ctx, w, int32(o.fetchBytes))
	if err != nil {
		return err
	}
	defer r.Close()
	// Verifying first also grows the reader's buffers and socket windows before they are timed.
	if err := r.Verify(ctx); err != nil || !o.runs(phaseFetch) {
		return err
	}
	fetched, err := meter(ctx, s, func() (load.Result, error) { return r.Replay(ctx, o.fetchPasses) })
	if err != nil {
		return err
	}
	fetched.record(f, fetchThroughput, fetchBrokerCPU, fetchGeneratorCPU, fetchMemory)
	f.setPercentiles(fetchP50, fetchP99, fetchP999, fetched.Latencies)
	return nil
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
