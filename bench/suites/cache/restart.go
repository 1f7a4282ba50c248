package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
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
	*harness.Subject
	suite     *suite
	writers   []*load.Writer // one for each topic
	fillErr   error
	restarted bool
}

func (s *suite) runFullNodes(ctx context.Context) error {
	nodes := map[*harness.Subject]*fullNode{}
	kinds := slices.DeleteFunc(s.kinds(phaseRestart, phaseUnsynced), func(k rig.Kind) bool { return k == rig.Kafka && !s.Runs(phaseRestart) })
	limit := func(_ *harness.Subject, node *rig.Options) error {
		node.Wrapper = []string{"sh", "-c", `ulimit -n "$0" && exec "$@"`, fmt.Sprint(descriptorLimit)}
		return nil
	}
	fill := func(sub *harness.Subject) error {
		nodes[sub] = &fullNode{Subject: sub, suite: s}
		nodes[sub].fillErr = nodes[sub].fill(ctx)
		if sub.Kind == rig.Kafka {
			return nil // it drops out at its turn, and Millrace is still measured
		}
		return nodes[sub].fillErr
	}
	restart := func(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
		return nodes[sub].measureRestarts(ctx)
	}
	unsynced := func(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
		return nodes[sub].measureUnsynced(ctx)
	}
	return s.session.WithSubjects(kinds, 1, fill, func(subjects harness.Subjects) error {
		if err := s.compare(ctx, phaseRestart, fmt.Sprintf("Restart with %d partitions", s.nodePartitions), subjects, restart); err != nil {
			return err
		}
		if kafka := subjects[rig.Kafka]; kafka != nil {
			kafka.Close()
			delete(subjects, rig.Kafka)
		}
		return s.compare(ctx, phaseUnsynced, fmt.Sprintf("Load on %d partitions", s.nodePartitions), subjects, unsynced)
	}, limit)
}

func (n *fullNode) fill(ctx context.Context) error {
	for left := n.suite.nodePartitions; left > 0; left -= topicPartitions {
		topic, err := n.CreateTopic(ctx, min(left, topicPartitions), nil)
		if err != nil {
			return err
		}
		w, err := load.NewWriter(ctx, topic, load.Shape{})
		if err != nil {
			return err
		}
		n.writers = append(n.writers, w)
	}
	return n.cover(ctx, 0)
}

// cover gives each partition a batch from a new producer.
func (n *fullNode) cover(ctx context.Context, batchBytes harness.Size) error {
	shape := n.suite.Shape(batchBytes)
	shape.Connections = 1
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

func (n *fullNode) measureRestarts(ctx context.Context) (report.Figures, error) {
	f, b := report.Figures{}, n.Nodes[0]
	if n.Kind == rig.Kafka && n.restarted || n.fillErr != nil {
		return f, n.fillErr
	}
	n.restarted = true
	restart := func(stop func() error, elapsed, cpu report.Measure) error {
		if err := errors.Join(n.cover(ctx, 0), stop()); err != nil {
			return err
		}
		start := time.Now()
		if err := b.Launch(); err != nil {
			return err
		}
		err := n.each(func(w *load.Writer) error { return w.Topic().AwaitServing(ctx) })
		f[elapsed] = harness.Milliseconds(time.Since(start))
		spent, cpuErr := n.Processes().CPUTime()
		f[cpu] = harness.Milliseconds(spent)
		return errors.Join(err, cpuErr)
	}
	err := restart(b.Stop, cleanStart, cleanStartCPU)
	if err == nil {
		err = restart(func() error { b.Kill(); return nil }, crashStart, crashStartCPU)
	}
	if err != nil {
		return nil, err
	}
	return f, n.verifyAll(ctx)
}

func (n *fullNode) verifyAll(ctx context.Context) error {
	return errors.Join(n.each(func(w *load.Writer) error { return n.Verify(ctx, w) }), n.Quiesce(ctx))
}

func (n *fullNode) measureUnsynced(ctx context.Context) (report.Figures, error) {
	if err := n.cover(ctx, n.suite.BatchBytes[0]); err != nil {
		return nil, err
	}
	done := make(chan error, 1)
	go func() {
		done <- n.each(func(w *load.Writer) error {
			_, err := w.Pace(ctx, w.Rotation(), n.suite.loadTime)
			return err
		})
	}()
	// The last records may be the ones that wait longest, so this goes on until they are synced.
	var oldest float64
	for loading := true; ; {
		select {
		case err := <-done:
			loading = false
			if err != nil {
				return nil, err
			}
		case <-time.After(scrapeInterval):
		}
		age, err := n.Nodes[0].Metric(ctx, "millrace_unsynced_age_seconds")
		if err != nil {
			return nil, err
		}
		oldest = max(oldest, age)
		if !loading && (age == 0 || age > harness.Timeout.Seconds()) {
			return report.Figures{unsyncedAge: oldest}, n.verifyAll(ctx)
		}
	}
}
