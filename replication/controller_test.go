package replication

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"
)

// journal is metadata that lists its commands.
type journal []string

var errEmptyCommand = errors.New("an empty command")

func (j journal) Apply(command string) (journal, error) {
	if command == "" {
		return nil, errEmptyCommand
	}
	return append(slices.Clip(j), command), nil
}

type controllers map[NodeID]*Controller[journal, string]

func withControllers(t *testing.T) (*cluster, controllers) {
	c, all := planCluster(t, 3), controllers{}
	c.groups = nil
	c.opened = func(n *Node) {
		var err error
		all[n.self.Node], err = OpenController[journal, string](bounded(t), n, Origin{Cluster: "test", Founders: c.initial}, nil)
		must(t, err)
	}
	c.start(c.ids...)
	return c, all
}

func TestForwardedCommandsApplyExactlyOnceAcrossFailover(t *testing.T) {
	c, all := withControllers(t)
	wantError(t, all[3].Propose(bounded(t), ""), errEmptyCommand)
	var want []string
	for failover := range 4 {
		var leader NodeID
		eventually(t, "all follow one leader", func() bool {
			r := c.leaderOf(ControllerGroup)
			if r != nil {
				leader = r.node.self.Node
			}
			return r != nil && r.InSync() == 3
		})
		var proposers sync.WaitGroup
		for _, id := range c.others(leader) {
			controller, commands := all[id], numbered(fmt.Sprint(failover, "-", id, "-"), 20)
			want = append(want, commands...)
			proposers.Go(func() {
				for _, command := range commands {
					if err := controller.Propose(bounded(t), command); err != nil || !slices.Contains(controller.State(), command) {
						t.Errorf("%s: %v", command, err)
					}
				}
			})
		}
		eventually(t, "some are through", func() bool { return len(all[leader].State()) > len(want)-35 })
		c.cutPower(leader)
		proposers.Wait()
		c.start(leader)
	}
	slices.Sort(want)
	for _, controller := range all {
		eventually(t, "all are applied", func() bool { return len(controller.State()) >= len(want) })
		if got := slices.Sorted(slices.Values(controller.State())); !slices.Equal(got, want) {
			t.Fatalf("got %q", got)
		}
	}
}

func TestDurableStateSurvivesARestartAlone(t *testing.T) {
	c, all := withControllers(t)
	must(t, all[2].Propose(bounded(t), "a"))
	_, err := all[2].Settled()
	must(t, err)
	c.cutPower(c.ids...)
	c.start(2)
	if got := all[2].State(); !slices.Equal(got, journal{"a"}) {
		t.Fatalf("got %q", got)
	}
}

func TestControllerSyncsWhatACrashLeftUnsynced(t *testing.T) {
	c, all := withControllers(t)
	must(t, all[2].Propose(bounded(t), "a"))
	c.crash(1, 3)
	r := all[2].Replica()
	report := r.Report()
	must(t, r.store.Log().Append(stamped(report.End, report.LastTerm, "{}"), time.Now().UnixMilli()))
	c.crash(2)
	c.start(2)
	c.cutPower(2)
	c.start(2)
	if end := all[2].Replica().Status().End; end != report.End+1 {
		t.Fatalf("the log ends at %d", end)
	}
}
