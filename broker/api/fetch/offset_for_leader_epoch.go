package fetch

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/authz"
	"millrace/broker/errcode"
	"millrace/broker/server"
)

// OffsetForLeaderEpoch says where an epoch ends, from which a consumer learns that the log was truncated.
func (h *Handler) OffsetForLeaderEpoch(c *server.Conn, request *kmsg.OffsetForLeaderEpochRequest,
	response *kmsg.OffsetForLeaderEpochResponse,
) {
	view := h.Cluster.View()
	var denied []kmsg.OffsetForLeaderEpochResponseTopic // they come last, as in Kafka
	for _, asked := range request.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: asked.Topic}
		allowed := c.RequireEither(authz.ClusterAction, authz.TopicDescribe, asked.Topic) == nil
		for _, p := range asked.Partitions {
			r, _, err := view.Topic(asked.Topic).Leader(p.Partition, p.CurrentLeaderEpoch)
			if !allowed {
				err = kerr.TopicAuthorizationFailed
			}
			reply := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			reply.Partition, reply.ErrorCode = p.Partition, errcode.Of(err)
			if err == nil {
				epoch, end := r.EpochEnd(p.LeaderEpoch)
				reply.LeaderEpoch, reply.EndOffset = epoch, int64(end)
			}
			topic.Partitions = append(topic.Partitions, reply)
		}
		if allowed {
			response.Topics = append(response.Topics, topic)
		} else {
			denied = append(denied, topic)
		}
	}
	response.Topics = append(response.Topics, denied...)
}
