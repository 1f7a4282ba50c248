package console

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Versions are the Kafka requests that the console makes, which with Broker.Find are all that a node relays for it.
var Versions = map[kmsg.Key]int16{
	kmsg.Produce: 9, kmsg.Fetch: 12, kmsg.ListOffsets: 7, kmsg.Metadata: 12, kmsg.OffsetFetch: 8, kmsg.DescribeGroups: 5,
	kmsg.ListGroups: 5, kmsg.CreateTopics: 7, kmsg.DescribeConfigs: 4, kmsg.ConsumerGroupDescribe: 0,
	kmsg.ShareGroupDescribe: 1, kmsg.DescribeShareGroupOffsets: 1, kmsg.StreamsGroupDescribe: 0, kmsg.InitProducerID: 4,
	kmsg.IncrementalAlterConfigs: 1, kmsg.CreatePartitions: 3, kmsg.DeleteTopics: 6, kmsg.OffsetCommit: 9, kmsg.AlterShareGroupOffsets: 0,
	kmsg.DescribeUserSCRAMCredentials: 0, kmsg.AlterUserSCRAMCredentials: 0, kmsg.DescribeACLs: 3, kmsg.CreateACLs: 3, kmsg.DeleteACLs: 3,
	kmsg.DescribeClientQuotas: 1, kmsg.AlterClientQuotas: 1,
}

const (
	// nodeTimeout keeps one silent node from holding up a page about all of them.
	nodeTimeout = 2 * time.Second
	// writeMillis is how long a node may work on a change, within callTimeout.
	writeMillis = 6000
	// maxEntries keeps a request well within the frame that its API allows.
	maxEntries = 5000
	// maxNameBytes is Kafka's limit on a topic's name.
	maxNameBytes = 249
	noLeader     = -1
)

// ask sends a Kafka request to a node, at the version in Versions.
func ask[Response kmsg.Response](ctx context.Context, s *server, node int32, request kmsg.Request) (typed Response, err error) {
	request.SetVersion(Versions[kmsg.Key(request.Key())])
	response, err := s.Request(ctx, node, request)
	if err != nil {
		return typed, err
	}
	return response.(Response), nil
}

// kafkaError turns a Kafka error code about a subject into an HTTP error. It returns nil for code 0.
func kafkaError(code int16, message *string, subject string) error {
	kind := kerr.TypedErrorForCode(code)
	if kind == nil {
		return nil
	}
	status, why := http.StatusBadRequest, kind.Description
	switch kind {
	case kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		return failf(http.StatusForbidden, "%s: the ACLs do not allow this (%s)", subject, kind.Message)
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.ResourceNotFound:
		return failf(http.StatusNotFound, "%s does not exist", subject)
	case kerr.UnknownServerError:
		status = http.StatusInternalServerError
	case kerr.TopicAlreadyExists:
		status = http.StatusConflict
	default:
		if kind.Retriable {
			status = http.StatusServiceUnavailable
		}
	}
	if message != nil && *message != "" {
		why = *message
	}
	return failf(status, "%s: %s", subject, why)
}

func topicSubject(name string) string { return fmt.Sprintf("topic %q", name) }

// fromEach calls get for all nodes concurrently. It returns the answers that came, and a warning for each that did not.
func fromEach[Answer any](
	ctx context.Context, nodes []int32, get func(context.Context, int32) (Answer, error),
) (map[int32]Answer, []string) {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	got, failures := make([]Answer, len(nodes)), make([]error, len(nodes))
	var all sync.WaitGroup
	for i, node := range nodes {
		all.Go(func() { got[i], failures[i] = get(ctx, node) })
	}
	all.Wait()
	answers, warnings := map[int32]Answer{}, []string{}
	for i, node := range nodes {
		if failures[i] == nil {
			answers[node] = got[i]
		} else {
			warnings = append(warnings, failures[i].Error())
		}
	}
	return answers, warnings
}

func (s *server) statsOfNodes(ctx context.Context, nodes []int32, request StatsQuery) (map[int32]NodeStats, []string) {
	return fromEach(ctx, nodes, func(ctx context.Context, node int32) (NodeStats, error) { return s.NodeStats(ctx, node, request) })
}

// ledPartitions counts the partitions of a topic whose leaders have answered. Metadata would not do: it may name a leader
// that has lost its majority.
func ledPartitions(found map[int32]NodeStats, topic string) (count int) {
	for _, f := range found {
		count += f.Leads[topic]
	}
	return count
}

// clusterMetadata is the nodes that are up, and some topics as the user may see them.
type clusterMetadata struct {
	nodes  []int32
	topics []kmsg.MetadataResponseTopic
}

// fetchMetadata sends a Metadata request for the named topics, or for all if names is nil. It creates no topic.
func (s *server) fetchMetadata(ctx context.Context, names []string) (l clusterMetadata, err error) {
	request := kmsg.NewPtrMetadataRequest()
	if names != nil && len(names) <= maxEntries {
		request.Topics = make([]kmsg.MetadataRequestTopic, len(names))
		for i := range names {
			request.Topics[i].Topic = &names[i]
		}
	}
	response, err := ask[*kmsg.MetadataResponse](ctx, s, s.Self(), request)
	if err != nil {
		return l, err
	}
	for _, b := range response.Brokers {
		l.nodes = append(l.nodes, b.NodeID)
	}
	l.topics = response.Topics
	return l, nil
}

func (s *server) liveNodes(ctx context.Context) ([]int32, error) {
	l, err := s.fetchMetadata(ctx, []string{})
	return l.nodes, err
}

func checkTopicName(name string) error {
	if name == "" || len(name) > maxNameBytes {
		return failf(http.StatusBadRequest, "a topic's name has from 1 to %d characters", maxNameBytes)
	}
	return nil
}

// describeTopic gives a topic, with its partitions in order, and the nodes that are up.
func (s *server) describeTopic(ctx context.Context, name string) (t kmsg.MetadataResponseTopic, nodes []int32, err error) {
	if err := checkTopicName(name); err != nil {
		return t, nil, err
	}
	l, err := s.fetchMetadata(ctx, []string{name})
	if err != nil {
		return t, nil, err
	}
	return l.topics[0], l.nodes, kafkaError(l.topics[0].ErrorCode, nil, topicSubject(name))
}

type topicPartition struct {
	topic     string
	partition int32
}

func (p topicPartition) String() string {
	return fmt.Sprintf("partition %d of topic %q", p.partition, p.topic)
}

// The timestamps with which ListOffsets asks for the ends of a log.
const (
	latest   = -1
	earliest = -2
)

// The isolation levels.
const (
	readUncommitted = 0
	readCommitted   = 1
)

// offsetsAt sends ListOffsets to the partitions' leaders. It leaves out a partition whose leader does not answer.
func (s *server) offsetsAt(
	ctx context.Context, leaders map[topicPartition]int32, timestamp int64, isolation int8,
) (map[topicPartition]int64, []string) {
	shares := map[int32][]topicPartition{}
	for p, leader := range leaders {
		if leader != noLeader {
			shares[leader] = append(shares[leader], p)
		}
	}
	nodes := slices.Sorted(maps.Keys(shares))
	answers, warnings := fromEach(ctx, nodes, func(ctx context.Context, node int32) (all []kmsg.ListOffsetsResponseTopic, _ error) {
		for chunk := range slices.Chunk(shares[node], maxEntries) {
			response, err := ask[*kmsg.ListOffsetsResponse](ctx, s, node, listOffsets(chunk, timestamp, isolation))
			if err != nil {
				return nil, err
			}
			all = append(all, response.Topics...)
		}
		return all, nil
	})
	offsets := make(map[topicPartition]int64, len(leaders))
	for _, topics := range answers {
		for _, t := range topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					offsets[topicPartition{t.Topic, p.Partition}] = p.Offset
				}
			}
		}
	}
	return offsets, warnings
}

func listOffsets(places []topicPartition, timestamp int64, isolation int8) *kmsg.ListOffsetsRequest {
	byTopic := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, p := range places {
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		asked.Partition, asked.Timestamp = p.partition, timestamp
		byTopic[p.topic] = append(byTopic[p.topic], asked)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = isolation
	for topic, partitions := range byTopic {
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: partitions})
	}
	return request
}
