package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

const (
	growthFactor = 10
	growthBytes  = 64 << 20

	crowdPartitions = 10_000
	crowdNodes      = 3
	// crowdCalm lets the groups that a restart woke fall quiet again.
	crowdCalm = 3 * time.Second
	// leaderPoll is long, since each look costs the cluster a reply about every partition.
	leaderPoll = 100 * time.Millisecond
)

// freshSubject prepares a broker that only this case uses.
func (tr *trial) freshSubject(kind rig.Kind, nodes int, adjust ...adjustment) (*subject, error) {
	o := *tr.options
	o.nodes = nodes
	return prepareSubject(&o, kind, tr.dir, adjust...)
}

func prepareStartup(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	return func() (figures, error) {
		fresh, err := tr.freshSubject(kind, 1)
		if err != nil {
			return nil, err
		}
		f, err := measureStartup(ctx, tr.options, fresh)
		return f, errors.Join(fresh.explain(err), fresh.discard())
	}, nil
}

// prepareGrowth sets the case's workload against one with a tenth of the data, and a tenth of
// whatever else the case has raised.
func prepareGrowth(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	tenth := tr.work.with(func(w *workload) {
		w.partitions = max(basePartitions, w.partitions/growthFactor)
		w.Connections = max(baseWork.Connections, w.Connections/growthFactor)
	})
	sized := func(work workload, bytes int) (player, error) {
		return tr.play(ctx, tr.subject(kind), work, func(sub *subject, w *load.Writer, f figures) error {
			c, err := meter(ctx, sub, func() (load.Result, error) {
				result, err := w.Flood(ctx, int64(bytes))
				if err != nil {
					return result, err
				}
				return result, verify(ctx, w, tr.options.fetchBytes)
			})
			f[baseCost] = milliseconds(c.brokerCPU) * float64(bytes) / float64(c.Bytes) // a flood sends whole requests
			return err
		})
	}
	bytes := tr.options.scaled(growthBytes)
	small, err := sized(tenth, bytes)
	if err != nil {
		return nil, err
	}
	large, err := sized(tr.work, growthFactor*bytes)
	return func() (figures, error) {
		f, err := small()
		if err != nil {
			return nil, err
		}
		grown, err := large()
		f[grownCost], f[costGrowth] = grown[baseCost], grown[baseCost]/f[baseCost]
		return f, err
	}, err
}

// prepareCrowd makes one cluster. Each round watches it idle, kills the node that leads the most, and brings that back.
func prepareCrowd(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	// The other cases look at retention every second, which is no rest.
	sub, err := tr.freshSubject(kind, crowdNodes, func(_ *subject, node *rig.Options) error {
		node.Settings = maps.Clone(node.Settings)
		delete(node.Settings, "log.retention.check.interval.ms")
		return nil
	})
	if err != nil {
		return nil, err
	}
	tr.cleanups = append(tr.cleanups, sub.discard)
	if err := sub.Run(); err != nil {
		return nil, err
	}
	o := *tr.options
	o.idlePartitions, o.idleDuration = o.scaled(crowdPartitions), 3*o.compare.roundTime
	topic, err := makeIdlePartitions(ctx, &o, sub)
	return func() (figures, error) {
		f, err := measureCrowd(ctx, &o, sub, topic)
		return f, sub.explain(err)
	}, sub.explain(err)
}

func measureCrowd(ctx context.Context, o *options, sub *subject, topic *load.Topic) (figures, error) {
	if err := sub.Run(); err != nil { // the last round's victim
		return nil, err
	}
	// A node that has come back takes its leaders back too, which is no idling.
	var led map[int][]int32
	steady := time.Now()
	err := poll(ctx, "every replica to be in sync under a steady leader, and each node to lead its share", func() error {
		now, short, err := topic.Leaders(ctx, sub.Nodes[0].Addr)
		for _, b := range sub.Nodes {
			if err != nil || short > 0 || len(now[b.ID]) != len(led[b.ID]) || len(now[b.ID]) < o.idlePartitions/len(sub.Nodes) {
				steady = time.Now()
			}
		}
		if led = now; err == nil && time.Since(steady) < crowdCalm {
			err = errors.Join(fmt.Errorf("%d partitions lack a replica, or leaders are moving", short), sleep(ctx, crowdCalm/6))
		}
		return err
	})
	if err = errors.Join(err, sub.settle(ctx)); err != nil {
		return nil, err
	}
	f, err := measureIdle(ctx, o, sub)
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
	err = poll(ctx, "every leader to move", func() error { return servedWithout(ctx, sub, topic, victim) })
	f[leadersMoved], f[leaderMoveTime] = float64(len(led[victim.ID])), milliseconds(time.Since(killed))
	return f, err
}

// servedWithout fails unless a survivor names a living leader for every partition, and each of those answers for it.
func servedWithout(ctx context.Context, sub *subject, topic *load.Topic, victim *rig.Broker) error {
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

func poll(ctx context.Context, what string, check func() error) error {
	for start := time.Now(); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Since(start) > nodePatience {
			return fmt.Errorf("waited %v for %s: %w", nodePatience, what, err)
		}
		if err := sleep(ctx, leaderPoll); err != nil {
			return err
		}
	}
}
