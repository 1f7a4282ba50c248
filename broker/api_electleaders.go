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
	"millrace/replication"
)

const (
	preferredElection = 0
	uncleanElection   = 1
)

// election is a handover, and the part of a reply that tells of it.
type election struct {
	placed
	reply *kmsg.ElectLeadersResponseTopicPartition
}

func (c *conn) electLeaders(request *kmsg.ElectLeadersRequest, response *kmsg.ElectLeadersResponse) {
	if err := c.require(clusterAlter, acl.ClusterName); err != nil {
		refuseElections(request, response, err)
		return
	}
	ctx, cancel := c.within(request.TimeoutMillis)
	defer cancel()
	if request.ElectionType != preferredElection && request.ElectionType != uncleanElection {
		response.ErrorCode = kerr.InvalidRequest.Code
	}
	state, topics := c.freshState(ctx), request.Topics
	if topics == nil && response.ErrorCode == 0 {
		topics = everyPartition(state)
	}
	var elections []election
	for _, t := range topics {
		replies := make([]kmsg.ElectLeadersResponseTopicPartition, 0, len(t.Partitions))
		once(t.Partitions, func(number int32) int32 { return number }, func(number int32, _ bool) {
			p, err := c.checkElection(state, t.Topic, number, request.ElectionType)
			if request.Topics == nil && errors.Is(err, kerr.ElectionNotNeeded) {
				return
			}
			replies = append(replies, kmsg.ElectLeadersResponseTopicPartition{Partition: number})
			reply := &replies[len(replies)-1]
			if reply.ErrorCode, reply.ErrorMessage = describe(err); err == nil {
				elections = append(elections, election{p, reply})
			}
		})
		response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: replies})
	}
	c.elect(ctx, elections)
	for _, e := range elections {
		c.changed(acl.Topic, e.topic.Name, fmt.Sprintf("elect the preferred leader of partition %d", e.number), kerr.ErrorForCode(e.reply.ErrorCode))
	}
}

func refuseElections(request *kmsg.ElectLeadersRequest, response *kmsg.ElectLeadersResponse, err error) {
	code, message := describe(err)
	response.ErrorCode = code
	for _, t := range request.Topics {
		topic := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, number := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: number, ErrorCode: code, ErrorMessage: message})
		}
		response.Topics = append(response.Topics, topic)
	}
}

func everyPartition(state *metadata.State) (topics []kmsg.ElectLeadersRequestTopic) {
	for _, p := range allPlaced(state) {
		if p.number == 0 {
			topics = append(topics, kmsg.ElectLeadersRequestTopic{Topic: p.topic.Name})
		}
		t := &topics[len(topics)-1]
		t.Partitions = append(t.Partitions, p.number)
	}
	return topics
}

func (b *Broker) checkElection(state *metadata.State, topic string, number int32, kind int8) (placed, error) {
	if kind != preferredElection && kind != uncleanElection {
		return placed{}, protocol.Errorf(kerr.InvalidRequest, "unknown election type %d", kind)
	}
	p, err := findPlaced(state, topic, number)
	if err != nil {
		return p, err
	}
	leader, claim := b.node.Mesh().Leader(p.group())
	switch preferred := p.Replicas[0].Node; {
	case claim.Serving && (kind == uncleanElection || leader == preferred):
		err = protocol.Errorf(kerr.ElectionNotNeeded, "node %d leads the partition already", leader)
	case kind == uncleanElection:
		err = protocol.Errorf(kerr.EligibleLeadersNotAvailable,
			"Millrace holds no unclean elections; 'millrace cluster recover' shows what may be lost, and goes on without the missing replicas")
	case !claim.Serving || !slices.Contains(claim.InSync, preferred):
		err = protocol.Errorf(kerr.PreferredLeaderNotAvailable, "node %d is not in sync", preferred)
	}
	return p, err
}

func (b *Broker) elect(ctx context.Context, elections []election) {
	partitions, leaders := make([]partitionID, len(elections)), make([]metadata.NodeID, len(elections))
	for i, e := range elections {
		partitions[i], leaders[i] = partitionID{e.topic.ID, e.number}, b.leaderNode(e.group())
	}
	failures := delegate(ctx, b, partitions, leaders, func(share []partitionID) peerRequest { return peerRequest{HandOver: share} })
	patience := time.Now().Add(settlePatience)
	for i, e := range elections {
		// This node's next Metadata reply must show it. A failure may only mean that the balancer was first.
		elected := func() bool { return b.leaderNode(e.group()) == e.Replicas[0].Node }
		for !elected() && (failures[i] == nil || b.leaderNode(e.group()) == replication.NoNode) && pause(ctx, patience) {
		}
		switch {
		case failures[i] == nil || elected():
		case ctx.Err() != nil:
			e.reply.ErrorCode, e.reply.ErrorMessage = describe(replication.ErrTimeout)
		default:
			e.reply.ErrorCode, e.reply.ErrorMessage = describe(protocol.Errorf(kerr.PreferredLeaderNotAvailable, "%v", failures[i]))
		}
	}
}

// handOver runs on a partition's leader.
func (b *Broker) handOver(ctx context.Context, id partitionID) error {
	t := b.partitions.View().TopicByID(id.Topic)
	r, err := t.Replica(id.Number)
	if err != nil {
		return err
	}
	return r.HandOverTo(ctx, t.Partitions[id.Number].Replicas[0])
}
