package broker

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator"
	"millrace/broker/group"
	"millrace/broker/metadata"
)

// coordinate serves every request about groups. An OffsetCommit leaves its reply to wait for the
// commit, so that the next can be read. The others hold the connection, as they do in Kafka.
func (c *conn) coordinate(request kmsg.Request) error {
	c.awaitOpened(metadata.OffsetsTopic)
	topics := c.groups.follow()
	parts := group.Split(request, max(c.groups.Partitions(), 1))
	call := group.Call{Now: time.Now(), ClientID: c.request.ClientID(), ClientHost: c.clientHost()}
	pending := make([]*coordinator.Pending, len(parts))
	for i, part := range parts {
		pending[i] = c.groups.Do(part.Partition, call.Now, func(m *groupMachine, token coordinator.Token, out *coordinator.Outbox) {
			call := call
			call.Token, call.Now = group.Token(token), time.Now()
			m.handle(call, part.Request, out)
		})
	}
	correlationID := c.request.CorrelationID
	return c.inOrder(c.request.Key == kmsg.OffsetCommit, func() error {
		responses := make([]kmsg.Response, len(parts))
		for i, p := range pending {
			response, refusal := p.Wait()
			if refusal != nil {
				response = group.Refuse(parts[i].Request, topics, refusal.Code)
			}
			responses[i] = response
		}
		return c.write(correlationID, group.Merge(request, responses))
	})
}

// awaitOpened is for an internal topic that is being created. Other nodes name this one as a coordinator
// as soon as it leads a partition, while it still opens the rest.
func (b *Broker) awaitOpened(topic string) {
	if b.partitions.View().Topic(topic) == nil && b.controller.State().Topics[topic] != nil {
		b.reconcile(b.ctx)
	}
}

// clientHost is the client's address as Kafka shows it.
func (c *conn) clientHost() string { return "/" + c.who.Host }
