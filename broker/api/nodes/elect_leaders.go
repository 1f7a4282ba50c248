package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/api"
	"millrace/broker/authz"
	"millrace/broker/cluster"
	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/peer"
	"millrace/broker/server"
	"millrace/protocol"
	"millrace/replication"
)

const (
	preferredElection = 0
	uncleanElection   = 1
)

// partitionID names a partition between nodes.
type partitionID struct {
	Topic  metadata.TopicID `json:"topic"`
	Number int32            `json:"number"`
}

// transferRequest asks a leader to transfer each partition to its preferred leader.
type transferRequest struct {
	Partitions []partitionID `json:"handOver"`
}

const transferMethod peer.Method[transferRequest, peer.TaskReply] = "handOver"

// AnswerPeers lets other nodes' ElectLeaders reach the partitions that this one leads.
func (h *Handler) AnswerPeers(peers *peer.Registry) {
	transferMethod.Handle(peers, func(ctx context.Context, r transferRequest) (peer.TaskReply, error) {
		return peer.RunTasks(r.Partitions, func(p partitionID) error { return h.transferToPreferred(ctx, p) }), nil
	})
}

// election is a transfer of leadership, and the part of the reply that tells of it.
type election struct {
	cluster.Partition
	reply *kmsg.ElectLeadersResponseTopicPartition
}

// ElectLeaders transfers partitions to their preferred leaders. It refuses unclean elections.
func (h *Handler) ElectLeaders(c *server.Conn, request *kmsg.ElectLeadersRequest, response *kmsg.ElectLeadersResponse) {
	if err := c.Require(authz.ClusterAlter, acl.ClusterName); err != nil {
		refuseElections(request, response, err)
		return
	}
	ctx, cancel := c.WithTimeout(request.TimeoutMillis)
	defer cancel()
	if request.ElectionType != preferredElection && request.ElectionType != uncleanElection {
		response.ErrorCode = kerr.InvalidRequest.Code
	}
	state, topics := h.Cluster.FreshState(ctx), request.Topics
	if topics == nil && response.ErrorCode == 0 {
		topics = everyPartition(state)
	}
	var elections []election
	for _, t := range topics {
		replies := make([]kmsg.ElectLeadersResponseTopicPartition, 0, len(t.Partitions))
		api.EachDistinct(t.Partitions, func(number int32) int32 { return number }, func(number int32, _ bool) {
			p, err := h.checkElection(state, t.Topic, number, request.ElectionType)
			if request.Topics == nil && errors.Is(err, kerr.ElectionNotNeeded) {
				return
			}
			replies = append(replies, kmsg.ElectLeadersResponseTopicPartition{Partition: number})
			reply := &replies[len(replies)-1]
			reply.ErrorCode, reply.ErrorMessage = errcode.Describe(err)
			if err == nil {
				elections = append(elections, election{p, reply})
			}
		})
		response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: replies})
	}
	h.elect(ctx, elections)
	for _, e := range elections {
		detail := fmt.Sprintf("elect the preferred leader of partition %d", e.Number)
		c.AuditChange(acl.Topic, e.Topic.Name, detail, kerr.ErrorForCode(e.reply.ErrorCode))
	}
}

func refuseElections(request *kmsg.ElectLeadersRequest, response *kmsg.ElectLeadersResponse, err error) {
	code, message := errcode.Describe(err)
	response.ErrorCode = code
	for _, t := range request.Topics {
		topic := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, number := range t.Partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.ElectLeadersResponseTopicPartition{Partition: number, ErrorCode: code, ErrorMessage: message})
		}
		response.Topics = append(response.Topics, topic)
	}
}

func everyPartition(state *metadata.State) (topics []kmsg.ElectLeadersRequestTopic) {
	for _, p := range cluster.AllPartitions(state) {
		if p.Number == 0 {
			topics = append(topics, kmsg.ElectLeadersRequestTopic{Topic: p.Topic.Name})
		}
		t := &topics[len(topics)-1]
		t.Partitions = append(t.Partitions, p.Number)
	}
	return topics
}

func (h *Handler) checkElection(state *metadata.State, topic string, number int32, kind int8) (cluster.Partition, error) {
	if kind != preferredElection && kind != uncleanElection {
		return cluster.Partition{}, protocol.Errorf(kerr.InvalidRequest, "unknown election type %d", kind)
	}
	p, err := cluster.FindPartition(state, topic, number)
	if err != nil {
		return p, err
	}
	leader, announced := h.Cluster.Node.Mesh().Leader(p.Group())
	switch preferred := p.Replicas[0].Node; {
	case announced.Serving && (kind == uncleanElection || leader == preferred):
		err = protocol.Errorf(kerr.ElectionNotNeeded, "node %d leads the partition already", leader)
	case kind == uncleanElection:
		err = protocol.Errorf(kerr.EligibleLeadersNotAvailable,
			"Millrace holds no unclean elections; 'millrace cluster recover' shows what may be lost, and goes on without the missing replicas")
	case !announced.Serving || !slices.Contains(announced.InSync, preferred):
		err = protocol.Errorf(kerr.PreferredLeaderNotAvailable, "node %d is not in sync", preferred)
	}
	return p, err
}

func (h *Handler) elect(ctx context.Context, elections []election) {
	partitions, leaders := make([]partitionID, len(elections)), make([]metadata.NodeID, len(elections))
	for i, e := range elections {
		partitions[i], leaders[i] = partitionID{e.Topic.ID, e.Number}, h.Cluster.Leader(e.Group())
	}
	failures := peer.SendTasks(partitions, leaders, func(node metadata.NodeID, own []partitionID) (peer.TaskReply, error) {
		return transferMethod.Call(ctx, h.Cluster.Node, node, transferRequest{own})
	})
	deadline := time.Now().Add(cluster.ChangeTimeout)
	for i, e := range elections {
		// This node's next Metadata reply must show it. A failure may only mean that the balancer was first.
		elected := func() bool { return h.Cluster.Leader(e.Group()) == e.Replicas[0].Node }
		mayYetBe := func() bool { return failures[i] == nil || !h.Cluster.HasLeader(e.Group()) }
		for !elected() && mayYetBe() && cluster.SleepBeforeRetry(ctx, deadline) {
		}
		switch {
		case failures[i] == nil || elected():
		case ctx.Err() != nil:
			e.reply.ErrorCode, e.reply.ErrorMessage = errcode.Describe(replication.ErrTimeout)
		default:
			e.reply.ErrorCode, e.reply.ErrorMessage = errcode.Describe(protocol.Errorf(kerr.PreferredLeaderNotAvailable, "%v", failures[i]))
		}
	}
}

// transferToPreferred runs on a partition's leader.
func (h *Handler) transferToPreferred(ctx context.Context, id partitionID) error {
	t := h.Cluster.View().TopicByID(id.Topic)
	r, err := t.Replica(id.Number)
	if err != nil {
		return err
	}
	return r.TransferLeadership(ctx, t.Partitions[id.Number].Replicas[0])
}
