package nodes

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/authz"
	"millrace/broker/cluster"
	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/server"
	"millrace/protocol"
)

// AlterPartitionReassignments begins or cancels moves, and does not wait for them.
func (h *Handler) AlterPartitionReassignments(c *server.Conn, request *kmsg.AlterPartitionAssignmentsRequest,
	response *kmsg.AlterPartitionAssignmentsResponse,
) {
	if err := c.Require(authz.ClusterAlter, acl.ClusterName); err != nil {
		refuseReassignments(request, response, err)
		return
	}
	ctx, cancel := c.WithTimeout(request.TimeoutMillis)
	defer cancel()
	h.Cluster.CatchUp(ctx)
	response.AllowReplicationFactorChange = request.AllowReplicationFactorChange
	var moves []metadata.Move
	var topics []string
	var replies []*kmsg.AlterPartitionAssignmentsResponseTopicPartition
	deadline := time.Now().Add(cluster.ChangeTimeout)
	for _, t := range request.Topics {
		answers := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(t.Partitions))
		for i, asked := range t.Partitions {
			move, err := h.checkReassignment(t.Topic, asked, request.AllowReplicationFactorChange)
			for errors.Is(err, metadata.ErrUndeleted) && cluster.SleepBeforeRetry(ctx, deadline) {
				move, err = h.checkReassignment(t.Topic, asked, request.AllowReplicationFactorChange)
			}
			answers[i].Partition = asked.Partition
			answers[i].ErrorCode, answers[i].ErrorMessage = errcode.Describe(err)
			if err == nil {
				moves, topics, replies = append(moves, move), append(topics, t.Topic), append(replies, &answers[i])
			}
		}
		response.Topics = append(response.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: answers})
	}
	for i, err := range h.Topics.Reassign(ctx, moves) {
		replies[i].ErrorCode, replies[i].ErrorMessage = errcode.Describe(err)
		detail := fmt.Sprintf("move partition %d to nodes %v", moves[i].Partition, moves[i].Nodes)
		if moves[i].Nodes == nil {
			detail = fmt.Sprintf("cancel the move of partition %d", moves[i].Partition)
		}
		c.AuditChange(acl.Topic, topics[i], detail, err)
	}
}

func refuseReassignments(request *kmsg.AlterPartitionAssignmentsRequest, response *kmsg.AlterPartitionAssignmentsResponse, err error) {
	response.ErrorCode, response.ErrorMessage = errcode.Describe(err)
	for _, t := range request.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage,
			})
		}
		response.Topics = append(response.Topics, topic)
	}
}

func (h *Handler) checkReassignment(
	topic string, asked kmsg.AlterPartitionAssignmentsRequestTopicPartition, mayResize bool,
) (metadata.Move, error) {
	state := h.Cluster.State()
	p, err := cluster.FindPartition(state, topic, asked.Partition)
	if err != nil {
		return metadata.Move{}, err
	}
	move := metadata.Move{Topic: p.Topic.ID, Partition: p.Number, Nodes: cluster.NodeIDs(asked.Replicas)}
	replicas, err := state.CheckMove(p.Topic, move)
	if err != nil || move.Nodes == nil {
		return move, err
	}
	if !mayResize && len(replicas) != len(p.Replicas) {
		return move, protocol.Errorf(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d",
			len(p.Replicas), len(replicas))
	}
	for _, m := range replicas {
		if state.Nodes[m.Node].Draining && !slices.Contains(p.Replicas, m) {
			return move, protocol.Errorf(kerr.InvalidReplicaAssignment, "node %d is draining; see 'millrace cluster drain --cancel'", m.Node)
		}
	}
	if len(replicas) != len(p.Replicas) {
		h.Topics.WarnOfTwoReplicas(topic, len(replicas))
	}
	return move, nil
}
