package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/test/rig"
)

const phaseCreate phase = "create"

var wideSuite = suite{
	name: "wide", fixedShapes: true, alone: true, phases: []phase{phaseCreate, phaseIdle, phaseRestart, phaseKill},
	configure: configureWide, measure: measureWide, method: describeWide,
	targets: []target{
		{"Created in under 60 s", createTime, false, atMost(60)},
		{"Idle node under 1.5 GiB", idleNodeMemory, false, atMost(1536)},
		{"Idle node under 5% of a core", idleNodeCPU, false, atMost(5)},
		{"Partitions with traffic write within 2000 ms of kill -9", killGap, false, atMost(2000)},
		{"All partitions have a leader within 30,000 ms of kill -9", leaderMoveTime, false, atMost(30_000)},
		{"A killed node is in sync and leads again in under 60 s", rejoinTime, false, atMost(60)},
		{"The cluster restarts in under 60 s", clusterRestartTime, false, atMost(60)},
		{"Time and memory grow no faster than the partitions", worstGrowth, false, atMost(1)},
	},
}

// growingMeasures are those that may grow in proportion to the partitions.
var growingMeasures = map[measure]measure{
	createTime: "Growth: creation", idleNodeMemory: "Growth: idle memory", leaderMoveTime: "Growth: leaders after kill -9",
	rejoinTime: "Growth: a killed node's return", clusterRestartTime: "Growth: restart of the cluster",
}

func configureWide(o *options, flags *flag.FlagSet) {
	configureWideCluster(o, flags)
	o.wide.sizes = []int{10_000, 100_000}
	flags.Func("sizes", fmt.Sprintf("`list` of numbers of partitions, one cluster each (default %v)", o.wide.sizes), func(list string) error {
		o.wide.sizes = nil
		for text := range strings.SplitSeq(list, ",") {
			size, err := strconv.ParseInt(text, 10, 32)
			if err != nil || size < 1 {
				return errors.New("want positive numbers, such as 10000,100000")
			}
			o.wide.sizes = append(o.wide.sizes, int(size))
		}
		slices.Sort(o.wide.sizes)
		return nil
	})
	flags.IntVar(&o.wide.topics, "topics", 1, "topics over which the partitions are spread")
	flags.BoolVar(&o.wide.filled, "filled", false, "write a record to every partition once it is created")
	flags.IntVar(&o.wide.trickled, "trickled", 100, "partitions that have traffic when a node is killed")
	flags.DurationVar(&o.idleDuration, "idle-time", 20*time.Second, "length of the idle window")
}

func measureWide(ctx context.Context, s *session) error {
	o := s.options.wide
	if o.topics < 1 || o.trickled < 1 || slices.ContainsFunc(o.sizes, func(size int) bool { return size%o.topics != 0 }) {
		return errors.New("-trickled must be at least 1, and -topics must divide each of -sizes")
	}
	var smallest table
	for i, size := range o.sizes {
		t := newTable(fmt.Sprint(size), fmt.Sprintf("%d partitions of three replicas in %d topic(s)", size, o.topics))
		if o.filled {
			t.id, t.title = t.id+"-filled", t.title+", with a record in each"
		}
		for range s.options.rounds {
			f := figures{}
			t.rounds[rig.Millrace] = append(t.rounds[rig.Millrace], f)
			err := withWideCluster(s, o.topics, size/o.topics, func(c *wideCluster) error { return c.measure(ctx, f) })
			if err != nil {
				s.tables = append(s.tables, t) // shown as far as it got, and not saved
				return err
			}
			if i > 0 {
				f.setGrowth(smallest, float64(size)/float64(o.sizes[0]))
			}
		}
		if i == 0 {
			smallest = t
		}
		if err := s.add(t); err != nil {
			return err
		}
	}
	return nil
}

// setGrowth sets each figure against that of a cluster with factor times fewer partitions.
func (f figures) setGrowth(smaller table, factor float64) {
	for m, growth := range growingMeasures {
		if before, ok := smaller.summary(rig.Millrace, m); ok {
			f[growth] = f[m] / before.Median
			f[worstGrowth] = max(f[worstGrowth], f[growth]/factor)
		}
	}
}

func (c *wideCluster) measure(ctx context.Context, f figures) error {
	o := c.session.options
	for _, step := range []struct {
		name phase
		runs bool
		run  func(context.Context, figures) error
	}{
		{phaseCreate, true, c.measureCreation},
		{"fill", o.wide.filled, c.measureFill},
		{phaseIdle, o.runs(phaseIdle), c.measureIdle},
		{phaseRestart, o.runs(phaseRestart), c.measureRestart}, // after a kill it would include the return of a third of the leaderships
		{phaseKill, o.runs(phaseKill), c.measureKill},
		{"rejoin", o.runs(phaseKill), c.measureRejoin},
	} {
		if !step.runs {
			continue
		}
		if err := c.profiled(ctx, step.name, func() error { return step.run(ctx, f) }); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// timeInSync runs action, and sets m to the time from its start until every replica is in sync.
func (c *wideCluster) timeInSync(ctx context.Context, f figures, m measure, action func() error) error {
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

func (c *wideCluster) measureCreation(ctx context.Context, f figures) error {
	spent, err := cpuDuring(c.processes(), func() error {
		return c.timeInSync(ctx, f, createTime, func() error { return c.spread.Create(ctx, 1) })
	})
	if err == nil {
		f[createCPU] = spent.Seconds()
	}
	return err
}

func (c *wideCluster) measureFill(ctx context.Context, f figures) error {
	return c.timeInSync(ctx, f, fillTime, func() error {
		led, err := c.spread.Leaders(ctx, 1, c.running(), wideNodes)
		if err != nil {
			return err
		}
		return c.spread.Fill(ctx, led)
	})
}

// wideCalm lets the groups that were busy fall quiet.
const wideCalm = 5 * time.Second

func (c *wideCluster) measureIdle(ctx context.Context, f figures) error {
	if err := sleep(ctx, wideCalm); err != nil {
		return err
	}
	idle, err := measureIdle(ctx, c.session.options, c.subject)
	if err != nil {
		return err
	}
	peak, err := c.processes().Highest(host.Process.PeakResidentBytes)
	f[idleNodeCPU], f[idleNodeMemory], f[peakNodeMemory] = idle[idleNodeCPU], idle[idleNodeMemory], mebibytes(peak)
	return err
}

func (c *wideCluster) measureKill(ctx context.Context, f figures) error {
	trickle, err := load.StartTrickle(ctx, c.spread.Addrs, c.spread.Sample(c.session.options.wide.trickled))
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
	f[killGap] = milliseconds(gap)
	if err == nil {
		f[leaderMoveTime] = milliseconds(took)
	}
	return errors.Join(err, trickleErr)
}

// measureRejoin includes the return of the leaderships, which only a small cluster would otherwise be too quick for.
func (c *wideCluster) measureRejoin(ctx context.Context, f figures) error {
	began, share := time.Now(), c.spread.Size()/wideNodes
	if err := c.Run(); err != nil {
		return err
	}
	took, err := c.await(ctx, began, func() error {
		led, err := c.spread.Leaders(ctx, 1, c.running(), wideNodes)
		if err != nil {
			return err
		}
		if len(led[1]) < share-share/100 {
			return fmt.Errorf("node 1 leads %d partitions", len(led[1]))
		}
		return c.checkLeaders(ctx, wideNodes)
	})
	if err == nil {
		f[rejoinTime] = took.Seconds()
	}
	return err
}

func (c *wideCluster) measureRestart(ctx context.Context, f figures) error {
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

func describeWide(p *page, o *options) {
	p.line("- Each round has three new nodes that share the cores and the disk. One CreateTopics request makes all partitions. " +
		"\"In sync\" means that each node's Metadata names a leader and three in-sync replicas for every partition.")
	p.line("- Metadata is asked for every %v at 10,000 partitions and every %v at 100,000, so a time may be that much too long.",
		lookInterval(10_000), lookInterval(100_000))
	p.line("- Idle: a window of %v with no client, %v after all is in sync. Memory is read at its end.", o.idleDuration, wideCalm)
	p.line("- kill -9: %d partitions each get a record with acks=all %v after the last was acknowledged, and try the next node %v after "+
		"a refusal. The gap is the longest between two acknowledgements on one of them. Node 1 is killed, and later started again.",
		o.wide.trickled, load.TrickleInterval, load.TrickleBackoff)
	p.line("- Restart: all nodes get SIGTERM at once, and are started when all have exited. The time includes the stop.")
	p.line("- Growth divides a figure by that of the smallest cluster.")
}
