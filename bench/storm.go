package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

var stormSuite = suite{
	name: "storm", fixedShapes: true, alone: true, phases: []phase{"pause", "create", "pause-busy", "create-busy"},
	configure: configureStorm, measure: measureStorms, method: describeStorm,
	targets: []target{
		{"The bystander never waits over 5000 ms", bystanderGap, false, atMost(5000)},
		{"No live node is called down", downLines, false, atMost(0)},
		{"Healthy within 15 s", healthyTime, false, atMost(15)},
	},
}

const (
	stormPause          = 4 * time.Second
	busyLoops           = 6
	bystanderPartitions = 3
	// stormCalm is how long a cluster must stay healthy, since a storm may begin a little after its cause.
	stormCalm = 5 * time.Second
)

func configureStorm(o *options, flags *flag.FlagSet) {
	configureWideCluster(o, flags)
	flags.IntVar(&o.partitions, "partitions", 9900, "partitions of the wide topic")
}

func measureStorms(ctx context.Context, s *session) error {
	for _, name := range s.options.phases {
		cause, busy := strings.CutSuffix(string(name), "-busy")
		title := fmt.Sprintf("Two nodes of three are paused for %v beside %d partitions", stormPause, s.options.partitions)
		if phase(cause) == phaseCreate {
			title = fmt.Sprintf("A topic of %d partitions is created", s.options.partitions)
		}
		if busy {
			title += fmt.Sprintf(", with %d busy loops", busyLoops)
		}
		t := newTable(string(name), title)
		err := s.takeTurns(t, s.options.brokers, 0, func(kind rig.Kind) (figures, error) {
			f := figures{}
			err := withWideCluster(s, 1, s.options.partitions, func(c *wideCluster) error {
				err := c.measureStorm(ctx, name, phase(cause) == phaseCreate, busy, f)
				if errors.Is(err, errNotRecovered) && len(f) > 0 {
					t.stopped[kind], err = err.Error(), nil
				}
				return err
			})
			return f, err
		})
		if err == nil {
			err = s.add(t)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *wideCluster) measureStorm(ctx context.Context, name phase, creating, busy bool, f figures) error {
	bystander := load.Spread{Prefix: "bystander-", Topics: 1, Partitions: bystanderPartitions, Addrs: c.spread.Addrs}
	if err := bystander.Create(ctx, 1); err != nil {
		return err
	}
	if !creating {
		if err := c.spread.Create(ctx, 1); err != nil {
			return err
		}
		if _, err := c.awaitLastingHealth(ctx, time.Now()); err != nil {
			return fmt.Errorf("before the pause: %w", err)
		}
	}
	if busy {
		stop, err := startBusyLoops(ctx)
		defer stop()
		if err != nil {
			return err
		}
	}
	return c.profiled(ctx, name, func() error {
		trickle, err := load.StartTrickle(ctx, c.spread.Addrs, bystander.Sample(bystanderPartitions))
		if err != nil {
			return err
		}
		err = c.provokeStorm(ctx, creating, f)
		gap, trickleErr := trickle.Stop()
		if trickleErr != nil {
			return trickleErr
		}
		f[bystanderGap] = milliseconds(gap)
		return err
	})
}

func (c *wideCluster) provokeStorm(ctx context.Context, creating bool, f figures) error {
	if !creating {
		c.Pause(1, 2)
		if err := sleep(ctx, stormPause); err != nil {
			return err
		}
	}
	calledDown, began := c.countDownLines(), time.Now()
	if !creating {
		c.Node(1).Resume()
		c.Node(2).Resume()
	} else if err := c.spread.Create(ctx, 1); err != nil {
		return err
	}
	took, err := c.awaitLastingHealth(ctx, began)
	f[healthyTime], f[downLines] = took.Seconds(), float64(c.countDownLines()-calledDown)
	return err
}

// awaitLastingHealth returns the time from began to the start of the first stormCalm in which all was in sync.
func (c *wideCluster) awaitLastingHealth(ctx context.Context, began time.Time) (time.Duration, error) {
	var healthySince time.Time
	took, err := c.await(ctx, began, func() error {
		if err := c.checkLeaders(ctx, wideNodes); err != nil {
			healthySince = time.Time{}
			return err
		}
		if healthySince.IsZero() {
			healthySince = time.Now()
		}
		if time.Since(healthySince) < stormCalm {
			return fmt.Errorf("all has been in sync for less than %v", stormCalm)
		}
		return nil
	})
	if err != nil {
		return took, err
	}
	return healthySince.Sub(began), nil
}

func (c *wideCluster) countDownLines() (n int) {
	for _, b := range c.Nodes {
		n += strings.Count(b.Output(), "a node is down")
	}
	return n
}

// startBusyLoops starts processes that each take all the processor time they can get. They end with this one.
func startBusyLoops(ctx context.Context) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var loops []*exec.Cmd
	stop = func() {
		cancel()
		for _, loop := range loops {
			_ = loop.Wait() // it was killed
		}
	}
	for range busyLoops {
		loop := exec.CommandContext(ctx, "sh", "-c", "while kill -0 $PPID; do :; done")
		if err := loop.Start(); err != nil {
			return stop, err
		}
		loops = append(loops, loop)
	}
	return stop, nil
}

func describeStorm(p *page, _ *options) {
	p.line("- Each round has three new nodes. The bystander is a topic of %d partitions. Each gets a record with acks=all %v after "+
		"the last was acknowledged, and the wait is the longest between two acknowledgements, the pause included.",
		bystanderPartitions, load.TrickleInterval)
	p.line("- Times and \"a node is down\" lines count from the end of the pause, or from the CreateTopics request. Healthy means that "+
		"each node's Metadata names a leader and three in-sync replicas for every partition, and goes on doing so for %v.", stormCalm)
}
