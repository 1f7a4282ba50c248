package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/metadata"
	"millrace/protocol"
)

const (
	// movesPerCommand keeps a command far below the size of the controller's segments.
	movesPerCommand = 1000
	// settlePatience outlasts an election, or a live node's deletion of a replica.
	settlePatience = 3 * time.Second
)

func (c *conn) alterPartitionReassignments(request *kmsg.AlterPartitionAssignmentsRequest, response *kmsg.AlterPartitionAssignmentsResponse) {
	if err := c.require(clusterAlter, acl.ClusterName); err != nil {
		refuseReassignments(request, response, err)
		return
	}
	ctx, cancel := c.within(request.TimeoutMillis)
	defer cancel()
	c.catchUp(ctx)
	response.AllowReplicationFactorChange = request.AllowReplicationFactorChange
	var moves []metadata.Move
	var topics []string
	var replies []*kmsg.AlterPartitionAssignmentsResponseTopicPartition
	patience := time.Now().Add(settlePatience)
	for _, t := range request.Topics {
		answers := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(t.Partitions))
		for i, asked := range t.Partitions {
			move, err := c.checkReassignment(t.Topic, asked, request.AllowReplicationFactorChange)
			for errors.Is(err, metadata.ErrUndeleted) && pause(ctx, patience) {
				move, err = c.checkReassignment(t.Topic, asked, request.AllowReplicationFactorChange)
			}
			answers[i].Partition = asked.Partition
			if answers[i].ErrorCode, answers[i].ErrorMessage = describe(err); err == nil {
				moves, topics, replies = append(moves, move), append(topics, t.Topic), append(replies, &answers[i])
			}
		}
		response.Topics = append(response.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: answers})
	}
	for i, err := range c.reassign(ctx, moves) {
		replies[i].ErrorCode, replies[i].ErrorMessage = describe(err)
		detail := fmt.Sprintf("move partition %d to nodes %v", moves[i].Partition, moves[i].Nodes)
		if moves[i].Nodes == nil {
			detail = fmt.Sprintf("cancel the move of partition %d", moves[i].Partition)
		}
		c.changed(acl.Topic, topics[i], detail, err)
	}
}

func refuseReassignments(request *kmsg.AlterPartitionAssignmentsRequest, response *kmsg.AlterPartitionAssignmentsResponse, err error) {
	response.ErrorCode, response.ErrorMessage = describe(err)
	for _, t := range request.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage})
		}
		response.Topics = append(response.Topics, topic)
	}
}

func (b *Broker) checkReassignment(topic string, asked kmsg.AlterPartitionAssignmentsRequestTopicPartition, mayResize bool) (metadata.Move, error) {
	state := b.controller.State()
	p, err := findPlaced(state, topic, asked.Partition)
	if err != nil {
		return metadata.Move{}, err
	}
	move := metadata.Move{Topic: p.topic.ID, Partition: p.number, Nodes: nodeIDs(asked.Replicas)}
	replicas, err := state.CheckMove(p.topic, move)
	if err != nil || move.Nodes == nil {
		return move, err
	}
	if !mayResize && len(replicas) != len(p.Replicas) {
		return move, protocol.Errorf(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d", len(p.Replicas), len(replicas))
	}
	for _, m := range replicas {
		if state.Nodes[m.Node].Draining && !slices.Contains(p.Replicas, m) {
			return move, protocol.Errorf(kerr.InvalidReplicaAssignment, "node %d is draining; see 'millrace cluster drain --cancel'", m.Node)
		}
	}
	if len(replicas) != len(p.Replicas) {
		b.warnOfPair(topic, len(replicas))
	}
	return move, nil
}

// reassign begins moves that have been checked, and returns an error for each.
func (b *Broker) reassign(ctx context.Context, moves []metadata.Move) (failures []error) {
	for some := range slices.Chunk(moves, movesPerCommand) {
		err := b.proposePlacement(ctx, metadata.Command{Reassign: some})
		if _, refused := errors.AsType[*protocol.Error](err); refused && len(some) > 1 {
			// The metadata has changed under one of them, which is no reason to fail the rest.
			failures = slices.Concat(failures, b.reassign(ctx, some[:len(some)/2]), b.reassign(ctx, some[len(some)/2:]))
			continue
		}
		if err == nil {
			b.logger.Info().Int("partitions", len(some)).Msg("reassigning partitions")
		}
		failures = append(failures, slices.Repeat([]error{err}, len(some))...)
	}
	b.reconcile(ctx)
	return failures
}

// pause waits a moment, and reports whether there is time for another try.
func pause(ctx context.Context, until time.Time) bool {
	if time.Now().After(until) {
		return false
	}
	select {
	case <-time.After(busyInterval):
		return true
	case <-ctx.Done():
		return false
	}
}
