package topics

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/api"
	"millrace/broker/authz"
	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/server"
)

// CreatePartitions answers once the new partitions take traffic.
func (h *Handler) CreatePartitions(c *server.Conn, request *kmsg.CreatePartitionsRequest, response *kmsg.CreatePartitionsResponse) {
	ctx, cancel := c.WithTimeout(request.TimeoutMillis)
	defer cancel()
	h.Cluster.CatchUp(ctx)
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	api.EachDistinct(request.Topics, name, func(asked kmsg.CreatePartitionsRequestTopic, repeated bool) {
		err := metadata.ErrStale
		if repeated {
			err = errRepeatedTopic
		} else if !c.Authorize(authz.TopicAlter, asked.Topic) {
			err = kerr.TopicAuthorizationFailed
		}
		for errors.Is(err, metadata.ErrStale) {
			err = h.Topics.AddPartitions(ctx, asked, request.ValidateOnly)
		}
		if !request.ValidateOnly {
			c.AuditChange(acl.Topic, asked.Topic, fmt.Sprintf("grow to %d partitions", asked.Count), err)
		}
		reply := kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic}
		reply.ErrorCode, reply.ErrorMessage = errcode.Describe(err)
		response.Topics = append(response.Topics, reply)
	})
}
