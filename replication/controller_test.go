package replication_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"millrace/replication"
	"millrace/replication/controller"
)

var (
	must, wantError, eventually = replication.Must, replication.WantError, replication.Eventually
	bounded, numbered           = replication.Bounded, replication.Numbered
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

type controllers map[replication.NodeID]*controller.Controller[journal, string]

func withControllers(t *testing.T) (*replication.Cluster, controllers) {
	all := controllers{}
	return replication.StartControllers(t, func(id replication.NodeID, n *replication.Node, origin replication.Origin) {
		var err error
		all[id], err = controller.Open[journal, string](bounded(t), n, origin, nil)
		must(t, err)
	}), all
}

func TestForwardedCommandsApplyExactlyOnceAcrossFailover(t *testing.T) {
	c, all := withControllers(t)
	wantError(t, all[3].Propose(bounded(t), ""), errEmptyCommand)
	var want []string
	for failover := range 4 {
		var leader replication.NodeID
		eventually(t, "all follow one leader", func() bool {
			r := c.LeaderOf(replication.ControllerGroup)
			if r != nil {
				leader = r.Report().Member.Node
			}
			return r != nil && r.InSync() == 3
		})
		var proposers sync.WaitGroup
		for _, id := range c.Others(leader) {
			ctl, commands := all[id], numbered(fmt.Sprint(failover, "-", id, "-"), 20)
			want = append(want, commands...)
			proposers.Go(func() {
				for _, command := range commands {
					if err := ctl.Propose(bounded(t), command); err != nil || !slices.Contains(ctl.State(), command) {
						t.Errorf("%s: %v", command, err)
					}
				}
			})
		}
		eventually(t, "some are through", func() bool { return len(all[leader].State()) > len(want)-35 })
		c.CutPower(leader)
		proposers.Wait()
		c.Start(leader)
	}
	slices.Sort(want)
	for _, ctl := range all {
		eventually(t, "all are applied", func() bool { return len(ctl.State()) >= len(want) })
		if got := slices.Sorted(slices.Values(ctl.State())); !slices.Equal(got, want) {
			t.Fatalf("got %q", got)
		}
	}
}

func TestDurableStateSurvivesARestartAlone(t *testing.T) {
	c, all := withControllers(t)
	must(t, all[2].Propose(bounded(t), "a"))
	_, err := all[2].DurableState()
	must(t, err)
	c.CutPower(1, 2, 3)
	c.Start(2)
	if got := all[2].State(); !slices.Equal(got, journal{"a"}) {
		t.Fatalf("got %q", got)
	}
}

func TestControllerSyncsWhatACrashLeftUnsynced(t *testing.T) {
	c, all := withControllers(t)
	must(t, all[2].Propose(bounded(t), "a"))
	c.Crash(1, 3)
	r := all[2].Replica()
	report := r.Report()
	must(t, replication.AppendUnsynced(r, "{}"))
	c.Crash(2)
	c.Start(2)
	c.CutPower(2)
	c.Start(2)
	if end := all[2].Replica().Status().End; end != report.End+1 {
		t.Fatalf("the log ends at %d", end)
	}
}
