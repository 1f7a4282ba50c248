//go:build compat

package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type phase int

const (
	stable phase = iota
	preparing
	completing
)

// classic drives a classic group, whose first member leads. A broker gives no sign that it is holding
// a request, so only those are left waiting whose effect DescribeGroups shows.
type classic struct {
	*group
	phase        phase
	protocolType string
}

func classicSteps(s *sequence) []func() {
	c := &classic{group: newGroup(s), protocolType: pick(s, "consumer", "consumer", "connect")}
	return append(c.steps(), c.rebalance, c.rebalance, c.sync, c.sync, c.sync, c.rejoin, c.joinBadly, c.heartbeat, c.heartbeat, c.leave)
}

func (c *classic) join(m member) *kmsg.JoinGroupRequest {
	subscription := (&kmsg.ConsumerMemberMetadata{Topics: []string{"apples"}}).AppendTo(nil)
	request := &kmsg.JoinGroupRequest{
		Version: c.version(kmsg.JoinGroup), Group: c.name, MemberID: m.id, InstanceID: m.instance, ProtocolType: c.protocolType,
		SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}, {Name: "sticky", Metadata: subscription}},
	}
	if m.instance != nil {
		request.Version = max(request.Version, 5)
	}
	return request
}

// rebalance takes in a newcomer if there is room, and has every member join again.
func (c *classic) rebalance() {
	var replies []func() kmsg.Response
	old := c.members
	if len(old) < 3 {
		replies = append(replies, c.arrive())
	} else if c.phase != preparing {
		return
	}
	for _, m := range slices.Backward(old) {
		replies = append(replies, c.post(c.join(*m)))
	}
	for i, reply := range replies {
		joined, m := reply().(*kmsg.JoinGroupResponse), c.members[len(c.members)-1-i]
		m.id, m.epoch = joined.MemberID, joined.Generation
	}
	c.phase = completing
}

func (c *classic) arrive() func() kmsg.Response {
	m := &member{instance: pick(c.sequence, nil, nil, new(fmt.Sprint("static", c.sent)))}
	request := c.join(*m)
	if request.Version >= 4 && m.instance == nil {
		request.MemberID = c.do(request).(*kmsg.JoinGroupResponse).MemberID
	}
	reply := c.post(request)
	for _, b := range c.sides() {
		await(c.T, b, &kmsg.DescribeGroupsRequest{Groups: []string{c.name}}, func(r *kmsg.DescribeGroupsResponse) bool {
			return len(r.Groups[0].Members) > len(c.members)
		})
	}
	if len(c.members) > 0 {
		c.phase = preparing
		pick(c.sequence, c.heartbeat, c.sync, c.commit, c.describe, c.list)()
	}
	c.members = append(c.members, m)
	return reply
}

// rejoin is answered at once: a follower asks again, or a static member comes back.
func (c *classic) rejoin() {
	if c.phase != stable || len(c.members) == 0 {
		return
	}
	switch m := pick(c.sequence, c.members...); {
	case m.instance != nil:
		old := *m
		m.id = c.do(c.join(member{instance: m.instance})).(*kmsg.JoinGroupResponse).MemberID
		c.do(c.join(old))
	case m != c.members[0]:
		c.do(c.join(*m))
	}
}

func (c *classic) joinBadly() {
	request := c.join(member{})
	switch n := c.random.IntN(6); {
	case n == 0:
		request.Group = ""
	case n == 1:
		request.SessionTimeoutMillis = pick[int32](c.sequence, 5999, 1_800_001, -1)
	case n == 2:
		request.Protocols = nil
	case n == 3 && len(c.members) > 0:
		request.ProtocolType = "other"
	case n == 4 && len(c.members) > 0:
		request.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "odd"}}
	default:
		request.MemberID, request.Group = "stranger", c.id()
	}
	c.do(request)
}

func (c *classic) sync() {
	s, m := c.sequence, c.someone()
	if c.phase == completing && m.id != "stranger" { // a follower would wait
		m.id, m.instance = c.members[0].id, c.members[0].instance
	}
	request := &kmsg.SyncGroupRequest{
		Version: s.version(kmsg.SyncGroup), Group: rarely(s, c.name, "", "absent"), MemberID: m.id, InstanceID: m.instance, Generation: m.epoch,
		ProtocolType: rarely(s, &c.protocolType, nil, new("other")), Protocol: rarely(s, new("range"), nil, new("sticky")),
	}
	for i, other := range c.members {
		if !s.oneIn(6) {
			request.GroupAssignment = append(request.GroupAssignment,
				kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: []byte{byte(i)}})
		}
	}
	if s.do(request).(*kmsg.SyncGroupResponse).ErrorCode == 0 {
		c.phase = stable
	}
}

func (c *classic) heartbeat() {
	m := c.someone()
	c.do(&kmsg.HeartbeatRequest{
		Version: c.version(kmsg.Heartbeat), Group: rarely(c.sequence, c.id(), ""), MemberID: m.id,
		InstanceID: m.instance, Generation: m.epoch,
	})
}

// leave takes the newest member, since Kafka picks a new leader by the hash of a random id.
func (c *classic) leave() {
	s, m := c.sequence, member{id: "stranger"}
	if len(c.members) > 0 {
		m = rarely(s, *c.members[len(c.members)-1], m)
	}
	request := &kmsg.LeaveGroupRequest{Version: s.version(kmsg.LeaveGroup), Group: rarely(s, c.id(), ""), MemberID: m.id}
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: rarely(s, m.id, ""), InstanceID: rarely(s, m.instance, new("unknown"))}}
	if s.oneIn(4) {
		request.Members = append(request.Members, kmsg.LeaveGroupRequestMember{MemberID: "another"})
	}
	reply := s.do(request).(*kmsg.LeaveGroupResponse)
	if reply.ErrorCode == 0 && (request.Version < 3 || len(reply.Members) > 0 && reply.Members[0].ErrorCode == 0) && len(c.members) > 0 {
		c.members, c.phase = c.members[:len(c.members)-1], preparing
	}
}
