package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

// wideOptions are those of the suites wide and storm.
type wideOptions struct {
	sizes    []int
	topics   int
	filled   bool
	trickled int
	patience time.Duration
	profiles string // a directory, or empty
}

const wideNodes = 3

func configureWideCluster(o *options, flags *flag.FlagSet) {
	o.brokers, o.rounds, o.warmUpRounds, o.warmUpRequests = []rig.Kind{rig.Millrace}, 1, 0, 0
	flags.Func("cases", fmt.Sprintf("`list` of cases to run (default all of %v)", o.phases), subsetFlag(&o.phases, o.phases))
	flags.DurationVar(&o.wide.patience, "patience", 2*time.Minute, "longest wait for the cluster to recover")
	flags.StringVar(&o.wide.profiles, "profile", "",
		"`directory` for each node's output, and its CPU and heap profiles of each case; profiling spoils the figures")
}

// wideCluster is three new nodes, and the partitions that they are to hold.
type wideCluster struct {
	*subject
	session *session
	spread  load.Spread
}

// withWideCluster lends run a cluster in which the partitions have yet to be created.
func withWideCluster(s *session, topics, partitions int, run func(*wideCluster) error) (err error) {
	o := *s.options
	o.nodes = wideNodes
	if o.wide.profiles != "" {
		o.settings[rig.Millrace]["http.pprof.enable"] = "true"
		if err := os.MkdirAll(o.wide.profiles, 0o755); err != nil {
			return err
		}
	}
	sub, err := prepareSubject(&o, rig.Millrace, s.dir)
	if err != nil {
		return err
	}
	c := &wideCluster{sub, s, load.Spread{Prefix: "wide-", Topics: topics, Partitions: partitions, Addrs: map[int32]string{}}}
	defer func() { err = errors.Join(err, c.saveOutput(), sub.discard()) }()
	for _, b := range sub.Nodes {
		c.spread.Addrs[int32(b.ID)] = b.Addr
	}
	if err := sub.Run(); err != nil {
		return err
	}
	return sub.explain(run(c))
}

func (c *wideCluster) running() (ids []int32) {
	for _, b := range c.Nodes {
		if b.Running() {
			ids = append(ids, int32(b.ID))
		}
	}
	return ids
}

// checkLeaders fails unless each running node names a running leader, and inSync replicas, for every partition.
func (c *wideCluster) checkLeaders(ctx context.Context, inSync int) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second) // so that a node in a storm does not outlast -patience
	defer cancel()
	live := c.running()
	for _, node := range live {
		if _, err := c.spread.Leaders(ctx, node, live, inSync); err != nil {
			return err
		}
	}
	return nil
}

// lookInterval grows with the Metadata reply that each look costs a node.
func lookInterval(partitions int) time.Duration {
	return 100*time.Millisecond + time.Duration(partitions)*10*time.Microsecond
}

var errNotRecovered = errors.New("the cluster did not recover")

// await repeats check until it passes, and returns the time since began.
func (c *wideCluster) await(ctx context.Context, began time.Time, check func() error) (time.Duration, error) {
	for said := time.Now(); ; {
		err := check()
		if err == nil {
			return time.Since(began), nil
		}
		if patience := c.session.options.wide.patience; time.Since(began) > patience {
			return time.Since(began), fmt.Errorf("%w within %v: %w", errNotRecovered, patience, err)
		}
		if time.Since(said) > 5*time.Second {
			c.session.say("  %v", err)
			said = time.Now()
		}
		if err := sleep(ctx, lookInterval(c.spread.Size())); err != nil {
			return 0, err
		}
	}
}

func (c *wideCluster) awaitInSync(ctx context.Context, began time.Time) (time.Duration, error) {
	return c.await(ctx, began, func() error { return c.checkLeaders(ctx, wideNodes) })
}

// profiled runs work. With -profile it saves each node's CPU profile of that time, in pieces that go tool pprof
// merges, and its heap afterwards. A node that is down gives none.
func (c *wideCluster) profiled(ctx context.Context, name phase, work func() error) error {
	c.session.say("%d partitions: %s", c.spread.Size(), name)
	if c.session.options.wide.profiles == "" {
		return work()
	}
	working, done := context.WithCancel(ctx)
	var recorders sync.WaitGroup
	for _, b := range c.Nodes {
		recorders.Go(func() {
			for piece := 0; working.Err() == nil; piece++ {
				if download(ctx, b, "profile?seconds=2", c.profilePath(b, fmt.Sprintf("%s-%03d.cpu", name, piece))) != nil {
					_ = sleep(working, 100*time.Millisecond)
				}
			}
			_ = download(ctx, b, "heap?gc=1", c.profilePath(b, string(name)+".heap"))
		})
	}
	defer recorders.Wait()
	defer done()
	return work()
}

func (c *wideCluster) profilePath(b *rig.Broker, name string) string {
	return filepath.Join(c.session.options.wide.profiles, fmt.Sprintf("%d-node%d-%s", c.spread.Size(), b.ID, name))
}

func (c *wideCluster) saveOutput() (err error) {
	if c.session.options.wide.profiles == "" {
		return nil
	}
	for _, b := range c.Nodes {
		err = errors.Join(err, os.WriteFile(c.profilePath(b, "output.log"), []byte(b.Output()), 0o644))
	}
	return err
}

func download(ctx context.Context, b *rig.Broker, profile, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+b.HTTPAddr+"/debug/pprof/"+profile, nil)
	if err != nil {
		return err
	}
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status)
	}
	data, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
