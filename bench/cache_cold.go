package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/stats"
	"millrace/test/rig"
)

const (
	historyFactor = 4
	// kafkaStartBytes holds a JVM until its real size is known.
	kafkaStartBytes = 2 << 30
	// tailSlice is how often a tailing run looks whether the replay has ended.
	tailSlice = 250 * time.Millisecond
)

func measureColdReaders(ctx context.Context, s *session) (err error) {
	o := s.options
	all, err := host.OpenCgroups()
	if err != nil {
		return needsCgroup(err)
	}
	defer func() { err = errors.Join(err, all.Close()) }()
	groups, replayers := map[*subject]host.Cgroup{}, map[*subject]replayer{}
	defer func() {
		for _, r := range replayers {
			r.Close()
		}
	}()
	confine := func(sub *subject, node *rig.Options) (err error) {
		if groups[sub], err = all.New(); err != nil {
			return needsCgroup(err)
		}
		limit := int64(o.cache.bytes)
		if node.Wrapper = groups[sub].Wrapper(); node.Kind == rig.Kafka {
			// Heap that is not yet touched would serve as page cache.
			limit, node.JVMFlags = limit+kafkaStartBytes, append(slices.Clone(node.JVMFlags), "-XX:+AlwaysPreTouch")
		}
		return groups[sub].Limit(limit)
	}
	prime := func(sub *subject) error {
		if err := warmCompiler(ctx, o, sub); err != nil {
			return err
		}
		own, err := sub.processes().Highest(host.Process.AnonymousBytes)
		if err == nil {
			err = groups[sub].Limit(int64(o.cache.bytes) + own)
		}
		if err != nil {
			return err
		}
		r, err := startReplayer(ctx, o, sub)
		if err == nil {
			replayers[sub] = r
		}
		return err
	}
	return s.withSubjects(o.contenders(phaseCold), prime, func(subjects runningSubjects) error {
		title := fmt.Sprintf("A replay of %v through %v of page cache", historyFactor*o.cache.bytes, o.cache.bytes)
		return s.comparePhase(phaseCold, title, subjects, func(sub *subject) (figures, error) { return measureReplay(ctx, o, sub, replayers[sub]) })
	}, confine)
}

func needsCgroup(err error) error {
	return fmt.Errorf("make a memory cgroup: %w; leave cold out of -phases, or run: systemd-run --user --scope -p Delegate=yes scripts/bench.sh cache", err)
}

func measureReplay(ctx context.Context, o *options, s *subject, r replayer) (figures, error) {
	f := figures{}
	replay := func(ctx context.Context) (err error) {
		f[replayThroughput], err = r.replay(ctx)
		return err
	}
	return f, s.withWriter(ctx, 1, load.Shape{RecordBytes: int(o.recordBytes), Connections: 1}, func(w *load.Writer) error {
		if err := errors.Join(w.Cover(ctx), s.settle(ctx)); err != nil {
			return err
		}
		alone, err := tailDuring(ctx, o, w, func(ctx context.Context) error { return sleep(ctx, o.latencyDuration) })
		if err != nil {
			return err
		}
		crowded, err := tailDuring(ctx, o, w, replay)
		if err != nil {
			return err
		}
		f[loneTailP99], f[crowdedTailP99], f[replayPenalty] = alone, crowded, crowded/alone
		return verify(ctx, w, o.fetchBytes)
	})
}

// tailDuring returns a tailing consumer's p99, in milliseconds, for as long as other runs.
func tailDuring(ctx context.Context, o *options, w *load.Writer, other func(context.Context) error) (float64, error) {
	var over atomic.Bool
	var latencies []time.Duration
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer over.Store(true)
		return other(ctx)
	})
	group.Go(func() error {
		for latencies == nil || !over.Load() {
			more, err := w.Tail(ctx, o.requestsPerSecond, tailSlice, 1)
			if err != nil {
				return err
			}
			latencies = append(latencies, more.Latencies...)
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return milliseconds(stats.PercentilesOf(latencies).P99), nil
}
