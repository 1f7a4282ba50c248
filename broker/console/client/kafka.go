package client

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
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
	// NodeTimeout keeps one silent node from holding up a page about all of them.
	NodeTimeout = 2 * time.Second
	// WriteMillis is how long a node may work on a change, within callTimeout.
	WriteMillis = 6000
	// maxEntries keeps a request well within the frame that its API allows.
	maxEntries = 5000
	// maxNameBytes is Kafka's limit on a topic's name.
	maxNameBytes = 249
	// NoLeader is the leader of a partition that has none.
	NoLeader = -1
)

// Ask sends a Kafka request to a node, at the version in Versions.
func Ask[Response kmsg.Response](ctx context.Context, c Client, node int32, request kmsg.Request) (typed Response, err error) {
	request.SetVersion(Versions[kmsg.Key(request.Key())])
	response, err := c.Request(ctx, node, request)
	if err != nil {
		return typed, err
	}
	return response.(Response), nil
}

// KafkaError turns a Kafka error code about a subject into an HTTP error. It returns nil for code 0.
func KafkaError(code int16, message *string, subject string) error {
	kind := kerr.TypedErrorForCode(code)
	if kind == nil {
		return nil
	}
	status, why := http.StatusBadRequest, kind.Description
	switch kind {
	case kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		return webapi.Failf(http.StatusForbidden, "%s: the ACLs do not allow this (%s)", subject, kind.Message)
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.ResourceNotFound:
		return webapi.Failf(http.StatusNotFound, "%s does not exist", subject)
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
	return webapi.Failf(status, "%s: %s", subject, why)
}

// TopicSubject names a topic in a message.
func TopicSubject(name string) string { return fmt.Sprintf("topic %q", name) }

// FromEach calls get for all nodes concurrently. It returns the answers that came, and a warning for each that did not.
func FromEach[Answer any](
	ctx context.Context, nodes []int32, get func(context.Context, int32) (Answer, error),
) (map[int32]Answer, []string) {
	ctx, cancel := context.WithTimeout(ctx, NodeTimeout)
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

// StatsOfNodes is FromEach for Broker.NodeStats.
func (c Client) StatsOfNodes(ctx context.Context, nodes []int32, request stats.Query) (map[int32]stats.Node, []string) {
	return FromEach(ctx, nodes, func(ctx context.Context, node int32) (stats.Node, error) { return c.NodeStats(ctx, node, request) })
}

// LedPartitions counts the partitions of a topic whose leaders have answered. Metadata would not do: it may name a leader
// that has lost its majority.
func LedPartitions(found map[int32]stats.Node, topic string) (count int) {
	for _, f := range found {
		count += f.Leads[topic]
	}
	return count
}

// Metadata is the nodes that are up, and some topics as the user may see them.
type Metadata struct {
	Nodes  []int32
	Topics []kmsg.MetadataResponseTopic
}

// FetchMetadata sends a Metadata request for the named topics, or for all if names is nil. It creates no topic.
func (c Client) FetchMetadata(ctx context.Context, names []string) (l Metadata, err error) {
	request := kmsg.NewPtrMetadataRequest()
	if names != nil && len(names) <= maxEntries {
		request.Topics = make([]kmsg.MetadataRequestTopic, len(names))
		for i := range names {
			request.Topics[i].Topic = &names[i]
		}
	}
	response, err := Ask[*kmsg.MetadataResponse](ctx, c, c.Self(), request)
	if err != nil {
		return l, err
	}
	for _, b := range response.Brokers {
		l.Nodes = append(l.Nodes, b.NodeID)
	}
	l.Topics = response.Topics
	return l, nil
}

// LiveNodes lists the nodes that are up.
func (c Client) LiveNodes(ctx context.Context) ([]int32, error) {
	l, err := c.FetchMetadata(ctx, []string{})
	return l.Nodes, err
}

// CheckTopicName refuses a name that would not fit in a request.
func CheckTopicName(name string) error {
	if name == "" || len(name) > maxNameBytes {
		return webapi.Failf(http.StatusBadRequest, "a topic's name has from 1 to %d characters", maxNameBytes)
	}
	return nil
}

// DescribeTopic gives a topic, with its partitions in order, and the nodes that are up.
func (c Client) DescribeTopic(ctx context.Context, name string) (t kmsg.MetadataResponseTopic, nodes []int32, err error) {
	if err := CheckTopicName(name); err != nil {
		return t, nil, err
	}
	l, err := c.FetchMetadata(ctx, []string{name})
	if err != nil {
		return t, nil, err
	}
	return l.Topics[0], l.Nodes, KafkaError(l.Topics[0].ErrorCode, nil, TopicSubject(name))
}

// Partition names a partition.
type Partition struct {
	Topic  string
	Number int32
}

func (p Partition) String() string {
	return fmt.Sprintf("partition %d of topic %q", p.Number, p.Topic)
}

// The timestamps with which ListOffsets asks for the ends of a log.
const (
	Latest   = -1
	Earliest = -2
)

// The isolation levels.
const (
	ReadUncommitted = 0
	ReadCommitted   = 1
)

// OffsetsAt sends ListOffsets to the partitions' leaders. It leaves out a partition whose leader does not answer.
func (c Client) OffsetsAt(
	ctx context.Context, leaders map[Partition]int32, timestamp int64, isolation int8,
) (map[Partition]int64, []string) {
	shares := map[int32][]Partition{}
	for p, leader := range leaders {
		if leader != NoLeader {
			shares[leader] = append(shares[leader], p)
		}
	}
	nodes := slices.Sorted(maps.Keys(shares))
	answers, warnings := FromEach(ctx, nodes, func(ctx context.Context, node int32) (all []kmsg.ListOffsetsResponseTopic, _ error) {
		for chunk := range slices.Chunk(shares[node], maxEntries) {
			response, err := Ask[*kmsg.ListOffsetsResponse](ctx, c, node, listOffsets(chunk, timestamp, isolation))
			if err != nil {
				return nil, err
			}
			all = append(all, response.Topics...)
		}
		return all, nil
	})
	offsets := make(map[Partition]int64, len(leaders))
	for _, topics := range answers {
		for _, t := range topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					offsets[Partition{Topic: t.Topic, Number: p.Partition}] = p.Offset
				}
			}
		}
	}
	return offsets, warnings
}

func listOffsets(places []Partition, timestamp int64, isolation int8) *kmsg.ListOffsetsRequest {
	byTopic := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, p := range places {
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		asked.Partition, asked.Timestamp = p.Number, timestamp
		byTopic[p.Topic] = append(byTopic[p.Topic], asked)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = isolation
	for topic, partitions := range byTopic {
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: partitions})
	}
	return request
}

// TopicIdentity tells a topic from a later one of the same name.
type TopicIdentity struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
}

// IdentityOf takes a topic that Metadata has described.
func IdentityOf(t kmsg.MetadataResponseTopic) TopicIdentity {
	return TopicIdentity{*t.Topic, hex.EncodeToString(t.TopicID[:])}
}

// Check refuses a later topic of the same name.
func (i TopicIdentity) Check(now kmsg.MetadataResponseTopic) error {
	if IdentityOf(now) != i {
		return webapi.Failf(http.StatusConflict, "%s is not the one that you were shown: it has been deleted and created again",
			TopicSubject(i.Topic))
	}
	return nil
}

// Setting is a setting of a topic or a group.
type Setting struct {
	Name  string  `json:"name"`
	Value *string `json:"value"`
	Own   bool    `json:"own"` // set on the topic or the group itself
}
