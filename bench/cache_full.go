package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/load"
	"millrace/test/rig"
)

const (
	descriptorLimit = 20000
	// topicPartitions stays below the most that Kafka creates in one request.
	topicPartitions = 2000
	scrapeInterval  = 50 * time.Millisecond
)

// fullNode is a subject with all of its partitions, which stay from round to round.
type fullNode struct {
	*subject
	writers   []*load.Writer // one for each topic
	unfilled  error
	restarted bool
}

func measureFullNodes(ctx context.Context, s *session) error {
	o, nodes := s.options, map[*subject]*fullNode{}
	kinds := slices.DeleteFunc(o.contenders(phaseRestart, phaseUnsynced), func(kind rig.Kind) bool { return kind == rig.Kafka && !o.runs(phaseRestart) })
	limit := func(_ *subject, node *rig.Options) error {
		node.Wrapper = []string{"sh", "-c", `ulimit -n "$0" && exec "$@"`, fmt.Sprint(descriptorLimit)}
		return nil
	}
	fill := func(sub *subject) error {
		nodes[sub] = &fullNode{subject: sub}
		nodes[sub].unfilled = nodes[sub].fill(ctx, o)
		if sub.kind == rig.Kafka {
			return nil // it drops out at its turn, and Millrace is still measured
		}
		return nodes[sub].unfilled
	}
	return s.withSubjects(kinds, fill, func(subjects runningSubjects) error {
		title := fmt.Sprintf("Restart with %d partitions", o.cache.allPartitions)
		err := s.comparePhase(phaseRestart, title, subjects, func(sub *subject) (figures, error) { return nodes[sub].measureRestarts(ctx, o) })
		if err != nil {
			return err
		}
		if kafka := subjects[rig.Kafka]; kafka != nil {
			kafka.Close()
			delete(subjects, rig.Kafka)
		}
		title = fmt.Sprintf("Load on %d partitions", o.cache.allPartitions)
		return s.comparePhase(phaseUnsynced, title, subjects, func(sub *subject) (figures, error) { return nodes[sub].measureUnsynced(ctx, o) })
	}, limit)
}

func (n *fullNode) fill(ctx context.Context, o *options) error {
	for left := o.cache.allPartitions; left > 0; left -= topicPartitions {
		topic, err := n.createTopic(ctx, min(left, topicPartitions))
		if err != nil {
			return err
		}
		w, err := load.NewWriter(ctx, topic, load.Shape{})
		if err != nil {
			return err
		}
		n.writers = append(n.writers, w)
	}
	return n.cover(ctx, o, 0)
}

// cover gives each partition a batch from a new producer.
func (n *fullNode) cover(ctx context.Context, o *options, batchBytes byteSize) error {
	shape := load.Shape{RecordBytes: int(o.recordBytes), BatchBytes: int(batchBytes), RequestBytes: requestBytes, Connections: 1}
	return n.each(func(w *load.Writer) error {
		if err := w.Renew(ctx, shape); err != nil {
			return err
		}
		return w.Cover(ctx)
	})
}

func (n *fullNode) each(do func(*load.Writer) error) error {
	var group errgroup.Group
	for _, w := range n.writers {
		group.Go(func() error { return do(w) })
	}
	return group.Wait()
}

func (n *fullNode) measureRestarts(ctx context.Context, o *options) (figures, error) {
	f, b := figures{}, n.Nodes[0]
	if n.kind == rig.Kafka && n.restarted || n.unfilled != nil {
		return f, n.unfilled
	}
	n.restarted = true
	restart := func(stop func() error, elapsed, cpu measure) error {
		if err := errors.Join(n.cover(ctx, o, 0), stop()); err != nil {
			return err
		}
		start := time.Now()
		if err := b.Launch(); err != nil {
			return err
		}
		err := n.each(func(w *load.Writer) error { return w.Topic().AwaitServing(ctx) })
		f[elapsed] = milliseconds(time.Since(start))
		spent, cpuErr := n.processes().CPUTime()
		f[cpu] = milliseconds(spent)
		return errors.Join(err, cpuErr)
	}
	err := restart(b.Stop, cleanStart, cleanStartCPU)
	if err == nil {
		err = restart(func() error { b.Kill(); return nil }, crashStart, crashStartCPU)
	}
	if err != nil {
		return nil, err
	}
	return f, n.verify(ctx, o)
}

func (n *fullNode) verify(ctx context.Context, o *options) error {
	return errors.Join(n.each(func(w *load.Writer) error { return verify(ctx, w, o.fetchBytes) }), n.settle(ctx))
}

func (n *fullNode) measureUnsynced(ctx context.Context, o *options) (figures, error) {
	if err := n.cover(ctx, o, o.batchBytes[0]); err != nil {
		return nil, err
	}
	done := make(chan error, 1)
	go func() {
		done <- n.each(func(w *load.Writer) error {
			_, err := w.Pace(ctx, w.Rotation(), o.cache.loadDuration)
			return err
		})
	}()
	// The last records may be the ones that wait longest, so this goes on until they are synced.
	var oldest float64
	for loading := true; ; {
		select {
		case err := <-done:
			if loading = false; err != nil {
				return nil, err
			}
		case <-time.After(scrapeInterval):
		}
		age, err := n.Nodes[0].Metric(ctx, "millrace_unsynced_age_seconds")
		if oldest = max(oldest, age); err != nil {
			return nil, err
		}
		if !loading && (age == 0 || age > nodePatience.Seconds()) {
			return figures{unsyncedAge: oldest}, n.verify(ctx, o)
		}
	}
}
