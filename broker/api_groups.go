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
	if why := group.CheckRepeats(request); why != nil {
		return c.refuseLarge(why)
	}
	admitted, denied := c.admitGroups(request)
	correlationID, who := c.request.CorrelationID, c.caller()
	if admitted == nil {
		return c.inOrder(false, func() error { return c.write(correlationID, denied) })
	}
	c.awaitOpened(metadata.OffsetsTopic)
	call := c.groupCall()
	topics := group.Limit(c.groups.follow(), call.MayUse)
	parts := group.Split(admitted, max(c.groups.Partitions(), 1))
	pending := make([]*coordinator.Pending, len(parts))
	for i, part := range parts {
		pending[i] = c.groups.Do(part.Partition, call.Now, func(m *groupMachine, token coordinator.Token, out *coordinator.Outbox) {
			call := call
			call.Token, call.Now = group.Token(token), time.Now()
			m.handle(call, part.Request, out)
		})
	}
	if c.request.Key == kmsg.JoinGroup || c.request.Key == kmsg.SyncGroup {
		return c.awaitRebalance(request, pending[0])
	}
	return c.inOrder(c.request.Key == kmsg.OffsetCommit, func() error {
		_ = c.flush() // a failure has closed the connection
		responses := make([]kmsg.Response, 0, len(parts)+1)
		if denied != nil {
			responses = append(responses, denied)
		}
		for i, p := range pending {
			response, refusal := p.Wait()
			if refusal != nil {
				response = group.Refuse(parts[i].Request, topics, refusal.Code)
			}
			responses = append(responses, response)
		}
		response := group.Merge(request, responses)
		c.reportGroupLimit(group.IDOf(request), response)
		who.screenGroups(response)
		who.auditGroups(request, response)
		return c.write(correlationID, response)
	})
}

// awaitRebalance answers a JoinGroup or a SyncGroup. That waits for other members' requests, which must find room,
// so it gives up its frame and keeps nothing that was decoded from it.
func (c *conn) awaitRebalance(request kmsg.Request, pending *coordinator.Pending) error {
	id, correlationID, emptied := group.IDOf(request), c.request.CorrelationID, c.request.Key.Request()
	emptied.SetVersion(request.GetVersion())
	c.endRequest()
	return c.inOrder(false, func() error {
		_ = c.flush() // a failure has closed the connection
		response, refusal := pending.Wait()
		if refusal != nil {
			response = group.Refuse(emptied, nil, refusal.Code)
		}
		c.reportGroupLimit(id, response)
		return c.write(correlationID, response)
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
