package nodes

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/authz"
	"millrace/broker/cluster"
	"millrace/broker/errcode"
	"millrace/broker/server"
)

// ListPartitionReassignments lists the moves in progress. It skips unknown partitions, as Kafka does.
func (h *Handler) ListPartitionReassignments(c *server.Conn, request *kmsg.ListPartitionReassignmentsRequest,
	response *kmsg.ListPartitionReassignmentsResponse,
) {
	if err := c.Require(authz.ClusterDescribe, acl.ClusterName); err != nil {
		response.ErrorCode, response.ErrorMessage = errcode.Describe(err)
		response.Topics = echoReassignments(request.Topics)
		return
	}
	ctx, cancel := c.WithTimeout(request.TimeoutMillis)
	defer cancel()
	asked := selection{}
	for _, t := range request.Topics {
		asked.add(t.Topic, t.Partitions)
	}
	for _, p := range cluster.AllPartitions(h.Cluster.FreshState(ctx)) {
		if !p.Moving() || request.Topics != nil && !asked[p.Topic.Name][p.Number] {
			continue
		}
		if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != p.Topic.Name {
			response.Topics = append(response.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: p.Topic.Name})
		}
		t := &response.Topics[len(response.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
			Partition: p.Number, Replicas: cluster.WireNodes(p.Assigned()),
			AddingReplicas: cluster.WireNodes(p.Adding()), RemovingReplicas: cluster.WireNodes(p.Leaving),
		})
	}
}

// echoReassignments is what Kafka puts in a refusal.
func echoReassignments(asked []kmsg.ListPartitionReassignmentsRequestTopic) (topics []kmsg.ListPartitionReassignmentsResponseTopic) {
	for _, t := range asked {
		topic := kmsg.ListPartitionReassignmentsResponseTopic{Topic: t.Topic}
		for _, number := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{Partition: number})
		}
		topics = append(topics, topic)
	}
	return topics
}

// selection is the partitions that a request names, by topic.
type selection map[string]map[int32]bool

func (s selection) add(topic string, numbers []int32) {
	for _, number := range numbers {
		if s[topic] == nil {
			s[topic] = map[int32]bool{}
		}
		s[topic][number] = true
	}
}
