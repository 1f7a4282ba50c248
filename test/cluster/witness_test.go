//go:build linux

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"millrace/test/rig"
)

// createPairs makes a topic with two replicas on each list of nodes, and waits until the cluster is healthy.
func (c *cluster) createPairs(replicas ...[]int32) *load {
	c.t.Helper()
	l := c.createOn("pairs", nil, replicas...).load()
	c.awaitHealthy()
	return l
}

func (c *cluster) awaitHealthy() {
	c.t.Helper()
	c.operate("status", "--check", "--wait", "1m")
}

// outlast has the load go on after kill -9 of each node in turn.
func (l *load) outlast(nodes ...int) {
	l.t.Helper()
	for _, node := range nodes {
		l.awaitHealthy()
		l.Node(node).Kill()
		l.advance()
		l.run(node)
	}
}

func TestTwoReplicasSurviveTheLossOfEitherAndARollingRestart(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.createPairs([]int32{1, 2}, []int32{2, 1}, []int32{3, 1})
	l.await("clients see two replicas", c.running(), func(p described) bool { return len(p.Replicas) == 2 && len(p.ISR) == 2 })
	l.outlast(1, 2)
	for node := 1; node <= 3; node++ { // by /readyz alone, as an orchestrator does it
		c.stop(node)
		l.advance()
		c.run(node)
	}
	l.finish()
}

func TestANodeIsReadyOnlyOnceItWitnessesWhatWasCreatedWithoutIt(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	c.stop(3)
	l := c.createOn("pairs", nil, []int32{1, 2}, []int32{2, 1}).load()
	l.advance()
	c.run(3)
	c.Node(1).Kill()
	l.advance()
	c.run(1)
	l.finish()
}

func TestTwoReplicasGetAWitnessFromAThirdNode(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 2, Options: rig.Options{Settings: fixedLeaders}})
	expectOutput := func(text string, args ...string) {
		t.Helper()
		eventually(t, fmt.Sprintf("%v says %q", args, text), func() error {
			output, err := millrace(t, append(args, "--brokers", c.Node(1).Addr)...)
			return unless(err == nil && strings.Contains(output, text), "it says %s%v", output, err)
		})
	}
	expectOutput("survives no failure here: there is no third node", "topic", "create", "other", "--replicas", "2")
	l := c.createOn("pairs", nil, []int32{1, 2}).load()
	c.expectUnhealthy("would stop 2 partitions; a witness needs a third node")
	c.operate("status", "--wait", "1m")
	expectOutput(`"no_witness":{"why":"there is no third node`, "topic", "describe", "pairs", "--json")
	expectOutput("Deleted", "topic", "delete", "other")
	leader := l.leader(0)
	c.awaitMetric(leader, "millrace_unwitnessed_partitions", 1)

	c.join()
	if moving := c.reassigning(); moving > 0 {
		t.Errorf("clients see %d reassignments", moving)
	}
	c.awaitHealthy()
	c.awaitMetric(leader, "millrace_unwitnessed_partitions", 0)

	c.Node(3).Kill()
	c.expectUnhealthy("the witness, node 3, is down")
	expectOutput("would survive no failure: the witness, node 3, is down", "topic", "describe", "pairs")
	c.awaitMetric(leader, "millrace_unwitnessed_partitions", 1)
	l.advance()
	must(t, c.Node(3).Wipe())
	c.run(3)
	l.outlast(leader)
	l.finish()
}

func TestAWitnessFollowsReassignments(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.createPairs([]int32{1, 2})
	for _, replicas := range [][]int32{{1, 3}, {1, 2}, {1, 2, 3}, {2, 3}, {1}, {3, 1}} {
		l.reassign(map[int32][]int32{0: replicas})
		l.advance()
	}
	l.outlast(3)

	// The replica of a dead node goes to the witness's own, and two nodes are left.
	c.awaitHealthy()
	c.Node(1).Kill()
	c.operate("remove", "1")
	l.awaitReplicas(3, 2)
	c.awaitStatus("there is no third node")
	l.finish()
}

func TestAWitnessLeavesANodeThatIsRemoved(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.createPairs([]int32{1, 2})
	c.join()
	c.operate("remove", "3")
	l.await("the replicas have stayed", []int{1, 2}, func(p described) bool { return slices.Equal(p.Replicas, []int32{1, 2}) })
	_ = c.Node(3).Wait() // it may count its removal as a failure
	l.outlast(1)
	l.finish()
}
