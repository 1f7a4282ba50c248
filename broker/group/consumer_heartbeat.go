package group

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/assignor"
	"millrace/broker/group/record"
)

type (
	heartbeatRequest  = kmsg.ConsumerGroupHeartbeatRequest
	heartbeatResponse = kmsg.ConsumerGroupHeartbeatResponse
)

func (s *State) consumerHeartbeat(r *heartbeatRequest) kmsg.Response {
	response, refused := (*heartbeatResponse)(nil), s.checkHeartbeat(r)
	switch {
	case refused != nil:
	case r.MemberEpoch == epochJoin:
		response, refused = s.joinConsumer(r)
	case r.MemberEpoch < 0:
		response, refused = s.leaveConsumer(r)
	default:
		response, refused = s.renewConsumer(r)
	}
	if refused != nil {
		return &heartbeatResponse{ErrorCode: refused.code, ErrorMessage: clip(refused.message)}
	}
	return response
}

// clip keeps a message that quotes a client's strings within the length that clients accept.
func clip(message string) *string {
	return nullable(strings.ToValidUTF8(message[:min(len(message), record.MaxStringBytes)], ""))
}

func (s *State) checkHeartbeat(r *heartbeatRequest) *refusal {
	blank := func(s *string) bool {
		return s != nil && strings.TrimFunc(*s, func(c rune) bool { return c <= ' ' }) == ""
	}
	joining, problem := r.MemberEpoch == epochJoin, ""
	switch {
	case blank(&r.MemberID) && (r.Version >= 1 || r.MemberEpoch > 0 || r.MemberEpoch == epochLeave):
		problem = "MemberId can't be empty."
	case blank(&r.Group):
		problem = "GroupId can't be empty."
	case blank(r.InstanceID):
		problem = "InstanceId can't be empty."
	case blank(r.RackID):
		problem = "RackId can't be empty."
	case joining && r.RebalanceTimeoutMillis == -1:
		problem = "RebalanceTimeoutMs must be provided in first request."
	case joining && (r.Topics == nil || len(r.Topics) > 0):
		problem = "TopicPartitions must be empty when (re-)joining."
	case joining && r.SubscribedTopicNames == nil && r.SubscribedTopicRegex == nil:
		problem = "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when (re-)joining."
	case r.MemberEpoch == epochPause && r.InstanceID == nil:
		problem = "InstanceId can't be null."
	case r.MemberEpoch < epochPause:
		problem = "MemberEpoch is invalid."
	case namesSize(r.SubscribedTopicNames)+len(text(r.RackID)) > s.config.MaxBytes:
		return refuse(kerr.MessageTooLarge, "The subscription exceeds group.max.bytes, which is %d.", s.config.MaxBytes)
	case r.ServerAssignor != nil && !slices.Contains(s.config.ConsumerAssignors, *r.ServerAssignor):
		return refuse(kerr.UnsupportedAssignor, "ServerAssignor %s is not supported. Supported assignors: %s.",
			*r.ServerAssignor, strings.Join(javaOrder(slices.Values(s.config.ConsumerAssignors)), ", "))
	default:
		return nil
	}
	return &refusal{kerr.InvalidRequest.Code, problem}
}

// joinConsumer stores nothing, the group's new type included, until every check has passed.
func (s *State) joinConsumer(r *heartbeatRequest) (*heartbeatResponse, *refusal) {
	var g *consumerGroup
	switch existing := s.groups[r.Group]; {
	case existing != nil && existing.consumer != nil:
		g = existing.consumer
	case existing != nil && !existing.empty():
		var refused *refusal
		if g, refused = s.planUpgrade(existing.classic); refused != nil {
			return nil, refused
		}
	case s.refusesGroup(r.Group):
		return nil, refuse(kerr.PolicyViolation, "There is no room for another group under max.groups.")
	default:
		g = newConsumerGroup(r.Group)
	}
	if s.isFull(g, r.MemberID, r.InstanceID) {
		return nil, s.refuseFull()
	}
	id := r.MemberID
	if id == "" {
		id = s.newConsumerID()
	}
	if old := g.static(r.InstanceID); old != nil && !old.Classic && old.Epoch != epochPause {
		return nil, refuse(kerr.UnreleasedInstanceID,
			"Static member %s with instance id %s cannot join the group because the instance id is owned by %s member.", id, *r.InstanceID, old.id)
	}
	if refused := g.checkRegex(r.SubscribedTopicRegex); refused != nil {
		return nil, refused
	}
	s.install(g)
	return s.advance(g, s.seat(g, id, r.InstanceID), r, claimsOf(r)), nil
}

func (s *State) refuseFull() *refusal {
	return refuse(kerr.GroupMaxSizeReached, "The consumer group has reached its maximum capacity of %d members.", s.config.ConsumerMaxSize)
}

// consumerGroup looks a group up. The format is the message for one that does not exist.
func (s *State) consumerGroup(id, format string) (*consumerGroup, *refusal) {
	switch g := s.groups[id]; {
	case g == nil:
		return nil, refuse(kerr.GroupIDNotFound, format, id)
	case g.consumer == nil:
		return nil, refuse(kerr.GroupIDNotFound, "Group %s is not a consumer group.", id)
	default:
		return g.consumer, nil
	}
}

func (s *State) renewConsumer(r *heartbeatRequest) (*heartbeatResponse, *refusal) {
	g, refused := s.consumerGroup(r.Group, "Consumer group %s not found.")
	if refused != nil {
		return nil, refused
	}
	if s.isFull(g, r.MemberID, r.InstanceID) {
		return nil, s.refuseFull()
	}
	m, refused := g.find(r.MemberID, r.InstanceID)
	if refused != nil {
		return nil, refused
	}
	claimed := claimsOf(r)
	if refused := m.checkEpoch(r.MemberEpoch, claimed); refused != nil {
		return nil, refused
	}
	if refused := g.checkRegex(r.SubscribedTopicRegex); refused != nil {
		return nil, refused
	}
	return s.advance(g, m, r, claimed), nil
}

// claimsOf is what the member says that it owns; nil if it does not say.
func claimsOf(r *heartbeatRequest) record.Owned {
	if r.Topics == nil {
		return nil
	}
	claimed := record.Owned{}
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			claimed[assignor.Partition{Topic: t.TopicID, Index: p}] = 0
		}
	}
	return claimed
}

// checkEpoch forgives a member that missed one reply, if it claims nothing that it has lost.
func (m *consumer) checkEpoch(epoch int32, claimed record.Owned) *refusal {
	if epoch == m.Epoch || epoch < m.Epoch && epoch == m.PreviousEpoch && claimed != nil && within(claimed, m.Assigned) {
		return nil
	}
	relation := "smaller"
	if epoch > m.Epoch {
		relation = "greater"
	}
	return refuse(kerr.FencedMemberEpoch, "The consumer group member has a %s member epoch (%d) than the one known by the "+
		"group coordinator (%d). The member must abandon all its partitions and rejoin.", relation, epoch, m.Epoch)
}

// advance serves a heartbeat that has passed its checks.
func (s *State) advance(g *consumerGroup, m *consumer, r *heartbeatRequest, claimed record.Owned) *heartbeatResponse {
	before, matchAge := m.Assigned, s.matchAge(g)
	changed := s.describeAs(g, m, s.updatedBy(m.Member, r))
	s.stop(&m.join, &m.sync)
	s.refreshEpoch(g, changed.target)
	s.refreshTarget(g)
	s.reconcile(g, m, changed.subscription, claimed)
	s.keepConsumerAlive(g, m)

	response := &heartbeatResponse{
		MemberID: new(m.id), MemberEpoch: m.Epoch, HeartbeatIntervalMillis: int32(s.config.ConsumerHeartbeatInterval.Milliseconds()),
	}
	// A client sends every field when it is unsure of what it has missed.
	full := r.RebalanceTimeoutMillis != -1 && (r.SubscribedTopicNames != nil || r.SubscribedTopicRegex != nil) && claimed != nil
	if full || !maps.Equal(before, m.Assigned) {
		response.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
		for _, run := range m.Assigned.Runs() {
			response.Assignment.Topics = append(response.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: run.TopicID, Partitions: run.Partitions})
		}
	}
	// Kafka matches expressions in the background, so its clients see the outcome one heartbeat later.
	s.refreshMatches(g, matchAge)
	return response
}

// updatedBy applies a heartbeat, in which null stands for no change.
func (s *State) updatedBy(m record.Member, r *heartbeatRequest) record.Member {
	m.ClientID, m.ClientHost = s.call.ClientID, s.call.ClientHost
	m.Classic, m.SessionTimeoutMillis, m.Protocols = false, 0, nil
	if r.InstanceID != nil {
		m.InstanceID = r.InstanceID
	}
	if r.RackID != nil {
		m.Rack = *r.RackID
	}
	if r.RebalanceTimeoutMillis != -1 {
		m.RebalanceTimeoutMillis = r.RebalanceTimeoutMillis
	}
	if r.ServerAssignor != nil {
		m.Assignor = *r.ServerAssignor
	}
	if r.SubscribedTopicNames != nil {
		m.Topics = sortedSet(r.SubscribedTopicNames)
	}
	if r.SubscribedTopicRegex != nil {
		m.Regex = *r.SubscribedTopicRegex
	}
	return m
}

func (s *State) leaveConsumer(r *heartbeatRequest) (*heartbeatResponse, *refusal) {
	g, refused := s.consumerGroup(r.Group, "Group %s not found.")
	if refused != nil {
		return nil, refused
	}
	m, refused := g.find(r.MemberID, r.InstanceID)
	if refused != nil {
		return nil, refused
	}
	if r.MemberEpoch == epochLeave {
		s.fence(g, m)
	} else {
		// Its successor starts from epoch 0, and may commit for all that it inherits.
		paused := record.Current{Epoch: epochPause, PreviousEpoch: m.PreviousEpoch, Progress: m.Progress, Assigned: record.Owned{}}
		for p := range m.Assigned {
			paused.Assigned[p] = 0
		}
		s.stop(&m.revocation)
		s.setCurrent(g, m, paused)
	}
	return &heartbeatResponse{MemberID: new(r.MemberID), MemberEpoch: r.MemberEpoch}, nil
}
