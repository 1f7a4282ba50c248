package harness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
)

const (
	// Timeout bounds a wait for the nodes to do something.
	Timeout = 2 * time.Minute
	// TopicPrefix begins the name of every topic that a subject makes.
	TopicPrefix = "bench-"
)

// Subject is a broker or a cluster under measurement. Its topics have a replica on every node.
type Subject struct {
	*rig.Cluster
	Kind rig.Kind
	Dir  string
	TLS  *tls.Config // of its clients

	fetchBytes Size
	topics     int // made so far
}

// Adjustment changes how a subject's nodes are run. It may change their settings in place.
type Adjustment func(*Subject, *rig.Options) error

// Prepare sets up a subject with empty data directories. It runs no broker.
func (s *Session) Prepare(kind rig.Kind, nodes int, adjust ...Adjustment) (*Subject, error) {
	dir, err := os.MkdirTemp(s.Dir, string(kind)+"-")
	if err != nil {
		return nil, err
	}
	sub := &Subject{Kind: kind, Dir: dir, fetchBytes: s.Options.FetchBytes}
	node := rig.Options{Kind: kind, Dir: dir, Settings: map[string]string{}, JVMFlags: kafkaJVMFlags}
	if kind == rig.Kafka && nodes > 1 {
		node.Settings["min.insync.replicas"] = "2" // a majority, as Millrace needs
	}
	maps.Copy(node.Settings, s.Options.Settings[kind])
	if name, value, variant := strings.Cut(string(kind), "="); variant {
		node.Kind, node.Settings = rig.Millrace, maps.Clone(s.Options.Settings[rig.Millrace])
		node.Settings[name] = value
	}
	if kind == report.Baseline {
		node.Kind, node.Binary, node.Settings = rig.Millrace, s.Options.Baseline, maps.Clone(s.Options.Settings[rig.Millrace])
	}
	for _, change := range adjust {
		if err := change(sub, &node); err != nil {
			return nil, err
		}
	}
	if nodes > 1 {
		sub.Cluster, err = rig.PrepareCluster(rig.ClusterOptions{Options: node, Nodes: nodes})
		return sub, err
	}
	broker, err := rig.Prepare(node)
	sub.Cluster = rig.ClusterOf(broker)
	return sub, err
}

// Processes lists the process of every node.
func (s *Subject) Processes() (all host.Processes) {
	for _, b := range s.Nodes {
		all = append(all, host.Process(b.PID()))
	}
	return all
}

// Discard kills the nodes and removes their data. A clean stop would only flush what is about to go.
func (s *Subject) Discard() error {
	s.Close()
	return os.RemoveAll(s.Dir)
}

// Explain adds the end of each node's output to an error. It returns nil for nil.
func (s *Subject) Explain(err error) error {
	if err == nil {
		return nil
	}
	for _, b := range s.Nodes {
		err = fmt.Errorf("%w\nThe last output of node %d:\n%s", err, b.ID, b.LastOutput())
	}
	return fmt.Errorf("%s: %w", s.Kind, err)
}

// CreateTopic makes a topic with a new name.
func (s *Subject) CreateTopic(ctx context.Context, partitions int, settings map[string]string) (*load.Topic, error) {
	s.topics++
	topic := &load.Topic{
		Addr: s.Nodes[0].Addr, Name: fmt.Sprint(TopicPrefix, s.topics),
		Partitions: partitions, Replicas: len(s.Nodes), Settings: settings, TLS: s.TLS,
	}
	return topic, topic.Create(ctx)
}

// RemoveTopic deletes a topic, and waits until nothing of it can slow the next run: no file, no dirty page and no work in the nodes.
func (s *Subject) RemoveTopic(ctx context.Context, topic *load.Topic) error {
	if err := topic.Delete(ctx); err != nil {
		return err
	}
	err := s.awaitNodes(ctx, "closed and removed the files of "+topic.Name, func(b *rig.Broker) (bool, error) {
		use, err := DiskUseOf(b.DataDir, topic.Name)
		if err != nil || use.Segments > 0 {
			return false, err
		}
		held, err := host.Process(b.PID()).HoldsDeleted(b.DataDir)
		return !held, err
	})
	if err != nil {
		return err
	}
	return s.Quiesce(ctx)
}

// WithTopic creates a topic for run, and then removes it.
func (s *Subject) WithTopic(ctx context.Context, partitions int, settings map[string]string, run func(*load.Topic) error) error {
	topic, err := s.CreateTopic(ctx, partitions, settings)
	if err != nil {
		return err
	}
	if err := run(topic); err != nil {
		return err
	}
	return s.RemoveTopic(ctx, topic)
}

// WithWriter is WithTopic with a writer to the topic.
func (s *Subject) WithWriter(
	ctx context.Context, partitions int, settings map[string]string, shape load.Shape, run func(*load.Writer) error,
) error {
	return s.WithTopic(ctx, partitions, settings, func(topic *load.Topic) error {
		w, err := load.NewWriter(ctx, topic, shape)
		if err != nil {
			return err
		}
		defer w.Close()
		return run(w)
	})
}

// Verify reads back and checks what a writer has written, in fetches of -fetch-size.
func (s *Subject) Verify(ctx context.Context, w *load.Writer) error {
	return Verify(ctx, w, s.fetchBytes)
}

// Verify reads back and checks what a writer has written.
func Verify(ctx context.Context, w *load.Writer, fetchBytes Size) error {
	r, err := load.NewReader(ctx, w, int32(fetchBytes))
	if err != nil {
		return err
	}
	defer r.Close()
	return r.Verify(ctx)
}

// CreateIdleTopic makes a topic with a record in each partition, since a broker may put off opening an empty one.
func (s *Subject) CreateIdleTopic(ctx context.Context, partitions int) (*load.Topic, error) {
	topic, err := s.CreateTopic(ctx, partitions, nil)
	if err != nil {
		return nil, err
	}
	// With no limit on its size, one request covers all of a leader's partitions.
	w, err := load.NewWriter(ctx, topic, load.Shape{RecordBytes: 100, RequestBytes: math.MaxInt, Connections: 1})
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if _, err := w.Flood(ctx, 1); err != nil {
		return nil, err
	}
	return topic, errors.Join(s.awaitReplicas(ctx, w), s.Verify(ctx, w), s.Quiesce(ctx))
}

// awaitReplicas waits until every node stores all that the writer has written, and retention has not deleted.
func (s *Subject) awaitReplicas(ctx context.Context, w *load.Writer) error {
	return s.awaitNodes(ctx, "stored all of "+w.Topic().Name, func(b *rig.Broker) (bool, error) {
		use, err := DiskUseOf(b.DataDir, w.Topic().Name)
		return use.SegmentBytes+w.BytesOf(use.DeletedRecords) >= w.Bytes(), err
	})
}

func (s *Subject) awaitNodes(ctx context.Context, what string, done func(*rig.Broker) (bool, error)) error {
	waiting := s.Nodes
	return rig.Poll(ctx, Timeout, 10*time.Millisecond, func() error {
		for ; len(waiting) > 0; waiting = waiting[1:] {
			if ok, err := done(waiting[0]); err != nil || !ok {
				return errors.Join(fmt.Errorf("node %d has not %s", waiting[0].ID, what), err)
			}
		}
		return nil
	})
}

// SaveProfile stores one of a Millrace node's profiles, named as below /debug/pprof/. The node needs http.pprof.enable.
func SaveProfile(ctx context.Context, b *rig.Broker, profile, path string) error {
	data, err := b.Get(ctx, "/debug/pprof/"+profile)
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
}
