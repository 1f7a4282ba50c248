//go:build compat

package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type ownedTopics = []kmsg.ConsumerGroupHeartbeatRequestTopic

// consumers drives a group of Kafka 4's protocol. Its members choose the range assignor, since the
// uniform one is free to pick other partitions than Kafka's.
type consumers struct {
	*group
	owned map[string]ownedTopics
}

func consumerSteps(s *sequence) []func() {
	c := &consumers{newGroup(s), map[string]ownedTopics{}}
	return append(c.steps(), c.join, c.join, c.beat, c.beat, c.beat, c.beat, c.beat, c.beat, c.leave, c.joinAlone)
}

func (c *consumers) request(m member) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: c.version(kmsg.ConsumerGroupHeartbeat), Group: c.name, MemberID: m.id, InstanceID: m.instance, MemberEpoch: m.epoch, RebalanceTimeoutMillis: -1,
	}
}

func (c *consumers) subscription() []string {
	return pick(c.sequence, []string{"apples"}, []string{"pears", "apples"}, []string{"pears", "absent"})
}

func (c *consumers) joining(m member) *kmsg.ConsumerGroupHeartbeatRequest {
	s, request := c.sequence, c.request(m)
	request.RebalanceTimeoutMillis, request.Topics = rarely[int32](s, 600_000, -1), rarely(s, ownedTopics{}, nil)
	request.SubscribedTopicNames, request.RackID = rarely(s, c.subscription(), nil), rarely(s, nil, new("east"), new(""))
	request.ServerAssignor, request.SubscribedTopicRegex = rarely(s, new("range"), new("odd")), rarely(s, nil, new("("))
	return request
}

func (c *consumers) join() {
	m := member{id: pick(c.sequence, "a", "b", "c")}
	if c.oneIn(3) {
		m = member{id: pick(c.sequence, "static-x", "static-y"), instance: new("static")}
	}
	c.send(c.joining(m))
}

// joinAlone leaves the id and the assignor to the broker, in a group in which they cannot matter.
func (c *consumers) joinAlone() {
	request := c.joining(member{})
	request.Group, request.ServerAssignor = rarely(c.sequence, fmt.Sprint(c.name, "-alone-", c.sent), "", " "), nil
	c.do(request)
}

func (c *consumers) beat() {
	request := c.request(c.someone())
	request.Topics = pick(c.sequence, c.owned[request.MemberID], c.owned[request.MemberID], nil)
	if c.oneIn(6) {
		request.SubscribedTopicNames = c.subscription()
	}
	if request.MemberEpoch != 0 {
		c.send(request)
	}
}

func (c *consumers) leave() {
	request := c.request(c.someone())
	request.MemberEpoch = rarely(c.sequence, pick[int32](c.sequence, -1, -1, -2), -3)
	c.send(request)
}

func (c *consumers) send(request *kmsg.ConsumerGroupHeartbeatRequest) {
	reply, id := c.do(request).(*kmsg.ConsumerGroupHeartbeatResponse), request.MemberID
	if reply.ErrorCode == 0 || reply.ErrorCode == kerr.UnknownMemberID.Code {
		c.members = slices.DeleteFunc(c.members, func(m *member) bool { return m.id == id })
	}
	if reply.ErrorCode == 0 && reply.MemberEpoch > 0 {
		c.members = append(c.members, &member{id, request.InstanceID, reply.MemberEpoch})
	}
	if reply.Assignment != nil {
		c.owned[id] = ownedTopics{}
		for _, t := range reply.Assignment.Topics {
			c.owned[id] = append(c.owned[id], kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
	}
}
