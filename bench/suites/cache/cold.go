package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

const (
	// historyFactor is how many times larger than the page cache the replayed topic is.
	historyFactor = 4
	// kafkaStartBytes is the room for a JVM until its real size is known.
	kafkaStartBytes = 2 << 30
	// tailSlice is how often a tailing run looks whether the replay has ended.
	tailSlice = 250 * time.Millisecond
)

// runCold caps the page cache of each broker with a cgroup, and has a consumer replay more than fits.
func (s *suite) runCold(ctx context.Context) (err error) {
	all, err := host.OpenCgroups()
	if err != nil {
		return needsCgroup(err)
	}
	defer func() { err = errors.Join(err, all.Close()) }()
	groups, replayers := map[*harness.Subject]host.Cgroup{}, map[*harness.Subject]replayer{}
	defer func() {
		for _, r := range replayers {
			r.Close()
		}
	}()
	confine := func(sub *harness.Subject, node *rig.Options) (err error) {
		if groups[sub], err = all.New(); err != nil {
			return needsCgroup(err)
		}
		delete(node.Settings, "log.sync.unreplicated") // this phase gives a headline, so it has the default
		limit := int64(s.cacheBytes)
		node.Wrapper = groups[sub].Wrapper()
		if node.Kind == rig.Kafka {
			// Heap that is not yet touched would serve as page cache.
			limit, node.JVMFlags = limit+kafkaStartBytes, append(slices.Clone(node.JVMFlags), "-XX:+AlwaysPreTouch")
		}
		return groups[sub].Limit(limit)
	}
	prime := func(sub *harness.Subject) error {
		if err := s.WarmUp(ctx, sub); err != nil {
			return err
		}
		own, err := sub.Processes().Highest(host.Process.AnonymousBytes)
		if err == nil {
			err = groups[sub].Limit(int64(s.cacheBytes) + own)
		}
		if err != nil {
			return err
		}
		r, err := s.startReplayer(ctx, sub)
		if err == nil {
			replayers[sub] = r
		}
		return err
	}
	return s.session.WithSubjects(s.kinds(phaseCold), 1, prime, func(subjects harness.Subjects) error {
		title := fmt.Sprintf("A replay of %v through %v of page cache", historyFactor*s.cacheBytes, s.cacheBytes)
		return s.compare(ctx, phaseCold, title, subjects, func(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
			return s.measureReplay(ctx, sub, replayers[sub])
		})
	}, confine)
}

func needsCgroup(err error) error {
	return fmt.Errorf("make a memory cgroup: %w; leave cold out of -phases, "+
		"or run: systemd-run --user --scope -p Delegate=yes scripts/bench.sh cache", err)
}

func (s *suite) measureReplay(ctx context.Context, sub *harness.Subject, r replayer) (report.Figures, error) {
	f := report.Figures{}
	replay := func(ctx context.Context) (err error) {
		f[replayThroughput], err = r.replay(ctx)
		return err
	}
	return f, sub.WithWriter(ctx, 1, nil, s.SingleRecords(1), func(w *load.Writer) error {
		if err := errors.Join(w.Cover(ctx), sub.Quiesce(ctx)); err != nil {
			return err
		}
		alone, err := s.tailDuring(ctx, w, func(ctx context.Context) error { return rig.Sleep(ctx, s.latencyTime/3) })
		if err != nil {
			return err
		}
		beside, err := s.tailDuring(ctx, w, replay)
		if err != nil {
			return err
		}
		f[loneTailP99], f[replayTailP99], f[replayPenalty] = alone, beside, beside/alone
		return sub.Verify(ctx, w)
	})
}

// tailDuring returns a tailing consumer's p99, in milliseconds, for as long as other runs.
func (s *suite) tailDuring(ctx context.Context, w *load.Writer, other func(context.Context) error) (float64, error) {
	var over atomic.Bool
	var latencies []time.Duration
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer over.Store(true)
		return other(ctx)
	})
	group.Go(func() error {
		for latencies == nil || !over.Load() {
			more, err := w.Tail(ctx, s.rate, tailSlice, 1)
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
	return harness.Milliseconds(stats.PercentilesOf(latencies).P99), nil
}
