package wide

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
)

const (
	bystanderGap report.Measure = "The bystander's longest wait, ms"
	downLines    report.Measure = "Times that a live node was called down"
	healthyTime  report.Measure = "Until healthy, s"
)

// Storm is `bench storm`.
var Storm = harness.Suite{
	Phases: []string{"pause", "create", "pause-busy", "create-busy"}, FixedShapes: true, MillraceOnly: true, Configure: configureStorm,
	Layout: report.Layout{
		Name: "storm", Rows: []report.Measure{bystanderGap, downLines, healthyTime},
		Targets: []report.Target{
			report.NewTarget("The bystander never waits over 5000 ms", report.Median(bystanderGap, report.AtMost(5000))),
			report.NewTarget("No live node is called down", report.Median(downLines, report.AtMost(0))),
			report.NewTarget("Healthy within 15 s", report.Median(healthyTime, report.AtMost(15))),
		},
	},
}

const (
	stormPause          = 4 * time.Second
	busyLoops           = 6
	bystanderPartitions = 3
	// healthyFor is how long a cluster must stay healthy, since a storm may begin a little after its cause.
	healthyFor = 5 * time.Second
)

func configureStorm(o *harness.Options, flags *flag.FlagSet) harness.Run {
	o.Partitions = 9900
	harness.CountFlag(flags, &o.Partitions, "partitions", "of partitions in the wide topic")
	return newOptions(o, flags).runStorms
}

func (o *options) runStorms(ctx context.Context, s *harness.Session) error {
	for _, name := range o.Phases {
		cause, busy := strings.CutSuffix(name, "-busy")
		title := fmt.Sprintf("Two nodes of three are paused for %v beside %d partitions", stormPause, o.Partitions)
		if cause == "create" {
			title = fmt.Sprintf("A topic of %d partitions is created", o.Partitions)
		}
		if busy {
			title += fmt.Sprintf(", with %d busy loops", busyLoops)
		}
		t := report.NewTable(name, title)
		err := s.TakeTurns(ctx, t, o.Brokers, 0, func(kind rig.Kind) (report.Figures, error) {
			f := report.Figures{}
			err := o.withCluster(s, 1, o.Partitions, func(c *cluster) error {
				err := c.measureStorm(ctx, name, cause == "create", busy, f)
				if errors.Is(err, errNotRecovered) && len(f) > 0 {
					t.Stopped[kind], err = err.Error(), nil
				}
				return err
			})
			return f, err
		})
		if err == nil {
			err = s.Add(t)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) measureStorm(ctx context.Context, name string, creating, busy bool, f report.Figures) error {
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
		f[bystanderGap] = harness.Milliseconds(gap)
		return err
	})
}

func (c *cluster) provokeStorm(ctx context.Context, creating bool, f report.Figures) error {
	if !creating {
		c.Pause(1, 2)
		if err := rig.Sleep(ctx, stormPause); err != nil {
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

// awaitLastingHealth returns the time from began to the start of the first stretch of healthyFor in which all was in sync.
func (c *cluster) awaitLastingHealth(ctx context.Context, began time.Time) (time.Duration, error) {
	var healthySince time.Time
	took, err := c.await(ctx, began, func() error {
		if err := c.checkLeaders(ctx, nodes); err != nil {
			healthySince = time.Time{}
			return err
		}
		if healthySince.IsZero() {
			healthySince = time.Now()
		}
		if time.Since(healthySince) < healthyFor {
			return fmt.Errorf("all has been in sync for less than %v", healthyFor)
		}
		return nil
	})
	if err != nil {
		return took, err
	}
	return healthySince.Sub(began), nil
}

func (c *cluster) countDownLines() (n int) {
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
