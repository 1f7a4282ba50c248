//go:build linux

package cluster

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

// reassignOnce asks once for a move of partition 0. No nodes cancel it.
func (tp *topic) reassignOnce(nodes ...int32) {
	tp.t.Helper()
	request := kmsg.NewAlterPartitionAssignmentsRequest()
	request.TimeoutMillis, request.Topics = requestMillis, []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: tp.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: nodes}}},
	}
	reply, err := request.RequestWith(tp.t.Context(), tp.at(tp.running()[0]))
	must(tp.t, err)
	must(tp.t, kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
}

// reassigning counts the partitions that Kafka's clients see moving.
func (c *cluster) reassigning() (partitions int) {
	c.t.Helper()
	request := kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: requestMillis}
	reply, err := request.RequestWith(c.t.Context(), c.at(c.running()[0]))
	must(c.t, err)
	for _, t := range reply.Topics {
		partitions += len(t.Partitions)
	}
	return partitions
}

func (tp *topic) awaitReplicas(nodes ...int32) {
	tp.t.Helper()
	eventually(tp.t, "no reassignment is listed", func() error { return unless(tp.reassigning() == 0, "one is") })
	tp.await("the replicas have moved", tp.running(), func(p described) bool { return slices.Equal(p.Replicas, nodes) })
}

func (c *cluster) awaitMetric(node int, name string, want float64) {
	c.t.Helper()
	eventually(c.t, name+" is as expected", func() error {
		got, err := c.Node(node).Metric(c.t.Context(), name)
		return unless(err == nil && got == want, "it is %v, not %v (%v)", got, want, err)
	})
}

func TestMoveOntoADeadNodeThatHasYetToDeleteItsReplica(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 4})
	l := c.createOn("events", nil, []int32{1, 2, 4}).load()
	c.Node(4).Kill()
	l.reassign(map[int32][]int32{0: {1, 2, 3}})
	l.reassignOnce(1, 2, 4)
	c.expectUnhealthy("the reassignment of 1 partition waits for node 4, which is down")
	l.reassignOnce()
	l.awaitReplicas(1, 2, 3)

	l.reassignOnce(1, 2, 4)
	l.advance()
	c.launch(4)
	l.awaitReplicas(1, 2, 4)
	l.finish()
}

func TestMoveWhoseLearnerHasDied(t *testing.T) {
	t.Parallel()
	c := start(t, with(fixedLeaders))
	l := c.createOn("events", nil, []int32{1}).load()
	c.Node(3).Pause() // so that node 2 may get a vote before node 3 counts as down
	l.reassignOnce(1, 2, 3)
	l.await("node 2 has its copy", c.running(3), func(p described) bool { return len(p.ISR) == 2 })
	l.advance()
	c.Node(3).Kill()
	c.awaitStatus("A reassignment waits for node 3, which is down")
	c.awaitOutput(1, "reassignments wait for node 3")
	c.awaitMetric(1, "millrace_blocked_reassignments", 1)

	const synced = `millrace_commits_total{rule="disk"}`
	before, err := c.Node(1).Metric(t.Context(), synced)
	must(t, err)
	eventually(t, "node 1 commits on its own disk again", func() error {
		now, err := c.Node(1).Metric(t.Context(), synced)
		return unless(err == nil && now > before+10, "it has made %v such commits (%v)", now-before, err)
	})
	c.Node(2).Kill() // which the partition did not need before the move
	l.advance()
	c.run(2)

	c.operate("remove", "3")
	l.awaitReplicas(1, 2)
	l.finish()
}
