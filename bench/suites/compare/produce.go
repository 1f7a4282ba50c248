package compare

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

// measurement is the body of a round. The writer's readers see only this round's records.
type measurement func(*harness.Subject, *load.Writer, report.Figures) error

// rounds gives each round a new topic, or all of them the same one if the workload says so.
func (r *caseRun) rounds(ctx context.Context, sub *harness.Subject, work workload, measure measurement) (roundFunc, error) {
	if !work.reused {
		return func() (report.Figures, error) {
			f := report.Figures{}
			return f, sub.WithWriter(ctx, work.partitions, work.settings, work.Shape, func(w *load.Writer) error {
				if err := w.Cover(ctx); err != nil { // a broker may put off making a partition's files
					return err
				}
				return measure(sub, w, f)
			})
		}, nil
	}
	topic, err := sub.CreateTopic(ctx, work.partitions, work.settings)
	if err != nil {
		return nil, err
	}
	w, err := load.NewWriter(ctx, topic, work.Shape)
	if err != nil {
		return nil, err
	}
	r.cleanups = append(r.cleanups, func() error {
		w.Close()
		if !sub.Nodes[0].Running() {
			return nil
		}
		return sub.RemoveTopic(ctx, topic)
	})
	return func() (report.Figures, error) {
		f := report.Figures{}
		w.Mark()
		if err := measure(sub, w, f); err != nil {
			return nil, err
		}
		err := sub.Quiesce(ctx) // or its dirty pages would be written during the next broker's turn
		// A virtual machine's first use of a page costs several times more than a later one, so the pages are freed for reuse.
		for _, b := range sub.Nodes {
			err = errors.Join(err, harness.EvictTopic(b.DataDir, topic.Name))
		}
		return f, err
	}, w.Cover(ctx)
}

func prepareFlood(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	if r.subject(kind) == nil {
		return r.preparePeerFlood(ctx, kind)
	}
	return r.rounds(ctx, r.subject(kind), r.work, func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		if err := r.produce(ctx, sub, w, r.options.roundTime, f); err != nil {
			return err
		}
		return r.replay(ctx, sub, w, f)
	})
}

func (r *caseRun) produce(ctx context.Context, sub *harness.Subject, w *load.Writer, duration time.Duration, f report.Figures) error {
	c, err := r.meter(ctx, sub, "produce", duration, func() (load.Result, error) { return w.FloodFor(ctx, duration) })
	r.recordProduce(f, c, int64(len(c.Latencies)))
	return err
}

func (r *caseRun) recordProduce(f report.Figures, c harness.Cost, requests int64) {
	c.Record(f, harness.ProduceThroughput, harness.ProduceBrokerCPU, harness.ProduceGeneratorCPU)
	f[produceShare] = generatorShare(c)
	recordMemoryAndJIT(f, c)
	if r.work.BatchBytes == 0 {
		f[requestRate], f[requestCPU] = float64(requests)/c.Elapsed.Seconds(), 1000*harness.Milliseconds(c.BrokerCPU)/float64(requests)
	}
}

func recordFetch(f report.Figures, c harness.Cost) {
	c.Record(f, fetchThroughput, fetchBrokerCPU, fetchGeneratorCPU)
	f[fetchShare] = generatorShare(c)
}

func generatorShare(c harness.Cost) float64 {
	return 100 * c.GeneratorCPU.Seconds() / c.Elapsed.Seconds() / float64(runtime.NumCPU())
}

func recordMemoryAndJIT(f report.Figures, c harness.Cost) {
	f[ownMemory] = harness.Mebibytes(c.PeakOwnBytes)
	if c.CompilerCPU > 0 {
		f[compilerShare] = 100 * float64(c.CompilerCPU) / float64(c.BrokerCPU)
	}
}

// replay checks the round's records, and then times fetches of them. The meter first flushes them, so no write-back is timed.
func (r *caseRun) replay(ctx context.Context, sub *harness.Subject, w *load.Writer, f report.Figures) error {
	reader, err := load.NewReader(ctx, w, int32(r.options.FetchBytes))
	if err != nil {
		return err
	}
	defer reader.Close()
	// Verifying first also grows the reader's buffers and socket windows before they are timed.
	if err := reader.Verify(ctx); err != nil || r.work.BatchBytes == 0 {
		return err // single small records make too little to time
	}
	duration := r.options.roundTime / 2
	if r.options.profileDir != "" {
		duration = r.options.roundTime
	}
	c, err := r.meter(ctx, sub, "fetch", duration, func() (total load.Result, err error) {
		for start := time.Now(); err == nil && (total.Bytes == 0 || time.Since(start) < duration); {
			var pass load.Result
			pass, err = reader.Replay(ctx, 1)
			total.Bytes += pass.Bytes
		}
		return total, err
	})
	recordFetch(f, c)
	return err
}

// The parts of a round with retention, in lengths of a plain round.
const retentionLeadIn, retentionTimed = 5, 5

func prepareRetention(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	deleted := func(w *load.Writer) (records int64, err error) {
		starts, err := w.Topic().Starts(ctx)
		for _, start := range starts {
			records += start
		}
		return records, err
	}
	return r.rounds(ctx, r.subject(kind), r.work, func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		// Millrace deletes only what it has synced, so the load runs for a while before it is timed.
		if err := sub.Quiesce(ctx); err != nil {
			return err
		}
		if _, err := w.FloodFor(ctx, retentionLeadIn*r.options.roundTime); err != nil {
			return err
		}
		duration := retentionTimed * r.options.roundTime
		before, err := deleted(w)
		if err != nil {
			return err
		}
		c, err := r.profiled(ctx, sub, "produce", duration, func() (load.Result, error) { return w.FloodFor(ctx, duration) })
		if err != nil {
			return err
		}
		r.recordProduce(f, c, int64(len(c.Latencies)))
		after, err := deleted(w)
		if err != nil {
			return err
		}
		f[deletionRate] = float64(after-before) * float64(r.work.RecordBytes) / 1e6 / duration.Seconds()
		return r.verifyRetained(ctx, w)
	})
}

func prepareTail(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	if kind == report.NATS {
		return r.preparePeerTail(ctx, kind)
	}
	duration := 2 * r.options.roundTime
	return r.rounds(ctx, r.subject(kind), r.work, func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		c, err := r.meter(ctx, sub, "tail", duration, func() (load.Result, error) { return w.Tail(ctx, r.rate, duration, r.work.consumers) })
		if err != nil {
			return err
		}
		r.recordTail(f, c, stats.PercentilesOf(c.Latencies))
		return sub.Verify(ctx, w)
	})
}

func (r *caseRun) recordTail(f report.Figures, c harness.Cost, p stats.Percentiles) {
	harness.RecordPercentiles(f, tailP50, tailP99, tailP999, p)
	f[offeredRate], f[tailCPU] = float64(r.rate), c.BrokerCPU.Seconds()/(float64(c.Bytes)/1e9)
	recordMemoryAndJIT(f, c)
}

func (r *caseRun) meter(
	ctx context.Context, sub *harness.Subject, step string, duration time.Duration, run func() (load.Result, error),
) (harness.Cost, error) {
	if err := sub.Quiesce(ctx); err != nil {
		return harness.Cost{}, err
	}
	return r.profiled(ctx, sub, step, duration, run)
}

// profiled times run, and profiles each node meanwhile if that was asked for. The last round's profile stays.
func (r *caseRun) profiled(
	ctx context.Context, sub *harness.Subject, step string, duration time.Duration, run func() (load.Result, error),
) (harness.Cost, error) {
	var profiles errgroup.Group
	if dir := r.options.profileDir; dir != "" && (sub.Kind == rig.Millrace || sub.Kind == unsynced) {
		for _, b := range sub.Nodes {
			path := filepath.Join(dir, fmt.Sprintf("%s-%s-%s-%d.pprof", r.name, step, sub.Kind, b.ID))
			profile := fmt.Sprintf("profile?seconds=%d", max(1, duration/time.Second))
			profiles.Go(func() error { return harness.SaveProfile(ctx, b, profile, path) })
		}
	}
	c, err := harness.Meter(sub.Processes(), host.Self(), run)
	return c, errors.Join(err, profiles.Wait())
}
