package wide

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/test/rig"
)

// options are the flags that both suites have.
type options struct {
	*harness.Options
	timeout    time.Duration
	profileDir string // or empty
}

const nodes = 3

func newOptions(common *harness.Options, flags *flag.FlagSet) *options {
	o := &options{Options: common, timeout: 2 * time.Minute}
	o.Brokers, o.Rounds, o.WarmUpRounds = []rig.Kind{rig.Millrace}, 1, 0
	harness.SubsetFlag(flags, &o.Phases, "cases")
	harness.DurationFlag(flags, &o.timeout, time.Hour, "timeout", "for which the cluster's recovery is awaited")
	flags.Func("profile", "`directory` for each node's output and profiles; profiling spoils the figures", func(dir string) error {
		o.profileDir, o.Settings[rig.Millrace]["http.pprof.enable"] = dir, "true"
		return os.MkdirAll(dir, 0o755)
	})
	return o
}

// cluster is three new nodes, and the partitions that they are to hold.
type cluster struct {
	*harness.Subject
	session *harness.Session
	options *options
	spread  load.Spread
}

// withCluster starts a cluster for run, in which the partitions have yet to be created.
func (o *options) withCluster(s *harness.Session, topics, partitions int, run func(*cluster) error) (err error) {
	sub, err := s.Prepare(rig.Millrace, nodes)
	if err != nil {
		return err
	}
	c := &cluster{sub, s, o, load.Spread{Prefix: "wide-", Topics: topics, Partitions: partitions, Addrs: map[int32]string{}}}
	defer func() { err = errors.Join(err, c.saveOutput(), sub.Discard()) }()
	for _, b := range sub.Nodes {
		c.spread.Addrs[int32(b.ID)] = b.Addr
	}
	if err := sub.Run(); err != nil {
		return err
	}
	return sub.Explain(run(c))
}

func (c *cluster) running() (ids []int32) {
	for _, b := range c.Nodes {
		if b.Running() {
			ids = append(ids, int32(b.ID))
		}
	}
	return ids
}

// checkLeaders fails unless each running node names a running leader, and inSync replicas, for every partition.
func (c *cluster) checkLeaders(ctx context.Context, inSync int) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second) // so that a node in a storm does not outlast -timeout
	defer cancel()
	live := c.running()
	for _, node := range live {
		if _, err := c.spread.Leaders(ctx, node, live, inSync); err != nil {
			return err
		}
	}
	return nil
}

// pollInterval grows with the Metadata reply that each poll costs a node.
func pollInterval(partitions int) time.Duration {
	return 100*time.Millisecond + time.Duration(partitions)*10*time.Microsecond
}

var errNotRecovered = errors.New("the cluster did not recover")

// await repeats check until it passes, and returns the time since began.
func (c *cluster) await(ctx context.Context, began time.Time, check func() error) (time.Duration, error) {
	for said := time.Now(); ; {
		err := check()
		if err == nil {
			return time.Since(began), nil
		}
		if timeout := c.options.timeout; time.Since(began) > timeout {
			return time.Since(began), fmt.Errorf("%w within %v: %w", errNotRecovered, timeout, err)
		}
		if time.Since(said) > 5*time.Second {
			c.session.Say("  %v", err)
			said = time.Now()
		}
		if err := rig.Sleep(ctx, pollInterval(c.spread.Size())); err != nil {
			return 0, err
		}
	}
}

func (c *cluster) awaitInSync(ctx context.Context, began time.Time) (time.Duration, error) {
	return c.await(ctx, began, func() error { return c.checkLeaders(ctx, nodes) })
}

// profiled runs work. With -profile it saves each node's CPU profile of that time, in pieces that go tool pprof
// merges, and its heap afterwards. A node that is down gives none.
func (c *cluster) profiled(ctx context.Context, name string, work func() error) error {
	c.session.Say("%d partitions: %s", c.spread.Size(), name)
	if c.options.profileDir == "" {
		return work()
	}
	working, done := context.WithCancel(ctx)
	var recorders sync.WaitGroup
	save := func(b *rig.Broker, profile, file string) error {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second) // the node may be paused
		defer cancel()
		return harness.SaveProfile(ctx, b, profile, c.profilePath(b, file))
	}
	for _, b := range c.Nodes {
		recorders.Go(func() {
			for piece := 0; working.Err() == nil; piece++ {
				if save(b, "profile?seconds=2", fmt.Sprintf("%s-%03d.cpu", name, piece)) != nil {
					_ = rig.Sleep(working, 100*time.Millisecond)
				}
			}
			_ = save(b, "heap?gc=1", name+".heap")
		})
	}
	defer recorders.Wait()
	defer done()
	return work()
}

func (c *cluster) profilePath(b *rig.Broker, name string) string {
	return filepath.Join(c.options.profileDir, fmt.Sprintf("%d-node%d-%s", c.spread.Size(), b.ID, name))
}

func (c *cluster) saveOutput() (err error) {
	if c.options.profileDir == "" {
		return nil
	}
	for _, b := range c.Nodes {
		err = errors.Join(err, os.WriteFile(c.profilePath(b, "output.log"), []byte(b.Output()), 0o644))
	}
	return err
}
