package broker

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
)

// listPartitionReassignments passes over unknown partitions, as Kafka does.
func (c *conn) listPartitionReassignments(request *kmsg.ListPartitionReassignmentsRequest, response *kmsg.ListPartitionReassignmentsResponse) {
	if err := c.require(clusterDescribe, acl.ClusterName); err != nil {
		response.ErrorCode, response.ErrorMessage = describe(err)
		response.Topics = echoReassignments(request.Topics)
		return
	}
	ctx, cancel := c.within(request.TimeoutMillis)
	defer cancel()
	asked := selection{}
	for _, t := range request.Topics {
		asked.add(t.Topic, t.Partitions)
	}
	for _, p := range allPlaced(c.freshState(ctx)) {
		if !p.Moving() || request.Topics != nil && !asked[p.topic.Name][p.number] {
			continue
		}
		if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != p.topic.Name {
			response.Topics = append(response.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: p.topic.Name})
		}
		t := &response.Topics[len(response.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
			Partition: p.number, Replicas: wireNodes(p.Assigned()), AddingReplicas: wireNodes(p.Adding()), RemovingReplicas: wireNodes(p.Leaving),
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
