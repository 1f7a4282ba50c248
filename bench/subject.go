package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/test/rig"
)

const (
	// A broker is at rest once it uses under a tenth of a core for restWindow. One that never does
	// is measured all the same after restPatience: its background work is then part of its cost.
	restWindow   = 100 * time.Millisecond
	restPatience = time.Second

	nodePatience = 2 * time.Minute

	topicPrefix = "bench-"
)

// subject is a broker or a cluster under measurement. Its topics have a replica on every node.
type subject struct {
	*rig.Cluster
	kind   rig.Kind
	dir    string
	topics int // made so far

	topicSettings map[string]string // of those made from now on
	tls           *tls.Config       // of its clients
}

// adjustment changes how a subject's nodes are run.
type adjustment func(*subject, *rig.Options) error

// prepareSubject sets up empty data directories below parent. It runs no broker. A kind of the form
// NAME=VALUE is a variant: Millrace with that one setting changed.
func prepareSubject(o *options, kind rig.Kind, parent string, adjust ...adjustment) (*subject, error) {
	dir, err := os.MkdirTemp(parent, string(kind)+"-")
	if err != nil {
		return nil, err
	}
	s := &subject{kind: kind, dir: dir}
	node := rig.Options{Kind: kind, Dir: dir, Settings: o.settings[kind], JVMFlags: kafkaJVMFlags}
	if name, value, variant := strings.Cut(string(kind), "="); variant {
		node.Kind, node.Settings = rig.Millrace, maps.Clone(o.settings[rig.Millrace])
		node.Settings[name] = value
	}
	for _, change := range adjust {
		if err := change(s, &node); err != nil {
			return nil, err
		}
	}
	if o.nodes > 1 {
		if node.Kind == rig.Kafka && node.Settings["min.insync.replicas"] == "" {
			node.Settings = maps.Clone(node.Settings)
			node.Settings["min.insync.replicas"] = "2" // a majority, as Millrace needs
		}
		s.Cluster, err = rig.PrepareCluster(rig.ClusterOptions{Options: node, Nodes: o.nodes})
		return s, err
	}
	broker, err := rig.Prepare(node)
	s.Cluster = &rig.Cluster{Nodes: []*rig.Broker{broker}}
	return s, err
}

func (s *subject) processes() (all host.Processes) {
	for _, b := range s.Nodes {
		all = append(all, host.Process(b.PID()))
	}
	return all
}

// discard kills the brokers, since a clean stop would only flush data that is about to go.
func (s *subject) discard() error {
	s.Close()
	return os.RemoveAll(s.dir)
}

// explain adds the end of each broker's output to a failure.
func (s *subject) explain(err error) error {
	if err == nil {
		return nil
	}
	const shown = 15
	for _, b := range s.Nodes {
		lines := strings.Split(strings.TrimSpace(b.Output()), "\n")
		err = fmt.Errorf("%w\nThe last output of node %d:\n%s", err, b.ID, strings.Join(lines[max(0, len(lines)-shown):], "\n"))
	}
	return fmt.Errorf("%s: %w", s.kind, err)
}

func (s *subject) createTopic(ctx context.Context, partitions int) (*load.Topic, error) {
	s.topics++
	topic := &load.Topic{Addr: s.Nodes[0].Addr, Name: fmt.Sprint(topicPrefix, s.topics), Partitions: partitions, Replicas: len(s.Nodes)}
	topic.Settings, topic.TLS = s.topicSettings, s.tls
	return topic, topic.Create(ctx)
}

// withTopic lends run a new topic, and afterwards leaves nothing of it to slow the next run: no
// file, no dirty page and no work in the brokers.
func (s *subject) withTopic(ctx context.Context, partitions int, run func(*load.Topic) error) error {
	topic, err := s.createTopic(ctx, partitions)
	if err != nil {
		return err
	}
	if err := run(topic); err != nil {
		return err
	}
	return s.removeTopic(ctx, topic)
}

func (s *subject) removeTopic(ctx context.Context, topic *load.Topic) error {
	if err := topic.Delete(ctx); err != nil {
		return err
	}
	err := s.awaitNodes(ctx, "close and remove the files of "+topic.Name, func(b *rig.Broker) (bool, error) {
		use, err := diskUseOf(b.DataDir, topic.Name)
		if err != nil || use.segments > 0 {
			return false, err
		}
		held, err := host.Process(b.PID()).HoldsDeleted(b.DataDir)
		return !held, err
	})
	if err != nil {
		return err
	}
	return s.settle(ctx)
}

// withWriter lends run a writer to a topic from withTopic.
func (s *subject) withWriter(ctx context.Context, partitions int, shape load.Shape, run func(*load.Writer) error) error {
	return s.withTopic(ctx, partitions, func(topic *load.Topic) error {
		w, err := load.NewWriter(ctx, topic, shape)
		if err != nil {
			return err
		}
		defer w.Close()
		return run(w)
	})
}

// awaitNodes waits until every node has done what is named.
func (s *subject) awaitNodes(ctx context.Context, what string, done func(*rig.Broker) (bool, error)) error {
	for start, waiting := time.Now(), s.Nodes; len(waiting) > 0; {
		ok, err := done(waiting[0])
		switch {
		case err != nil:
			return err
		case ok:
			waiting = waiting[1:]
		case time.Since(start) > nodePatience:
			return fmt.Errorf("node %d did not %s within %v", waiting[0].ID, what, nodePatience)
		default:
			if err := sleep(ctx, 10*time.Millisecond); err != nil {
				return err
			}
		}
	}
	return nil
}

// settle writes out all dirty pages and lets the broker come to rest.
func (s *subject) settle(ctx context.Context) error { return settle(ctx, s.dir, s.processes()) }

func settle(ctx context.Context, dir string, brokers host.Processes) error {
	if err := host.Flush(dir); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < restPatience; {
		spent, err := cpuDuring(brokers, func() error { return sleep(ctx, restWindow) })
		if err != nil || spent < restWindow*time.Duration(len(brokers))/10 {
			return err
		}
	}
	return nil
}

func cpuDuring(p host.Processes, work func() error) (time.Duration, error) {
	before, err := p.CPUTime()
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := p.CPUTime()
	return after - before, err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
