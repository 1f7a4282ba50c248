package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
	restPatience = 3 * time.Second

	deletionPatience = 2 * time.Minute
)

// subject is a broker under measurement.
type subject struct {
	kind   rig.Kind
	dir    string
	broker *rig.Broker
	topics int // made so far
}

// prepareSubject sets up an empty data directory below parent. It runs no broker.
func prepareSubject(o *options, kind rig.Kind, parent string) (*subject, error) {
	dir, err := os.MkdirTemp(parent, string(kind)+"-")
	if err != nil {
		return nil, err
	}
	broker, err := rig.Prepare(rig.Options{Kind: kind, Dir: dir, Settings: o.settings[kind], JVMFlags: kafkaJVMFlags})
	if err != nil {
		return nil, err
	}
	return &subject{kind: kind, dir: dir, broker: broker}, nil
}

func (s *subject) process() host.Process { return host.Process(s.broker.PID()) }

// discard kills the broker, since a clean stop would only flush data that is about to go.
func (s *subject) discard() error {
	s.broker.Kill()
	return os.RemoveAll(s.dir)
}

// explain adds the end of the broker's output to a failure.
func (s *subject) explain(err error) error {
	if err == nil {
		return nil
	}
	const shown = 15
	lines := strings.Split(strings.TrimSpace(s.broker.Output()), "\n")
	return fmt.Errorf("%s: %w\nIts last output:\n%s", s.kind, err, strings.Join(lines[max(0, len(lines)-shown):], "\n"))
}

func (s *subject) nextTopic(partitions int) load.Topic {
	s.topics++
	return load.Topic{Addr: s.broker.Addr, Name: fmt.Sprintf("bench-%d", s.topics), Partitions: partitions}
}

// withWriter lends run a writer to a new topic, and afterwards leaves nothing of that topic to
// slow the next run: no file, no dirty page and no work in the broker.
func (s *subject) withWriter(ctx context.Context, partitions int, shape load.Shape, run func(*load.Writer) error) error {
	before, err := s.segmentFiles()
	if err != nil {
		return err
	}
	topic := s.nextTopic(partitions)
	if err := topic.Create(ctx); err != nil {
		return err
	}
	w, err := load.NewWriter(ctx, topic, shape)
	if err != nil {
		return err
	}
	defer w.Close()
	if err := run(w); err != nil {
		return err
	}
	if err := topic.Delete(ctx); err != nil {
		return err
	}
	if err := s.awaitDeletion(ctx, before); err != nil {
		return fmt.Errorf("after deleting %s: %w", topic.Name, err)
	}
	return s.settle(ctx)
}

// awaitDeletion waits until no more than keep segment files exist, open ones included.
func (s *subject) awaitDeletion(ctx context.Context, keep int) error {
	for start := time.Now(); time.Since(start) < deletionPatience; {
		files, err := s.segmentFiles()
		if err != nil {
			return err
		}
		held, err := s.process().HoldsDeleted(s.broker.DataDir)
		if err != nil || files <= keep && !held {
			return err
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return fmt.Errorf("its files are still on disk or open after %v", deletionPatience)
}

func (s *subject) segmentFiles() (count int, err error) {
	err = filepath.WalkDir(s.broker.DataDir, func(path string, _ fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the broker removed it during the walk
		}
		if filepath.Ext(path) == ".log" {
			count++
		}
		return err
	})
	return count, err
}

// settle writes out all dirty pages and lets the broker come to rest.
func (s *subject) settle(ctx context.Context) error {
	if err := host.Flush(s.dir); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < restPatience; {
		spent, err := cpuDuring(s.process(), func() error { return sleep(ctx, restWindow) })
		if err != nil || spent < restWindow/10 {
			return err
		}
	}
	return nil
}

func cpuDuring(p host.Process, work func() error) (time.Duration, error) {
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
