package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/stats"
	"millrace/test/rig"
)

// round measures one broker once, through a writer whose readers see only this round's records.
type round func(*subject, *load.Writer, figures) error

// play gives each round a new topic, or all of them one if the workload is a lasting one.
func (tr *trial) play(ctx context.Context, sub *subject, work workload, r round) (player, error) {
	if !work.lasting {
		return func() (figures, error) {
			f := figures{}
			return f, sub.withTopicSettings(work.settings, func() error {
				return sub.withWriter(ctx, work.partitions, work.Shape, func(w *load.Writer) error {
					if err := w.Cover(ctx); err != nil { // a broker may put off making a partition's files
						return err
					}
					return r(sub, w, f)
				})
			})
		}, nil
	}
	w, err := tr.lastingWriter(ctx, sub, work)
	return func() (figures, error) {
		f := figures{}
		w.Mark()
		if err := r(sub, w, f); err != nil {
			return nil, err
		}
		err := sub.settle(ctx) // or its dirty pages would be written in the next contender's time
		// A virtual machine's first use of a page costs several times more than a later one, and would fall to whoever is next.
		for _, b := range sub.Nodes {
			err = errors.Join(err, evictTopic(b.DataDir, w.Topic().Name))
		}
		return f, err
	}, err
}

func (tr *trial) lastingWriter(ctx context.Context, sub *subject, work workload) (w *load.Writer, err error) {
	err = sub.withTopicSettings(work.settings, func() error {
		topic, err := sub.createTopic(ctx, work.partitions)
		if err != nil {
			return err
		}
		if w, err = load.NewWriter(ctx, topic, work.Shape); err != nil {
			return err
		}
		tr.cleanups = append(tr.cleanups, func() error {
			if w.Close(); !sub.Nodes[0].Running() {
				return nil
			}
			return sub.removeTopic(ctx, topic)
		})
		return w.Cover(ctx)
	})
	return w, err
}

func prepareFlood(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	if kind == bare {
		return func() (figures, error) { return tr.playBare(ctx) }, nil
	}
	if tr.subject(kind) == nil {
		return tr.prepareOtherFlood(ctx, kind)
	}
	return tr.play(ctx, tr.subject(kind), tr.work, func(sub *subject, w *load.Writer, f figures) error {
		if err := tr.produce(ctx, sub, w, tr.options.compare.roundTime, f); err != nil {
			return err
		}
		return tr.replay(ctx, sub, w, f)
	})
}

// produce charges a broker that acknowledges at a majority for completing the last replica too.
func (tr *trial) produce(ctx context.Context, sub *subject, w *load.Writer, duration time.Duration, f figures) error {
	var lag time.Duration
	c, err := tr.meter(ctx, sub, "produce", duration, func() (load.Result, error) {
		result, err := w.FloodFor(ctx, duration)
		if err != nil || len(sub.Nodes) == 1 {
			return result, err
		}
		acknowledged := time.Now()
		err = sub.awaitReplicas(ctx, w.Topic(), w.Bytes())
		lag = time.Since(acknowledged)
		f[catchUp] = milliseconds(lag)
		return result, err
	})
	c.elapsed -= lag
	tr.recordProduce(f, c, int64(len(c.Latencies)))
	return err
}

func (tr *trial) recordProduce(f figures, c cost, requests int64) {
	c.record(f, produceThroughput, produceBrokerCPU, produceGeneratorCPU, unreported)
	f[produceShare] = c.generatorShare()
	c.recordState(f)
	if tr.work.BatchBytes == 0 {
		f[requestRate], f[requestCPU] = float64(requests)/c.elapsed.Seconds(), 1000*milliseconds(c.brokerCPU)/float64(requests)
	}
}

func (c cost) recordFetch(f figures) {
	c.record(f, fetchThroughput, fetchBrokerCPU, fetchGeneratorCPU, unreported)
	f[fetchShare] = c.generatorShare()
}

func (c cost) generatorShare() float64 {
	return 100 * c.generatorCPU.Seconds() / c.elapsed.Seconds() / float64(runtime.NumCPU())
}

func (c cost) recordState(f figures) {
	f[ownMemory] = mebibytes(c.peakOwnBytes)
	if c.compilerCPU > 0 {
		f[compilerShare] = 100 * float64(c.compilerCPU) / float64(c.brokerCPU)
	}
}

// replay waits until the records are on the disk, or it would time the write-back of a broker that syncs them soon.
func (tr *trial) replay(ctx context.Context, sub *subject, w *load.Writer, f figures) error {
	r, err := load.NewReader(ctx, w, int32(tr.options.fetchBytes))
	if err != nil {
		return err
	}
	defer r.Close()
	// Verifying first also grows the reader's buffers and socket windows before they are timed.
	if err := r.Verify(ctx); err != nil || tr.work.BatchBytes == 0 {
		return err // single small records make too little to time
	}
	duration := tr.options.compare.roundTime / 2
	if tr.options.compare.profileDir != "" {
		duration = tr.options.compare.roundTime
	}
	c, err := tr.meter(ctx, sub, "fetch", duration, func() (total load.Result, err error) {
		for start := time.Now(); err == nil && (total.Bytes == 0 || time.Since(start) < duration); {
			var pass load.Result
			pass, err = r.Replay(ctx, 1)
			total.Bytes += pass.Bytes
		}
		return total, err
	})
	c.recordFetch(f)
	return err
}

// The parts of a round with retention, in lengths of a plain round.
const retentionLeadIn, retentionTimed = 5, 5

func prepareRetention(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	deleted := func(w *load.Writer) (records int64, err error) {
		starts, err := w.Topic().Starts(ctx)
		for _, start := range starts {
			records += start
		}
		return records, err
	}
	return tr.play(ctx, tr.subject(kind), tr.work, func(sub *subject, w *load.Writer, f figures) error {
		// Millrace deletes only what it has synced, so the load runs for a while before it is timed.
		if err := sub.settle(ctx); err != nil {
			return err
		}
		if _, err := w.FloodFor(ctx, retentionLeadIn*tr.options.compare.roundTime); err != nil {
			return err
		}
		duration := retentionTimed * tr.options.compare.roundTime
		before, err := deleted(w)
		if err != nil {
			return err
		}
		c, err := tr.profiled(ctx, sub, "produce", duration, func() (load.Result, error) { return w.FloodFor(ctx, duration) })
		if err != nil {
			return err
		}
		tr.recordProduce(f, c, int64(len(c.Latencies)))
		after, err := deleted(w)
		if err != nil {
			return err
		}
		f[deletionRate] = float64(after-before) * float64(tr.work.RecordBytes) / 1e6 / duration.Seconds()
		r, err := load.NewReader(ctx, w, int32(tr.options.fetchBytes))
		if err != nil {
			return err
		}
		defer r.Close()
		return r.VerifyRetained(ctx)
	})
}

func prepareTail(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	if kind == nats {
		return tr.prepareOtherTail(ctx, kind)
	}
	duration := 2 * tr.options.compare.roundTime
	return tr.play(ctx, tr.subject(kind), tr.work, func(sub *subject, w *load.Writer, f figures) error {
		c, err := tr.meter(ctx, sub, "tail", duration, func() (load.Result, error) { return w.Tail(ctx, tr.rate, duration, tr.work.consumers) })
		if err != nil {
			return err
		}
		tr.recordTail(f, c, stats.PercentilesOf(c.Latencies))
		return verify(ctx, w, tr.options.fetchBytes)
	})
}

func (tr *trial) recordTail(f figures, c cost, p stats.Percentiles) {
	f[tailP50], f[tailP99], f[tailP999] = milliseconds(p.P50), milliseconds(p.P99), milliseconds(p.P999)
	f[offeredRate], f[tailCPU] = float64(tr.rate), c.brokerCPU.Seconds()/(float64(c.Bytes)/1e9)
	c.recordState(f)
}

// prepareHalfRate has Kafka set the rate for everyone, by the median of three floods.
func prepareHalfRate(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	if kind != rig.Kafka {
		return prepareTail(ctx, tr, kind)
	}
	err := tr.subject(kind).withWriter(ctx, tr.work.partitions, tr.work.Shape, func(w *load.Writer) error {
		var rates []float64
		for range 3 {
			c, err := meter(ctx, tr.subject(kind), func() (load.Result, error) { return w.FloodFor(ctx, tr.options.compare.roundTime) })
			if err != nil {
				return err
			}
			rates = append(rates, float64(len(c.Latencies))/c.elapsed.Seconds())
		}
		tr.rate = max(1, int(stats.Summarize(rates).Median/2))
		return verify(ctx, w, tr.options.fetchBytes)
	})
	if err != nil {
		return nil, err
	}
	return prepareTail(ctx, tr, kind)
}

func (tr *trial) meter(ctx context.Context, sub *subject, step string, duration time.Duration, run func() (load.Result, error)) (cost, error) {
	if err := sub.settle(ctx); err != nil {
		return cost{}, err
	}
	return tr.profiled(ctx, sub, step, duration, run)
}

// profiled times run, and profiles each node meanwhile if that was asked for. The last round's profile stays.
func (tr *trial) profiled(ctx context.Context, sub *subject, step string, duration time.Duration, run func() (load.Result, error)) (cost, error) {
	var profiles errgroup.Group
	if dir := tr.options.compare.profileDir; dir != "" && sub.kind == rig.Millrace {
		for _, b := range sub.Nodes {
			path := filepath.Join(dir, fmt.Sprintf("%s-%s-%d.pprof", tr.name, step, b.ID))
			profiles.Go(func() error { return saveProfile(ctx, b, duration, path) })
		}
	}
	c, err := meterProcesses(sub.processes(), host.Self(), run)
	return c, errors.Join(err, profiles.Wait())
}

func saveProfile(ctx context.Context, b *rig.Broker, duration time.Duration, path string) error {
	address := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", b.HTTPAddr, max(1, duration/time.Second))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	profile, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("take a profile: %s: %.200s", reply.Status, profile)
	}
	return errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, profile, 0o600))
}
