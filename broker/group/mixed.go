package group

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/assignor"
	"millrace/broker/group/record"
)

// A consumer group serves classic members as followers of a leader that never shows: a JoinGroup
// is one step of reconciliation, a SyncGroup fetches the outcome, the member's epoch is its
// generation, and a Heartbeat says when another step is due.

func (s *State) joinMixed(entry *group, r joinRequest) *kmsg.JoinGroupResponse {
	g, id := entry.consumer, r.MemberID
	if id == "" {
		id = s.newConsumerID()
	}
	switch {
	case s.config.ConsumerMigration == MigrateNever:
		return joinError("", kerr.InconsistentGroupProtocol.Code)
	case s.isFull(g, id, r.InstanceID):
		return joinError("", kerr.GroupMaxSizeReached.Code)
	case r.ProtocolType != consumerProtocol || r.offered.firstShared(g.offers, g.classics) < 0:
		return joinError("", kerr.InconsistentGroupProtocol.Code)
	case r.needsInvitation():
		return joinError(id, kerr.MemberIDRequired.Code)
	}
	if r.InstanceID != nil && r.MemberID != "" {
		if _, refused := g.find(id, r.InstanceID); refused != nil {
			return joinError("", refused.code)
		}
	}
	subscription, ok := readSubscription(r.offered[0].Metadata)
	if !ok {
		return joinError("", kerr.InconsistentGroupProtocol.Code)
	}
	old := g.static(r.InstanceID)
	downgrade := old != nil && !old.Classic && g.classics == len(g.members)-1 && s.mayDowngrade(g)
	m := g.members[id]
	if m == nil {
		m = s.seat(g, id, r.InstanceID)
	}
	s.stepMixed(g, m, r, subscription, downgrade)
	return &kmsg.JoinGroupResponse{
		Generation: m.Epoch, ProtocolType: new(consumerProtocol), Protocol: nullable(r.offered[0].Name), MemberID: id,
	}
}

func (s *State) stepMixed(g *consumerGroup, m *consumer, r joinRequest, subscription kmsg.ConsumerMemberMetadata, downgrade bool) {
	next := m.Member
	next.InstanceID, next.Rack = cmp.Or(r.InstanceID, next.InstanceID), cmp.Or(text(subscription.Rack), next.Rack)
	next.ClientID, next.ClientHost = s.call.ClientID, s.call.ClientHost
	next.Topics, next.Regex = sortedSet(subscription.Topics), ""
	next.Classic, next.SessionTimeoutMillis, next.Protocols = true, r.SessionTimeoutMillis, r.offered
	if r.rebalanceTimeoutMillis != -1 {
		next.RebalanceTimeoutMillis = r.rebalanceTimeoutMillis
	}
	claimed := record.Owned{}
	for _, t := range subscription.OwnedPartitions {
		s.topics.own(claimed, t.Topic, t.Partitions, 0)
	}
	generation := g.epoch.Epoch
	resubscribed := s.describeAs(g, m, next).subscription
	s.refreshEpoch(g, resubscribed)
	switch {
	case downgrade && g.targetEpoch.Epoch < g.epoch.Epoch:
		s.rebalance(s.downgrade(g, generation))
	case downgrade:
		s.reconcile(g, m, resubscribed, claimed)
		s.downgrade(g, generation)
	default:
		s.refreshTarget(g)
		s.reconcile(g, m, resubscribed, claimed)
		s.refreshMatches(g, s.matchAge(g))
		s.stop(&m.join)
		s.keepConsumerAlive(g, m)
		s.start(&m.sync, millis(m.RebalanceTimeoutMillis), func() { s.fence(g, m) })
	}
}

// findClassic returns the classic member that a request names, or an error code.
func (g *consumerGroup) findClassic(id string, instanceID *string, generation int32) (*consumer, int16) {
	switch m, refused := g.find(id, instanceID); {
	case refused != nil:
		return nil, refused.code
	case !m.Classic:
		return nil, kerr.UnknownMemberID.Code
	case m.Epoch != generation:
		return nil, kerr.IllegalGeneration.Code
	default:
		return m, 0
	}
}

func (s *State) demandRejoin(g *consumerGroup, m *consumer) int16 {
	if !m.join.running() {
		s.start(&m.join, millis(m.RebalanceTimeoutMillis), func() { s.fence(g, m) })
	}
	return kerr.RebalanceInProgress.Code
}

func (s *State) syncMixed(g *consumerGroup, r *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	m, code := g.findClassic(r.MemberID, r.InstanceID, r.Generation)
	switch {
	case code != 0:
		return syncError(code)
	case namesOtherProtocol(r, consumerProtocol, m.Protocols[0].Name):
		return syncError(kerr.InconsistentGroupProtocol.Code)
	case m.Epoch < g.targetEpoch.Epoch && m.Progress != record.Revoking:
		return syncError(s.demandRejoin(g, m))
	}
	s.stop(&m.sync)
	s.keepConsumerAlive(g, m)
	return &kmsg.SyncGroupResponse{
		ProtocolType: r.ProtocolType, Protocol: r.Protocol,
		MemberAssignment: s.topics.writeAssignment(m.Assigned.Runs(), m.Protocols[0].Metadata),
	}
}

func (s *State) heartbeatMixed(g *consumerGroup, r *kmsg.HeartbeatRequest) int16 {
	m, code := g.findClassic(r.MemberID, r.InstanceID, r.Generation)
	if code != 0 {
		return code
	}
	s.keepConsumerAlive(g, m)
	heldByOther := func(p assignor.Partition) bool {
		_, own := m.Assigned[p]
		return !own && g.owners[p] > 0
	}
	released := m.Progress == record.Waiting && !slices.ContainsFunc(m.target, heldByOther)
	if released || m.Epoch < g.targetEpoch.Epoch || m.Progress == record.Revoking {
		return s.demandRejoin(g, m)
	}
	return 0
}

// leaveMixed removes members of either protocol, since administrators use LeaveGroup too.
func (s *State) leaveMixed(g *consumerGroup, leavers []kmsg.LeaveGroupResponseMember) {
	var members []*consumer
	seen := map[*consumer]bool{}
	for i, leaver := range leavers {
		id := leaver.MemberID
		if m := g.static(leaver.InstanceID); m != nil && id == "" {
			id = m.id
		}
		m, refused := g.find(id, leaver.InstanceID)
		if refused != nil {
			leavers[i].ErrorCode = refused.code
			continue
		}
		if leavers[i].ErrorCode = 0; !seen[m] {
			seen[m], members = true, append(members, m)
		}
	}
	if len(members) > 0 {
		s.fence(g, members...)
	}
}
