package topics

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/authz"
	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/server"
)

// partitionsPerPage is Kafka's default for max.request.partition.size.limit.
const partitionsPerPage = 2000

// DescribeTopicPartitions is Metadata in pages.
func (h *Handler) DescribeTopicPartitions(c *server.Conn, request *kmsg.DescribeTopicPartitionsRequest,
	response *kmsg.DescribeTopicPartitionsResponse,
) {
	view := h.Cluster.View()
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
		names = slices.DeleteFunc(slices.Collect(maps.Keys(view.State.Topics)),
			func(name string) bool { return !c.Has(authz.TopicDescribe, name) })
	}
	slices.Sort(names)
	var denied []kmsg.DescribeTopicPartitionsResponseTopic
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		if name >= cursor.Topic && !c.Authorize(authz.TopicDescribe, name) {
			reply := kmsg.NewDescribeTopicPartitionsResponseTopic()
			reply.Topic, reply.ErrorCode = &name, kerr.TopicAuthorizationFailed.Code
			denied = append(denied, reply)
			return true
		}
		return name < cursor.Topic
	})
	h.describePage(c, view, names, cursor, int(min(max(request.ResponsePartitionLimit, 1), partitionsPerPage)), response)
	response.Topics = append(response.Topics, denied...)
}

func (h *Handler) describePage(c *server.Conn, view *partition.View, names []string, cursor *kmsg.DescribeTopicPartitionsRequestCursor,
	room int, response *kmsg.DescribeTopicPartitionsResponse,
) {
	var live []int32
	for _, e := range h.Cluster.Endpoints(c, view.State) {
		if e.Up {
			live = append(live, e.Node)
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
		reply := kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, IsInternal: metadata.IsInternal(name)}
		reply.AuthorizedOperations = c.Operations(acl.Topic, name)
		if t := view.Topic(name); t == nil {
			reply.ErrorCode = errcode.Of(cmp.Or(metadata.CheckName(name), error(kerr.UnknownTopicOrPartition)))
		} else {
			from := 0
			if name == cursor.Topic {
				from = min(int(cursor.Partition), len(t.Partitions))
			}
			to := min(from+room, len(t.Partitions))
			if to < len(t.Partitions) {
				response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(to)}
			}
			page := h.describePartitions(t, from, to, live)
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
