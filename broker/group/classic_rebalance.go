package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// minJoinRetry keeps members with a rebalance timeout of zero from making the timer spin.
const minJoinRetry = 100 * time.Millisecond

// rebalance starts a rebalance, or ends the wait of the one under way if all have joined.
func (s *State) rebalance(g *classicGroup) {
	switch g.phase {
	case preparing:
		if !g.initial && g.allJoined() {
			s.completeJoin(g)
		}
		return
	case empty:
		delay := s.config.InitialRebalanceDelay
		s.enter(g, preparing)
		s.delayFirstJoin(g, delay, g.rebalanceTimeout()-delay)
		return
	case completing:
		s.distribute(g, nil, kerr.RebalanceInProgress.Code)
	case stable:
	}
	s.enter(g, preparing)
	if g.allJoined() {
		s.completeJoin(g)
	} else {
		s.start(&g.deadline, g.rebalanceTimeout(), func() { s.completeJoin(g) })
	}
}

// delayFirstJoin waits again for as long as members keep coming, within the rebalance timeout.
func (s *State) delayFirstJoin(g *classicGroup, delay, remaining time.Duration) {
	s.start(&g.deadline, delay, func() {
		if g.newcomer && remaining > 0 {
			g.newcomer = false
			s.delayFirstJoin(g, min(s.config.InitialRebalanceDelay, remaining), remaining-delay)
		} else {
			s.completeJoin(g)
		}
	})
}

// completeJoin begins the next generation. Static members stay in it even if they did not rejoin.
func (s *State) completeJoin(g *classicGroup) {
	s.stop(&g.deadline)
	s.removeWhere(g, func(m *classicMember) bool { return m.join == nil && m.instanceID == nil })
	members := g.bySeniority()
	if len(members) == 0 {
		g.generation, g.protocol = g.generation+1, nil
		g.readSubscriptions()
		s.enter(g, empty)
		s.writeClassicGroup(g)
		return
	}
	if g.joining == 0 {
		s.start(&g.deadline, max(g.rebalanceTimeout(), minJoinRetry), func() { s.completeJoin(g) })
		return
	}
	if g.leader.join == nil {
		g.leader = members[slices.IndexFunc(members, func(m *classicMember) bool { return m.join != nil })]
	}
	g.generation, g.protocol = g.generation+1, new(g.chooseProtocol())
	g.readSubscriptions()
	s.enter(g, completing)
	for _, m := range members {
		s.answerJoin(g, m, g.joinResponse(m))
		m.fresh, m.synced = false, false
		s.keepClassicAlive(g, m)
	}
	s.start(&g.deadline, g.rebalanceTimeout(), func() {
		if s.removeWhere(g, func(m *classicMember) bool { return !m.synced }) {
			s.rebalance(g)
		}
	})
}

// removeWhere goes from the youngest to the oldest, so that the lead passes at most twice.
func (s *State) removeWhere(g *classicGroup, doomed func(*classicMember) bool) (removed bool) {
	for _, m := range slices.Backward(g.bySeniority()) {
		if doomed(m) {
			s.removeClassicMember(g, m)
			removed = true
		}
	}
	return removed
}

func (s *State) keepClassicAlive(g *classicGroup, m *classicMember) {
	s.start(&m.session, millis(m.sessionTimeoutMillis), func() { s.expireClassicMember(g, m) })
}

func (s *State) expireClassicMember(g *classicGroup, m *classicMember) {
	if !m.fresh && (m.join != nil || m.sync != nil) {
		return // it cannot send heartbeats while it waits, and its reply restarts the timer
	}
	s.removeClassicMember(g, m)
	if g.phase != preparing {
		s.rebalance(g)
	} else if g.allJoined() {
		s.completeJoin(g)
	}
}

func (s *State) syncGroup(r *kmsg.SyncGroupRequest) {
	var response *kmsg.SyncGroupResponse
	switch g := s.groups[r.Group]; {
	case lacksProtocol(r):
		response = syncError(kerr.InconsistentGroupProtocol.Code)
	case r.Group == "":
		response = syncError(kerr.InvalidGroupID.Code)
	case g == nil:
		response = syncError(kerr.UnknownMemberID.Code)
	case g.consumer != nil:
		response = s.syncMixed(g.consumer, r)
	default:
		response = s.syncClassic(g.classic, r)
	}
	if response != nil {
		s.reply(s.caller(r), response)
	}
}

func syncError(code int16) *kmsg.SyncGroupResponse { return &kmsg.SyncGroupResponse{ErrorCode: code} }

func namesOtherProtocol(r *kmsg.SyncGroupRequest, protocolType, protocol string) bool {
	return r.ProtocolType != nil && *r.ProtocolType != protocolType || r.Protocol != nil && *r.Protocol != protocol
}

// syncClassic returns nil if the request has become a member's waiter.
func (s *State) syncClassic(g *classicGroup, r *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	m, code := g.findAt(r.MemberID, r.InstanceID, r.Generation)
	switch {
	case code != 0:
		return syncError(code)
	case g.protocol != nil && namesOtherProtocol(r, g.protocolType, *g.protocol),
		r.ProtocolType != nil && *r.ProtocolType != g.protocolType:
		return syncError(kerr.InconsistentGroupProtocol.Code)
	case g.phase == preparing:
		return syncError(kerr.RebalanceInProgress.Code)
	}
	m.synced = true
	if g.phase == stable {
		return g.syncResponse(m)
	}
	s.answerSync(m, syncError(kerr.RebalanceInProgress.Code)) // a request that the client gave up on
	m.sync = s.caller(r)
	if m == g.leader {
		assignments := map[string][]byte{}
		for _, a := range r.GroupAssignment {
			assignments[a.MemberID] = a.MemberAssignment
		}
		if s.assignmentsOutgrow(g, assignments) {
			s.distribute(g, nil, kerr.MessageTooLarge.Code)
			s.rebalance(g)
			return nil
		}
		s.distribute(g, assignments, 0)
		s.writeClassicGroup(g)
		s.enter(g, stable)
	}
	return nil
}

// distribute sets every member's assignment, and answers those that wait for theirs.
func (s *State) distribute(g *classicGroup, assignments map[string][]byte, code int16) {
	for _, m := range g.bySeniority() {
		m.assignment = bytes.Clone(assignments[m.id])
		if m.sync == nil {
			continue
		}
		if code == 0 {
			s.answerSync(m, g.syncResponse(m))
		} else {
			s.answerSync(m, syncError(code))
		}
		s.keepClassicAlive(g, m)
	}
}

func (g *classicGroup) syncResponse(m *classicMember) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ProtocolType: nullable(g.protocolType), Protocol: g.protocol, MemberAssignment: m.assignment}
}

func (s *State) heartbeat(r *kmsg.HeartbeatRequest) int16 {
	g := s.groups[r.Group]
	switch {
	case r.Group == "":
		return kerr.InvalidGroupID.Code
	case g == nil:
		return kerr.UnknownMemberID.Code
	case g.consumer != nil:
		return s.heartbeatMixed(g.consumer, r)
	}
	m, code := g.classic.findAt(r.MemberID, r.InstanceID, r.Generation)
	if code != 0 {
		return code
	}
	s.keepClassicAlive(g.classic, m)
	if g.classic.phase == preparing {
		return kerr.RebalanceInProgress.Code
	}
	return 0
}

func (s *State) leaveGroup(r *kmsg.LeaveGroupRequest) kmsg.Response {
	if r.Group == "" {
		return &kmsg.LeaveGroupResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	named := r.Members
	if r.Version < 3 {
		named = []kmsg.LeaveGroupRequestMember{{MemberID: r.MemberID}}
	}
	leavers := make([]kmsg.LeaveGroupResponseMember, len(named))
	for i, m := range named {
		leavers[i] = kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: kerr.UnknownMemberID.Code}
	}
	if g := s.groups[r.Group]; g != nil && g.consumer != nil {
		s.leaveMixed(g.consumer, leavers)
	} else if g != nil {
		s.leaveClassic(g.classic, leavers)
	}
	if r.Version < 3 {
		return &kmsg.LeaveGroupResponse{ErrorCode: leavers[0].ErrorCode}
	}
	return &kmsg.LeaveGroupResponse{Members: leavers}
}

func (s *State) leaveClassic(g *classicGroup, leavers []kmsg.LeaveGroupResponseMember) {
	changed := false
	for i, leaver := range leavers {
		id := leaver.MemberID
		if m := g.static(leaver.InstanceID); m != nil && id == "" {
			id = m.id // an administrator names the instance alone
		}
		m, code := g.find(id, leaver.InstanceID)
		if s.uninvite(g, id) {
			code = 0
		} else if m != nil {
			s.removeClassicMember(g, m)
		}
		leavers[i].ErrorCode, changed = code, changed || code == 0
	}
	if changed && g.phase != empty {
		s.rebalance(g)
	}
}

func lacksProtocol(r *kmsg.SyncGroupRequest) bool {
	return r.Version >= 5 && (r.ProtocolType == nil || r.Protocol == nil)
}
