//go:build compat

package differential

import (
	"cmp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var absentTopicID = [16]byte{9, 9, 9}

// topic is a topic that a request may name.
type topic struct {
	name string
	id   [16]byte
}

func newTopic(name string, partitions int32, settings ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return t
}

func (s *sequence) create(topics ...kmsg.CreateTopicsRequestTopic) (made []topic) {
	reply := s.do(&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: timeoutMillis, Topics: topics}).(*kmsg.CreateTopicsResponse)
	for _, asked := range topics {
		i := slices.IndexFunc(reply.Topics, func(t kmsg.CreateTopicsResponseTopic) bool { return t.Topic == asked.Topic })
		made = append(made, topic{asked.Topic, reply.Topics[i].TopicID})
	}
	return made
}

func (s *sequence) among(topics []topic) topic {
	return rarely(s, pick(s, topics...), topic{"absent", absentTopicID})
}

func clusterSteps(s *sequence) []func() {
	s.do(&kmsg.DescribeClusterRequest{EndpointType: 1})
	return []func(){
		func() {
			s.do(&kmsg.ApiVersionsRequest{
				Version: s.version(kmsg.ApiVersions), ClientSoftwareName: rarely(s, "a-client", "", "a b"), ClientSoftwareVersion: rarely(s,
					"1.0", "", "1."),
				ClusterID: pick(s, nil, new("ClusterID#1"), new("other")), NodeID: pick[int32](s, -1, 1, 2),
			})
		},
		func() {
			s.do(&kmsg.DescribeClusterRequest{
				Version: s.version(kmsg.DescribeCluster), IncludeClusterAuthorizedOperations: s.oneIn(2), IncludeFencedBrokers: s.oneIn(2),
				EndpointType: pick[int8](s, 1, 1, 1, 2, 0, 3),
			})
		},
		func() {
			key := func() string { return pick(s, "a", "b", "", "é") }
			s.do(&kmsg.FindCoordinatorRequest{
				Version: s.version(kmsg.FindCoordinator), CoordinatorKey: key(), CoordinatorKeys: several(s, key), CoordinatorType: rarely(s,
					pick[int8](s, 0, 1), 3, -1),
			})
		},
		func() {
			s.do(&kmsg.InitProducerIDRequest{
				Version: s.version(kmsg.InitProducerID), TransactionalID: rarely(s, nil, new("")), TransactionTimeoutMillis: pick[int32](s, -1, 1000),
				ProducerID: pick[int64](s, -1, -1, 5), ProducerEpoch: pick[int16](s, -1, -1, 2),
			})
		},
	}
}

// topicAdmin makes, grows, describes and deletes topics.
type topicAdmin struct {
	*sequence
	ids [][16]byte // that have been seen, deleted or not
}

func topicSteps(s *sequence) []func() {
	a := &topicAdmin{s, [][16]byte{absentTopicID}}
	return []func(){a.createTopics, a.createTopics, a.deleteTopics, a.createPartitions, a.metadata, a.metadata, a.describePartitions}
}

func (s *sequence) topicName() string {
	return rarely(s, pick(s, "apples", "pears", "plums", "a.b"), "", "..", "a b", strings.Repeat("x", 250))
}

func (a *topicAdmin) nodes() []int32 {
	return rarely(a.sequence, []int32{1}, []int32{}, []int32{2}, []int32{1, 1}, []int32{-1})
}

func (a *topicAdmin) createTopics() {
	s := a.sequence
	request := &kmsg.CreateTopicsRequest{Version: s.version(kmsg.CreateTopics), TimeoutMillis: timeoutMillis, ValidateOnly: s.oneIn(5)}
	request.Topics = several(s, func() kmsg.CreateTopicsRequestTopic {
		t := newTopic(s.topicName(), rarely(s, pick[int32](s, 1, 3, -1), 0, -2))
		t.ReplicationFactor = rarely(s, pick[int16](s, 1, -1), 0, 2, -2)
		if s.oneIn(4) {
			t.NumPartitions, t.ReplicationFactor = rarely[int32](s, -1, 1), rarely[int16](s, -1, 1)
			for i := range pick[int32](s, 1, 2) {
				t.ReplicaAssignment = append(t.ReplicaAssignment,
					kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: rarely(s, i, 0, 5), Replicas: a.nodes()})
			}
		}
		for range pick(s, 0, 0, 1, 2) {
			name, value := s.topicSetting()
			t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
		}
		return t
	})
	if s.oneIn(8) {
		request.Topics = []kmsg.CreateTopicsRequestTopic{newTopic(pick(s, "a_b", "__cluster_metadata"), 1)}
	}
	s.do(request)
}

func (a *topicAdmin) deleteTopics() {
	s := a.sequence
	s.do(&kmsg.DeleteTopicsRequest{
		Version: s.version(kmsg.DeleteTopics), TimeoutMillis: timeoutMillis, TopicNames: several(s, s.topicName),
		Topics: several(s, func() kmsg.DeleteTopicsRequestTopic {
			name, id := new(s.topicName()), pick(s, a.ids...)
			return rarely(s, pick(s, kmsg.DeleteTopicsRequestTopic{Topic: name}, kmsg.DeleteTopicsRequestTopic{TopicID: id}),
				kmsg.DeleteTopicsRequestTopic{}, kmsg.DeleteTopicsRequestTopic{Topic: name, TopicID: id})
		}),
	})
}

func (a *topicAdmin) createPartitions() {
	s := a.sequence
	s.do(&kmsg.CreatePartitionsRequest{
		Version: s.version(kmsg.CreatePartitions), TimeoutMillis: timeoutMillis, ValidateOnly: s.oneIn(5),
		Topics: several(s, func() kmsg.CreatePartitionsRequestTopic {
			t := kmsg.CreatePartitionsRequestTopic{Topic: s.topicName(), Count: rarely(s, 2+s.random.Int32N(4), 0, -1)}
			if s.oneIn(3) {
				t.Assignment = several(s, func() kmsg.CreatePartitionsRequestTopicAssignment {
					return kmsg.CreatePartitionsRequestTopicAssignment{Replicas: a.nodes()}
				})
			}
			return t
		}),
	})
}

func (a *topicAdmin) metadata() {
	s := a.sequence
	request := &kmsg.MetadataRequest{
		Version: s.version(kmsg.Metadata), AllowAutoTopicCreation: s.oneIn(2),
		IncludeClusterAuthorizedOperations: s.oneIn(2), IncludeTopicAuthorizedOperations: s.oneIn(2),
	}
	if byID := request.Version >= 10 && s.oneIn(2); !s.oneIn(4) {
		request.Topics = several(s, func() kmsg.MetadataRequestTopic {
			if byID {
				return kmsg.MetadataRequestTopic{TopicID: pick(s, a.ids...), Topic: pick(s, nil, new(""))}
			}
			return kmsg.MetadataRequestTopic{Topic: new(rarely(s, s.topicName(), offsetsTopic))}
		})
	}
	for _, t := range s.do(request).(*kmsg.MetadataResponse).Topics {
		if t.ErrorCode == 0 && t.TopicID != [16]byte{} && !slices.Contains(lastingTopics, *t.Topic) {
			a.ids = append(a.ids, t.TopicID)
		}
	}
	slices.SortFunc(a.ids, func(x, y [16]byte) int { return slices.Compare(x[:], y[:]) })
}

func (a *topicAdmin) describePartitions() {
	s := a.sequence
	request := &kmsg.DescribeTopicPartitionsRequest{
		Version:                s.version(kmsg.DescribeTopicPartitions),
		ResponsePartitionLimit: pick[int32](s, 2000, 1, 2, 3, 4, 0, -1),
	}
	if s.oneIn(2) {
		request.Topics = several(s, func() kmsg.DescribeTopicPartitionsRequestTopic {
			return kmsg.DescribeTopicPartitionsRequestTopic{Topic: cmp.Or(s.topicName(), ".")} // Kafka fails on an empty name
		})
	}
	if s.oneIn(2) {
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: s.topicName(), Partition: rarely(s, s.random.Int32N(3), -1, 9)}
	}
	s.do(request)
}
