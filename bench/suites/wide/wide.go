// Package wide has the two suites of very many partitions on three nodes: wide, which times creation, restart and
// failover, and storm, which watches another topic while thousands of partitions elect leaders at once.
package wide

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
)

const (
	createTime         report.Measure = "CreateTopics until all is in sync, s"
	createCPU          report.Measure = "Creation, CPU s of all nodes"
	fillTime           report.Measure = "Writing a record to each partition, s"
	peakNodeMemory     report.Measure = "Peak resident MiB so far, largest node"
	rejoinTime         report.Measure = "Start of the killed node until it is in sync and leads its share, s"
	clusterStopTime    report.Measure = "SIGTERM until every node has exited, s"
	clusterRestartTime report.Measure = "SIGTERM of every node until all is in sync again, s"
	worstGrowth        report.Measure = "Largest growth / growth in partitions"
)

// Suite is `bench wide`.
var Suite = harness.Suite{
	Phases: []string{"create", "idle", "restart", "kill"}, FixedShapes: true, MillraceOnly: true, Configure: configure,
	Layout: report.Layout{
		Name: "wide",
		Rows: []report.Measure{
			createTime, createCPU, fillTime, peakNodeMemory, harness.KillGap, harness.IdleNodeCPU, harness.IdleNodeMemory,
			harness.LeaderMoveTime, rejoinTime, clusterStopTime, clusterRestartTime,
			growthOf[createTime], growthOf[harness.IdleNodeMemory], growthOf[harness.LeaderMoveTime],
			growthOf[rejoinTime], growthOf[clusterRestartTime], worstGrowth,
		},
		Targets: []report.Target{
			report.NewTarget("Created in under 60 s", report.Median(createTime, report.AtMost(60))),
			report.NewTarget("Idle node under 1.5 GiB", report.Median(harness.IdleNodeMemory, report.AtMost(1536))),
			report.NewTarget("Idle node under 5% of a core", report.Median(harness.IdleNodeCPU, report.AtMost(5))),
			report.NewTarget("Partitions with traffic write within 2000 ms of kill -9", report.Median(harness.KillGap, report.AtMost(2000))),
			report.NewTarget("All partitions have a leader within 30,000 ms of kill -9", report.Median(harness.LeaderMoveTime, report.AtMost(30_000))),
			report.NewTarget("A killed node is in sync and leads again in under 60 s", report.Median(rejoinTime, report.AtMost(60))),
			report.NewTarget("The cluster restarts in under 60 s", report.Median(clusterRestartTime, report.AtMost(60))),
			report.NewTarget("Time and memory grow no faster than the partitions", report.Median(worstGrowth, report.AtMost(1))),
		},
	},
}

// growthOf names the row for the growth of each measure that may grow in proportion to the partitions.
var growthOf = map[report.Measure]report.Measure{
	createTime: "Growth: creation", harness.IdleNodeMemory: "Growth: idle memory",
	harness.LeaderMoveTime: "Growth: leaders after kill -9",
	rejoinTime:             "Growth: a killed node's return", clusterRestartTime: "Growth: restart of the cluster",
}

type suite struct {
	*options
	sizes            []int
	topics, trickled int
	filled           bool
	idleTime         time.Duration
}

func configure(o *harness.Options, flags *flag.FlagSet) harness.Run {
	s := &suite{options: newOptions(o, flags), sizes: []int{10_000, 100_000}, topics: 1, trickled: 100, idleTime: 20 * time.Second}
	harness.CountsFlag(flags, &s.sizes, "sizes", "numbers of partitions")
	harness.CountFlag(flags, &s.topics, "topics", "of topics over which the partitions are spread")
	flags.BoolVar(&s.filled, "filled", false, "write a record to every partition once it is created")
	harness.CountFlag(flags, &s.trickled, "trickled", "of partitions that have traffic when a node is killed")
	harness.DurationFlag(flags, &s.idleTime, time.Hour, "idle-time", "of the idle window")
	return s.run
}

func (s *suite) run(ctx context.Context, session *harness.Session) error {
	if slices.ContainsFunc(s.sizes, func(size int) bool { return size%s.topics != 0 }) {
		return errors.New("-topics must divide each of -sizes")
	}
	slices.Sort(s.sizes)
	for i, size := range s.sizes {
		t := report.NewTable(fmt.Sprint(size), fmt.Sprintf("%d partitions of three replicas in %d topic(s)", size, s.topics))
		if s.filled {
			t.ID, t.Title = t.ID+"-filled", t.Title+", with a record in each"
		}
		for range s.Rounds {
			f := report.Figures{}
			t.Rounds[rig.Millrace] = append(t.Rounds[rig.Millrace], f)
			if err := s.withCluster(session, s.topics, size/s.topics, func(c *cluster) error { return s.measure(ctx, c, f) }); err != nil {
				session.Tables = append(session.Tables, t) // shown as far as it got, and not saved
				return err
			}
			if i > 0 {
				recordGrowth(f, session.Tables[0], float64(size)/float64(s.sizes[0]))
			}
		}
		if err := session.Add(t); err != nil {
			return err
		}
	}
	return nil
}

// recordGrowth divides each figure by that of a cluster with factor times fewer partitions.
func recordGrowth(f report.Figures, smaller report.Table, factor float64) {
	for m, growth := range growthOf {
		if before, ok := smaller.Summary(rig.Millrace, m); ok {
			f[growth] = f[m] / before.Median
			f[worstGrowth] = max(f[worstGrowth], f[growth]/factor)
		}
	}
}

func (s *suite) measure(ctx context.Context, c *cluster, f report.Figures) error {
	for _, step := range []struct {
		name string
		runs bool
		run  func() error
	}{
		{"create", true, func() error { return c.measureCreation(ctx, f) }},
		{"fill", s.filled, func() error { return c.measureFill(ctx, f) }},
		{"idle", s.Runs("idle"), func() error { return c.measureIdle(ctx, f, s.idleTime) }},
		// After the kill, a restart would include the return of a third of the leaderships.
		{"restart", s.Runs("restart"), func() error { return c.measureRestart(ctx, f) }},
		{"kill", s.Runs("kill"), func() error { return c.measureKill(ctx, f, s.trickled) }},
		{"rejoin", s.Runs("kill"), func() error { return c.measureRejoin(ctx, f) }},
	} {
		if !step.runs {
			continue
		}
		if err := c.profiled(ctx, step.name, step.run); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// timeInSync runs action, and sets m to the time from its start until every replica is in sync.
func (c *cluster) timeInSync(ctx context.Context, f report.Figures, m report.Measure, action func() error) error {
	began := time.Now()
	if err := action(); err != nil {
		return err
	}
	took, err := c.awaitInSync(ctx, began)
	if err == nil {
		f[m] = took.Seconds()
	}
	return err
}

func (c *cluster) measureCreation(ctx context.Context, f report.Figures) error {
	spent, err := c.Processes().CPUDuring(func() error {
		return c.timeInSync(ctx, f, createTime, func() error { return c.spread.Create(ctx, 1) })
	})
	if err == nil {
		f[createCPU] = spent.Seconds()
	}
	return err
}

func (c *cluster) measureFill(ctx context.Context, f report.Figures) error {
	return c.timeInSync(ctx, f, fillTime, func() error {
		led, err := c.spread.Leaders(ctx, 1, c.running(), nodes)
		if err != nil {
			return err
		}
		return c.spread.Fill(ctx, led)
	})
}

func (c *cluster) measureIdle(ctx context.Context, f report.Figures, window time.Duration) error {
	if err := rig.Sleep(ctx, 5*time.Second); err != nil { // for the partitions to go idle
		return err
	}
	idle, err := c.MeasureIdle(ctx, window)
	if err != nil {
		return err
	}
	peak, err := c.Processes().Highest(host.Process.PeakResidentBytes)
	maps.Copy(f, idle)
	f[peakNodeMemory] = harness.Mebibytes(peak)
	return err
}

func (c *cluster) measureKill(ctx context.Context, f report.Figures, trickled int) error {
	trickle, err := load.StartTrickle(ctx, c.spread.Addrs, c.spread.Sample(trickled))
	if err != nil {
		return err
	}
	began := time.Now()
	c.Node(1).Kill()
	dead := time.Now()
	took, err := c.await(ctx, began, func() error {
		if !trickle.WroteSince(dead.Add(load.TrickleInterval)) { // a reply may have been on its way
			return errors.New("a partition with traffic takes no writes")
		}
		return c.checkLeaders(ctx, 1)
	})
	gap, trickleErr := trickle.Stop()
	f[harness.KillGap] = harness.Milliseconds(gap)
	if err == nil {
		f[harness.LeaderMoveTime] = harness.Milliseconds(took)
	}
	return errors.Join(err, trickleErr)
}

// measureRejoin waits for the node to lead its share again. Otherwise only a large cluster's time would include that.
func (c *cluster) measureRejoin(ctx context.Context, f report.Figures) error {
	began, share := time.Now(), c.spread.Size()/nodes
	if err := c.Run(); err != nil {
		return err
	}
	took, err := c.await(ctx, began, func() error {
		led, err := c.spread.Leaders(ctx, 1, c.running(), nodes)
		if err != nil {
			return err
		}
		if len(led[1]) < share-share/100 {
			return fmt.Errorf("node 1 leads %d partitions", len(led[1]))
		}
		return c.checkLeaders(ctx, nodes)
	})
	if err == nil {
		f[rejoinTime] = took.Seconds()
	}
	return err
}

func (c *cluster) measureRestart(ctx context.Context, f report.Figures) error {
	return c.timeInSync(ctx, f, clusterRestartTime, func() error {
		began := time.Now()
		var stops errgroup.Group
		for _, b := range c.Nodes {
			stops.Go(b.Stop)
		}
		if err := stops.Wait(); err != nil {
			return err
		}
		f[clusterStopTime] = time.Since(began).Seconds()
		return c.Run()
	})
}
