package harness

import (
	"context"
	"errors"
	"time"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

// Cost is a run's result and what it took.
type Cost struct {
	load.Result
	Elapsed, BrokerCPU, GeneratorCPU, CompilerCPU time.Duration
	DiskReadBytes                                 int64 // by the brokers
	PeakResidentBytes, PeakOwnBytes               int64
}

// Add makes c the cost of one more run too.
func (c *Cost) Add(other Cost) {
	c.Bytes += other.Bytes
	c.DiskReadBytes += other.DiskReadBytes
	c.Elapsed += other.Elapsed
	c.BrokerCPU += other.BrokerCPU
	c.GeneratorCPU += other.GeneratorCPU
	c.CompilerCPU += other.CompilerCPU
	c.PeakResidentBytes, c.PeakOwnBytes = max(c.PeakResidentBytes, other.PeakResidentBytes), max(c.PeakOwnBytes, other.PeakOwnBytes)
}

// Meter times run, and reads what the brokers and the load generator spend on it.
func Meter(brokers host.Processes, generator host.Process, run func() (load.Result, error)) (c Cost, err error) {
	for _, p := range brokers {
		if err := p.ResetPeak(); err != nil {
			return c, err
		}
	}
	readBefore, err := brokers.DiskReadBytes()
	if err != nil {
		return c, err
	}
	compiled := brokers.CompilerTime()
	c.BrokerCPU, err = brokers.CPUDuring(func() (err error) {
		c.GeneratorCPU, err = host.Processes{generator}.CPUDuring(func() (err error) {
			start := time.Now()
			c.Result, err = run()
			c.Elapsed = time.Since(start)
			return err
		})
		return err
	})
	if err != nil {
		return c, err
	}
	c.CompilerCPU = max(0, brokers.CompilerTime()-compiled)
	readAfter, err := brokers.DiskReadBytes()
	if err != nil {
		return c, err
	}
	c.DiskReadBytes = readAfter - readBefore
	if c.PeakResidentBytes, err = brokers.Highest(host.Process.PeakResidentBytes); err != nil {
		return c, err
	}
	c.PeakOwnBytes, err = brokers.Highest(host.Process.PeakOwnBytes)
	return c, err
}

// Meter quiesces the subject, and then meters run.
func (s *Subject) Meter(ctx context.Context, run func() (load.Result, error)) (Cost, error) {
	if err := s.Quiesce(ctx); err != nil {
		return Cost{}, err
	}
	return Meter(s.Processes(), host.Self(), run)
}

// UntilReplicated extends a produce run until every replica is complete, and sets lag to the time that this adds. A broker
// that acknowledges at a majority is thus charged the CPU for its last replica too.
func (s *Subject) UntilReplicated(
	ctx context.Context, w *load.Writer, lag *time.Duration, produce func() (load.Result, error),
) func() (load.Result, error) {
	return func() (load.Result, error) {
		result, err := produce()
		if err != nil || len(s.Nodes) == 1 {
			return result, err
		}
		acknowledged := time.Now()
		err = s.awaitReplicas(ctx, w)
		*lag = time.Since(acknowledged)
		return result, err
	}
}

// Record sets a throughput in MB/s, and the CPU of the brokers and of the generator in seconds per GB.
func (c Cost) Record(f report.Figures, throughput, brokerCPU, generatorCPU report.Measure) {
	gigabytes := float64(c.Bytes) / 1e9
	f[throughput] = gigabytes * 1000 / c.Elapsed.Seconds()
	f[brokerCPU] = c.BrokerCPU.Seconds() / gigabytes
	f[generatorCPU] = c.GeneratorCPU.Seconds() / gigabytes
}

// RecordPercentiles sets three percentiles, in milliseconds.
func RecordPercentiles(f report.Figures, p50, p99, p999 report.Measure, p stats.Percentiles) {
	f[p50], f[p99], f[p999] = Milliseconds(p.P50), Milliseconds(p.P99), Milliseconds(p.P999)
}

// Milliseconds converts a duration for a figure.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Mebibytes converts a size for a figure.
func Mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

// MeasureIdle leaves the nodes alone for a while, and gives IdleNodeCPU and IdleNodeMemory.
func (s *Subject) MeasureIdle(ctx context.Context, window time.Duration) (report.Figures, error) {
	before := map[host.Process]time.Duration{}
	start := time.Now()
	for _, p := range s.Processes() {
		var err error
		if before[p], err = p.CPUTime(); err != nil {
			return nil, err
		}
	}
	if err := rig.Sleep(ctx, window); err != nil {
		return nil, err
	}
	spent, cpuErr := s.Processes().Highest(func(p host.Process) (int64, error) {
		after, err := p.CPUTime()
		return int64(after - before[p]), err
	})
	percent := 100 * float64(spent) / float64(time.Since(start))
	resident, err := s.Processes().Highest(host.Process.ResidentBytes)
	return report.Figures{IdleNodeCPU: percent, IdleNodeMemory: Mebibytes(resident)}, errors.Join(cpuErr, err)
}

// Quiesce is the function of that name, for the subject's nodes.
func (s *Subject) Quiesce(ctx context.Context) error { return Quiesce(ctx, s.Dir, s.Processes()) }

// Quiesce writes out the dirty pages of dir's file system, and waits until the brokers use under a tenth of a core each.
// After a second it goes on regardless: their background work is then part of their cost.
func Quiesce(ctx context.Context, dir string, brokers host.Processes) error {
	const window = 100 * time.Millisecond
	if err := host.Flush(dir); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < time.Second; {
		spent, err := brokers.CPUDuring(func() error { return rig.Sleep(ctx, window) })
		if err != nil || spent < window*time.Duration(len(brokers))/10 {
			return err
		}
	}
	return nil
}
