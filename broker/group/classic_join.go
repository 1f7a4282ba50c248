package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

// freshMemberTimeout is how long a new member may wait for its first generation. Its client may
// have given up and joined again under another id.
const freshMemberTimeout = 5 * time.Minute

// joinRequest is a JoinGroup request with what it needs to outlive its frame.
type joinRequest struct {
	*kmsg.JoinGroupRequest
	waiter                 *waiter
	offered                protocols
	rebalanceTimeoutMillis int32
}

// needsInvitation reports whether the client must first be told its member id, so that a retry
// after a lost reply adds no second member.
func (r joinRequest) needsInvitation() bool {
	return r.MemberID == "" && r.InstanceID == nil && r.Version >= 4
}

func joinError(memberID string, code int16) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: code, Generation: -1, MemberID: memberID}
}

func (s *State) joinGroup(request *kmsg.JoinGroupRequest) {
	r := joinRequest{request, s.caller(request), protocolsOf(request), request.RebalanceTimeoutMillis}
	if r.Version == 0 {
		r.rebalanceTimeoutMillis = r.SessionTimeoutMillis
	}
	if response := s.join(r); response != nil {
		s.reply(r.waiter, response)
	}
}

// join returns nil if the request has become a member's waiter.
func (s *State) join(r joinRequest) *kmsg.JoinGroupResponse {
	g, timeout := s.groups[r.Group], millis(r.SessionTimeoutMillis)
	switch {
	case r.Group == "":
		return joinError(r.MemberID, kerr.InvalidGroupID.Code)
	case timeout < s.config.MinSessionTimeout || timeout > s.config.MaxSessionTimeout:
		return joinError(r.MemberID, kerr.InvalidSessionTimeout.Code)
	case g != nil && g.classic != nil:
		return s.joinClassic(g.classic, r)
	case r.offered.size() > s.config.MaxBytes:
		return joinError(r.MemberID, kerr.MessageTooLarge.Code)
	case g != nil && !g.empty():
		return s.joinMixed(g, r)
	case r.MemberID != "":
		return joinError(r.MemberID, kerr.UnknownMemberID.Code)
	case s.refusesGroup(r.Group):
		return joinError(r.MemberID, kerr.PolicyViolation.Code)
	case g != nil:
		s.eraseMembership(g)
		g.classic = &classicGroup{id: g.id, since: s.now.UnixMilli()}
	}
	g = s.ensureGroup(r.Group)
	s.writeClassicGroup(g.classic)
	return s.joinClassic(g.classic, r)
}

// fewestInvitations may be open even in a small group, since clients that restart leave theirs behind.
const fewestInvitations = 1000

func (s *State) joinClassic(g *classicGroup, r joinRequest) *kmsg.JoinGroupResponse {
	switch {
	case !s.hasRoom(g, r.MemberID):
		if m := g.members[r.MemberID]; m != nil {
			s.removeClassicMember(g, m)
		}
		s.uninvite(g, r.MemberID)
		return joinError("", kerr.GroupMaxSizeReached.Code)
	case !g.supports(r.ProtocolType, r.offered):
		return joinError(r.MemberID, kerr.InconsistentGroupProtocol.Code)
	case s.outgrows(g, r):
		return joinError(r.MemberID, kerr.MessageTooLarge.Code)
	case r.needsInvitation() && len(g.invited) >= max(s.config.MaxSize, fewestInvitations):
		return joinError("", kerr.GroupMaxSizeReached.Code)
	case r.needsInvitation():
		return joinError(s.invite(g, millis(r.SessionTimeoutMillis)), kerr.MemberIDRequired.Code)
	case r.MemberID == "" && r.InstanceID == nil:
		s.admit(g, r, s.newClassicID(s.call.ClientID))
	case r.MemberID == "" && g.static(r.InstanceID) == nil:
		s.admit(g, r, s.newClassicID(*r.InstanceID))
	case r.MemberID == "":
		s.replaceStatic(g, g.static(r.InstanceID), r)
	case g.invited[r.MemberID] == nil:
		return s.rejoin(g, r)
	case r.InstanceID != nil: // only dynamic members are invited
		return joinError("", kerr.UnknownServerError.Code)
	default:
		s.uninvite(g, r.MemberID)
		s.admit(g, r, r.MemberID)
	}
	return nil
}

// hasRoom counts only those who have rejoined during a rebalance, so an oversized group shrinks.
func (s *State) hasRoom(g *classicGroup, id string) bool {
	m := g.members[id]
	if g.phase == preparing {
		return m != nil && m.join != nil || g.joining < s.config.MaxSize
	}
	return m != nil || len(g.members) < s.config.MaxSize
}

func (s *State) invite(g *classicGroup, timeout time.Duration) string {
	id, t := s.newClassicID(s.call.ClientID), new(timer)
	put(&g.invited, id, t)
	s.start(t, timeout, func() {
		s.uninvite(g, id)
		if g.phase == preparing && g.allJoined() {
			s.completeJoin(g)
		}
	})
	return id
}

func (s *State) admit(g *classicGroup, r joinRequest, id string) {
	m := &classicMember{id: id, instanceID: r.InstanceID, clientID: s.call.ClientID, clientHost: s.call.ClientHost, fresh: true}
	g.protocolType = r.ProtocolType
	g.newcomer = g.newcomer || g.phase == preparing && g.initial
	s.addClassicMember(g, m)
	s.await(g, m, r)
	s.start(&m.session, freshMemberTimeout, func() { s.expireClassicMember(g, m) })
	s.rebalance(g)
}

// await takes a member's new terms, and parks its request.
func (s *State) await(g *classicGroup, m *classicMember, r joinRequest) {
	s.answerJoin(g, m, joinError(m.id, kerr.RebalanceInProgress.Code)) // a request that the client gave up on
	m.protocols.count(&g.offers, -1)
	r.offered.count(&g.offers, 1)
	g.memberBytes += r.offered.size() - m.protocols.size()
	m.protocols, m.join = r.offered, r.waiter
	m.sessionTimeoutMillis, m.rebalanceTimeoutMillis = r.SessionTimeoutMillis, r.rebalanceTimeoutMillis
	g.joining++
}

func (s *State) rejoin(g *classicGroup, r joinRequest) *kmsg.JoinGroupResponse {
	m, code := g.find(r.MemberID, r.InstanceID)
	if code != 0 {
		return joinError(r.MemberID, code)
	}
	// A stable group's leader rejoins when it has seen the topics change.
	mayHaveLostReply := g.phase == completing || g.phase == stable && m != g.leader
	if mayHaveLostReply && slices.EqualFunc(m.protocols, r.offered, record.Protocol.Equal) {
		return g.joinResponse(m)
	}
	s.await(g, m, r)
	s.rebalance(g)
	return nil
}

// replaceStatic gives a restarted instance its predecessor's place, without a rebalance if it can.
func (s *State) replaceStatic(g *classicGroup, m *classicMember, r joinRequest) {
	formerLeader := g.leader.id
	s.dismiss(g, m, m.id, kerr.FencedInstanceID)
	delete(g.members, m.id)
	m.id, m.fresh = s.newClassicID(*r.InstanceID), false
	g.members[m.id] = m
	s.await(g, m, r)
	s.keepClassicAlive(g, m)
	if g.phase != stable || g.chooseProtocol() != text(g.protocol) {
		s.rebalance(g)
		return
	}
	s.writeClassicGroup(g)
	response := g.joinResponse(m)
	if r.Version >= 9 {
		response.SkipAssignment = m == g.leader
	} else {
		// An older client would compute an assignment if it knew that it leads.
		response.LeaderID, response.Members = formerLeader, nil
	}
	s.answerJoin(g, m, response)
}

func (g *classicGroup) joinResponse(m *classicMember) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: g.generation, ProtocolType: nullable(g.protocolType), Protocol: nullable(text(g.protocol)),
		LeaderID: g.leader.id, MemberID: m.id,
	}
	if m == g.leader {
		for _, other := range g.bySeniority() {
			response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
				MemberID: other.id, InstanceID: other.instanceID, ProtocolMetadata: other.protocols.metadata(g.protocol),
			})
		}
	}
	return response
}
