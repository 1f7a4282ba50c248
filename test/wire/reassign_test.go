package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

type reassignment = kmsg.ListPartitionReassignmentsResponseTopicPartition

func reassignRequest(p partition, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: p.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: p.index, Replicas: replicas}},
	}}
	return request
}

func (c *conn) alter(request *kmsg.AlterPartitionAssignmentsRequest) code {
	c.t.Helper()
	reply := call[*kmsg.AlterPartitionAssignmentsResponse](c, request)
	equal(c.t, "top-level code", code(reply.ErrorCode), none)
	return code(only(c.t, only(c.t, reply.Topics).Partitions).ErrorCode)
}

// reassign cancels when given no replicas.
func (c *conn) reassign(p partition, replicas ...int32) code {
	c.t.Helper()
	return c.alter(reassignRequest(p, replicas))
}

func (c *conn) reassignments(topics ...kmsg.ListPartitionReassignmentsRequestTopic) (all []reassignment) {
	c.t.Helper()
	request := kmsg.NewPtrListPartitionReassignmentsRequest()
	request.Topics = topics
	reply := call[*kmsg.ListPartitionReassignmentsResponse](c, request)
	equal(c.t, "top-level code", code(reply.ErrorCode), none)
	for _, t := range reply.Topics {
		all = append(all, t.Partitions...)
	}
	return all
}

// awaitPlacement returns a partition's leader once it has the replicas, all in sync.
func (c *conn) awaitPlacement(p partition, replicas ...int32) (leader int32) {
	c.t.Helper()
	eventually(c.t, "the partition has moved", func() bool {
		described := c.describe(p.name).Partitions
		if len(c.reassignments()) > 0 || len(described) == 0 {
			return false
		}
		leader = described[0].Leader
		return slices.Equal(described[0].Replicas, replicas) && len(described[0].ISR) == len(replicas) && slices.Contains(replicas, leader)
	})
	return leader
}

func TestReassignmentRefusals(t *testing.T) {
	shared := begin(t)
	p, node := shared.newPartition(), shared.nodeID()
	shared.eachVersion(kmsg.AlterPartitionAssignments, func(t *testing.T, c *conn, _ int16) {
		equal(t, "to where it is", c.reassign(p, node), none)
		equal(t, "unknown topic", c.reassign(missingTopic.partition(0), node), unknownTopicOrPartition)
		equal(t, "unknown partition", c.reassign(p.partition(1), node), unknownTopicOrPartition)
		equal(t, "negative partition", c.reassign(p.partition(-1), node), unknownTopicOrPartition)
		equal(t, "unknown node", c.reassign(p, node+1), invalidReplicaAssignment)
		equal(t, "a node twice", c.reassign(p, node, node), invalidReplicaAssignment)
		equal(t, "no replicas", c.alter(reassignRequest(p, []int32{})), invalidReplicaAssignment)
		equal(t, "cancel", c.reassign(p), noReassignmentInProgress)
	})
	equal(t, "all reassignments", shared.reassignments(), nil)
	equal(t, "those of an unknown topic", shared.reassignments(kmsg.ListPartitionReassignmentsRequestTopic{
		Topic:      missingTopic.name,
		Partitions: []int32{0},
	}), nil)
}

// TestAdministeringACluster shares one cluster among its steps, and asks a node that they leave running.
func TestAdministeringACluster(t *testing.T) {
	t.Parallel()
	options := brokerOptions(t.TempDir(), map[string]string{"auto.leader.rebalance.enable": "false"})
	cluster, err := rig.StartCluster(rig.ClusterOptions{Options: options, Nodes: 3})
	must(t, err)
	t.Cleanup(cluster.Close)
	c := dial(t, cluster.Node(2).Addr)
	place := func(replicas ...int32) partition {
		spec := topicSpec(freshName(), -1, -1)
		spec.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
		created := c.createTopic(spec)
		equal(t, "creation", code(created.ErrorCode), none)
		p := topic{created.Topic, created.TopicID}.partition(0)
		c.awaitPlacement(p, replicas...)
		return p
	}

	p := place(2)
	c.awaitLeaders(p.name, 1)
	c.fill(p, batchOf(3))
	fixed := reassignRequest(p, []int32{2, 1, 3})
	fixed.AllowReplicationFactorChange = false
	equal(t, "a forbidden change of factor", c.alter(fixed), invalidReplicationFactor)
	equal(t, "growing", c.reassign(p, 1, 2, 3), none)
	equal(t, "leader after growing", c.awaitPlacement(p, 1, 2, 3), 2)

	equal(t, "election", c.elect(preferred, p).Code, none)
	eventually(t, "the first replica leads", func() bool { return c.awaitPlacement(p, 1, 2, 3) == 1 })
	equal(t, "second election", c.elect(preferred, p).Code, electionNotNeeded)

	equal(t, "shrinking away from the leader", c.reassign(p, 2), none)
	c.awaitPlacement(p, 2)
	c.awaitLeaders(p.name, 1)
	c.expectBounds(p, 0, 3)
	eventually(t, "the old replica is deleted", func() bool { return len(dial(t, cluster.Node(1).Addr).logDir(nil).Topics) == 0 })

	eventually(t, "there are three voters", func() bool { return len(c.quorum(metadataLog).CurrentVoters) == 3 })

	wide, alone := place(3, 1, 2), place(3)
	cluster.Node(3).Kill()
	eventually(t, "the node is missed", func() bool {
		leader := c.describe(wide.name).Partitions[0].Leader
		return leader > 0 && leader != 3 && c.describe(alone.name).Partitions[0].Leader == -1
	})
	equal(t, "election of a dead node", c.elect(preferred, wide).Code, preferredLeaderNotAvailable)
	refused := c.elect(unclean, alone)
	equal(t, "unclean election", refused.Code, eligibleLeadersNotAvailable)
	equal(t, "points to recover", strings.Contains(refused.Message, "millrace cluster recover"), !holdsUncleanElections)

	equal(t, "moving to a dead node", c.reassign(p, 3), none)
	want := []reassignment{{Replicas: []int32{3, 2}, AddingReplicas: []int32{3}, RemovingReplicas: []int32{2}}}
	equal(t, "all reassignments", c.reassignments(), want)
	equal(t, "by name", c.reassignments(kmsg.ListPartitionReassignmentsRequestTopic{Topic: p.name, Partitions: []int32{0, 1}}), want)
	equal(t, "of another topic", c.reassignments(kmsg.ListPartitionReassignmentsRequestTopic{Topic: wide.name, Partitions: []int32{0}}), nil)
	equal(t, "cancel", c.reassign(p), none)
	c.awaitPlacement(p, 2)
	c.expectBounds(p, 0, 3)
}
