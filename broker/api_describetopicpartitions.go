package broker

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/metadata"
	"millrace/broker/partition"
)

// partitionsPerPage is Kafka's default for max.request.partition.size.limit.
const partitionsPerPage = 2000

func (c *conn) describeTopicPartitions(request *kmsg.DescribeTopicPartitionsRequest, response *kmsg.DescribeTopicPartitionsResponse) {
	view := c.partitions.View()
	var names []string
	for _, asked := range request.Topics {
		names = append(names, asked.Topic)
	}
	cursor := cmp.Or(request.Cursor, new(kmsg.DescribeTopicPartitionsRequestCursor))
	if cursor.Partition < 0 || request.Cursor != nil && names != nil && !slices.Contains(names, cursor.Topic) {
		for _, name := range names {
			reply := kmsg.NewDescribeTopicPartitionsResponseTopic()
			reply.Topic, reply.ErrorCode = &name, kerr.InvalidRequest.Code
			response.Topics = append(response.Topics, reply)
		}
		return
	}
	if names == nil {
		names = slices.DeleteFunc(slices.Collect(maps.Keys(view.State.Topics)), func(name string) bool { return !c.holds(topicDescribe, name) })
	}
	slices.Sort(names)
	var denied []kmsg.DescribeTopicPartitionsResponseTopic
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		if name >= cursor.Topic && !c.may(topicDescribe, name) {
			reply := kmsg.NewDescribeTopicPartitionsResponseTopic()
			reply.Topic, reply.ErrorCode = &name, kerr.TopicAuthorizationFailed.Code
			denied = append(denied, reply)
			return true
		}
		return name < cursor.Topic
	})
	c.describePage(view, names, cursor, int(min(max(request.ResponsePartitionLimit, 1), partitionsPerPage)), response)
	response.Topics = append(response.Topics, denied...)
}

func (c *conn) describePage(view *partition.View, names []string, cursor *kmsg.DescribeTopicPartitionsRequestCursor, room int,
	response *kmsg.DescribeTopicPartitionsResponse,
) {
	var live []int32
	for _, e := range c.endpoints(view.State) {
		if e.up {
			live = append(live, e.node)
		}
	}
	for _, name := range names {
		if response.NextCursor != nil {
			return
		}
		if room == 0 {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			return
		}
		reply := kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, IsInternal: metadata.IsInternal(name), AuthorizedOperations: c.caller().operations(acl.Topic, name)}
		if t := view.Topic(name); t == nil {
			reply.ErrorCode = codeOf(cmp.Or(metadata.CheckName(name), error(kerr.UnknownTopicOrPartition)))
		} else {
			from := 0
			if name == cursor.Topic {
				from = min(int(cursor.Partition), len(t.Partitions))
			}
			to := min(from+room, len(t.Partitions))
			if to < len(t.Partitions) {
				response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(to)}
			}
			page := c.describePartitions(t, from, to, live)
			reply.TopicID, reply.Partitions, room = t.ID, pagedPartitions(page), room-len(page)
		}
		response.Topics = append(response.Topics, reply)
	}
}

// pagedPartitions gives a partition without a leader no error, as Kafka does in this reply alone.
func pagedPartitions(page []kmsg.MetadataResponseTopicPartition) (replies []kmsg.DescribeTopicPartitionsResponseTopicPartition) {
	for _, p := range page {
		replies = append(replies, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: p.Partition, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
			OfflineReplicas: p.OfflineReplicas, EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return replies
}
