//go:build linux

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"millrace/test/rig"
)

// command runs a subcommand of millrace cluster once.
func (c *cluster) command(args ...string) (string, error) {
	var seeds []string
	for _, node := range c.running() {
		seeds = append(seeds, c.Node(node).Addr)
	}
	return millrace(c.t, slices.Concat([]string{"cluster"}, args, []string{"--brokers", strings.Join(seeds, ",")})...)
}

func (c *cluster) operate(args ...string) string {
	c.t.Helper()
	output, err := c.command(args...)
	must(c.t, err)
	return output
}

func (c *cluster) awaitStatus(text string) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("the status says %q", text), func() error {
		output, err := c.command("status")
		return unless(strings.Contains(output, text), "it is %s%v", output, err)
	})
}

func (c *cluster) join() *rig.Broker {
	c.t.Helper()
	b, err := c.Join()
	must(c.t, err)
	return b
}

func TestReassignment(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 4})
	l := c.createOn("events", nil, []int32{1, 2, 3}, []int32{1, 2, 3}).load()
	for _, replicas := range []map[int32][]int32{
		{0: {4, 2, 3}, 1: {2}},    // the leaders move away
		{0: {1, 2, 3}, 1: {1}},    // and back, to where the groups began
		{0: {4}, 1: {2, 3, 4}},    // no replica stays
		{0: {3, 1, 2}, 1: {1, 4}}, // every initial voter begins again
	} {
		l.reassign(replicas)
		l.advance()
	}
	l.finish()
}

func TestReassignmentOutlastsCrashes(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 4})
	l := c.createOn("events", nil, []int32{1, 2, 3}, []int32{1, 2, 3}).load()
	c.Node(4).Kill()
	l.beginReassignment(map[int32][]int32{0: {4, 2, 3}, 1: {4, 2, 3}})
	l.advance()
	l.reassign(map[int32][]int32{1: {1, 2, 3}}) // called off before it could begin
	c.launch(4)
	c.Node(1).Kill()
	l.advance()
	c.run(1)
	l.reassign(map[int32][]int32{0: {4, 2, 3}})
	l.finish()
}

func TestOneNodeGrowsToThree(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1})
	l, internal := c.create("events", 3, nil).load(), c.create("__consumer_offsets", 2, nil)
	l.commit("readers", 1)
	c.join()
	c.join()
	internal.await("the internal topic has risen", c.running(), func(p described) bool { return len(p.ISR) == 3 })
	c.operate("rebalance", "--replicas", "3")

	must(t, c.Node(1).Wipe())
	l.advance()
	l.expectOffset("readers", 1)
	c.create("later", 1, nil).expectStored(0) // so the controller has risen too
	l.finish()
}

// Its flags name no peer, so only the others' calls tell it that it has a cluster.
func TestFirstNodeOfAGrownClusterRejoinsEmpty(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1})
	c.join()
	c.join()
	l, id := c.create("events", 2, nil).load(), c.clusterID(1)
	c.awaitStatus("none needs attention")
	must(t, c.Node(1).Wipe())
	c.run(1)
	if now := c.clusterID(1); now != id {
		t.Fatalf("node 1 went from cluster %s to %s", id, now)
	}
	l.finish()
}

func TestDrainAndRemove(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.create("events", 4, nil).load()
	if output, err := c.command("drain", "1"); err == nil {
		t.Fatalf("three replicas were drained onto two nodes: %s", output)
	}
	c.join()
	c.operate("drain", "1")
	later := c.create("later", 4, nil)
	for _, tp := range []*topic{l.topic, later} {
		tp.await("node 1 has no replica", c.running(), func(p described) bool { return !slices.Contains(p.Replicas, 1) })
	}
	c.operate("remove", "1")
	_ = c.Node(1).Wait() // it may count its removal as a failure
	c.awaitOutput(1, "node 1 has been removed")
	expectRefusal(t, "node 1 has been removed", "--node-id=1", "--data-dir", c.Node(1).DataDir, c.peersFlag())

	c.Node(2).Kill() // which only a controller of nodes 2, 3 and 4 survives
	later.delete()
	c.run(2)
	l.finish()
}

func TestNodeRemovedWhileDownIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 4})
	l := c.create("events", 4, nil).load()
	c.Node(1).Kill()
	c.operate("remove", "1")
	c.launch(1)
	if err := c.Node(1).Wait(); err == nil || c.Node(1).Running() {
		t.Fatalf("the removed node ended with %v", err)
	}
	c.awaitOutput(1, "node 1 has been removed")
	l.finish()
}
