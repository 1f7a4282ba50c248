package compare

import (
	"context"
	"errors"
	"fmt"
	"time"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
)

const (
	growthFactor = 10
	growthBytes  = 64 << 20

	// steadyFor is how long no leader must move before the cluster counts as idle.
	steadyFor = 3 * time.Second
	// leaderPoll is long, since each poll costs the cluster a reply about every partition.
	leaderPoll = 100 * time.Millisecond
)

func prepareStartup(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	return func() (report.Figures, error) {
		fresh, err := r.Prepare(kind, 1)
		if err != nil {
			return nil, err
		}
		f, err := measureStartup(ctx, fresh)
		return f, errors.Join(fresh.Explain(err), fresh.Discard())
	}, nil
}

// measureStartup launches a prepared broker on its empty data directory.
func measureStartup(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
	if err := host.Flush(sub.Dir); err != nil {
		return nil, err
	}
	start := time.Now()
	if err := sub.Launch(); err != nil {
		return nil, err
	}
	topic, err := sub.CreateTopic(ctx, basePartitions, nil)
	if err != nil {
		return nil, err
	}
	w, err := load.NewWriter(ctx, topic, load.Shape{RecordBytes: baseWork.RecordBytes, Connections: 1})
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if _, err := w.Flood(ctx, 1); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	idle, err := sub.MeasureIdle(ctx, 500*time.Millisecond)
	return report.Figures{firstRecord: harness.Milliseconds(elapsed), idleMemory: idle[harness.IdleNodeMemory]},
		errors.Join(err, sub.Verify(ctx, w))
}

// prepareGrowth sets the case's workload against one with a tenth of the data, and a tenth of
// whatever else the case has raised.
func prepareGrowth(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	tenth := r.work.with(func(w *workload) {
		w.partitions = max(basePartitions, w.partitions/growthFactor)
		w.Connections = max(baseWork.Connections, w.Connections/growthFactor)
	})
	sized := func(work workload, bytes int) (roundFunc, error) {
		return r.rounds(ctx, r.subject(kind), work, func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
			c, err := sub.Meter(ctx, func() (load.Result, error) {
				result, err := w.Flood(ctx, int64(bytes))
				if err != nil {
					return result, err
				}
				return result, sub.Verify(ctx, w)
			})
			f[baseCost] = harness.Milliseconds(c.BrokerCPU) * float64(bytes) / float64(c.Bytes) // a flood sends whole requests
			return err
		})
	}
	bytes := r.options.scaled(growthBytes)
	small, err := sized(tenth, bytes)
	if err != nil {
		return nil, err
	}
	large, err := sized(r.work, growthFactor*bytes)
	return func() (report.Figures, error) {
		f, err := small()
		if err != nil {
			return nil, err
		}
		grown, err := large()
		f[grownCost], f[costGrowth] = grown[baseCost], grown[baseCost]/f[baseCost]
		return f, err
	}, err
}

// prepareManyPartitions makes one cluster. Each round watches it idle, kills the node that leads the most, and brings that back.
func prepareManyPartitions(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	// The other cases check retention every second, which an idle node would not.
	sub, err := r.Prepare(kind, 3, func(_ *harness.Subject, node *rig.Options) error {
		delete(node.Settings, "log.retention.check.interval.ms")
		return nil
	})
	if err != nil {
		return nil, err
	}
	r.cleanups = append(r.cleanups, sub.Discard)
	if err := sub.Run(); err != nil {
		return nil, err
	}
	topic, err := sub.CreateIdleTopic(ctx, r.options.scaled(10_000))
	return func() (report.Figures, error) {
		f, err := measureManyPartitions(ctx, sub, topic, 3*r.options.roundTime)
		return f, sub.Explain(err)
	}, sub.Explain(err)
}

func measureManyPartitions(ctx context.Context, sub *harness.Subject, topic *load.Topic, idle time.Duration) (report.Figures, error) {
	if err := sub.Run(); err != nil { // the last round's victim
		return nil, err
	}
	// Wait until every replica is in sync, and the node that came back leads its share again.
	var led map[int][]int32
	steady := time.Now()
	err := rig.Poll(ctx, harness.Timeout, leaderPoll, func() error {
		now, short, err := topic.Leaders(ctx, sub.Nodes[0].Addr)
		for _, b := range sub.Nodes {
			if err != nil || short > 0 || len(now[b.ID]) != len(led[b.ID]) || len(now[b.ID]) < topic.Partitions/len(sub.Nodes) {
				steady = time.Now()
			}
		}
		led = now
		if err == nil && time.Since(steady) < steadyFor {
			err = errors.Join(fmt.Errorf("%d partitions lack a replica, or leaders are moving", short), rig.Sleep(ctx, steadyFor/6))
		}
		return err
	})
	if err = errors.Join(err, sub.Quiesce(ctx)); err != nil {
		return nil, err
	}
	f, err := sub.MeasureIdle(ctx, idle)
	if err != nil {
		return nil, err
	}
	victim := sub.Nodes[0]
	for _, b := range sub.Nodes {
		if len(led[b.ID]) > len(led[victim.ID]) {
			victim = b
		}
	}
	killed := time.Now()
	victim.Kill()
	err = rig.Poll(ctx, harness.Timeout, leaderPoll, func() error { return servedWithout(ctx, sub, topic, victim) })
	f[leadersMoved], f[harness.LeaderMoveTime] = float64(len(led[victim.ID])), harness.Milliseconds(time.Since(killed))
	return f, err
}

// servedWithout fails unless a survivor names a living leader for every partition, and each of those answers for it.
func servedWithout(ctx context.Context, sub *harness.Subject, topic *load.Topic, victim *rig.Broker) error {
	led, _, err := topic.Leaders(ctx, sub.Node(victim.ID%len(sub.Nodes)+1).Addr)
	if orphans := len(led[victim.ID]) + len(led[-1]); err != nil || orphans > 0 {
		return errors.Join(err, fmt.Errorf("%d partitions have no living leader", orphans))
	}
	for id, partitions := range led {
		if err := topic.Serves(ctx, sub.Node(id).Addr, partitions); err != nil {
			return err
		}
	}
	return nil
}
