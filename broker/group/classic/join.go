package classic

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
	"millrace/broker/group/record"
)

const (
	// newMemberTimeout is how long a new member may wait for its first generation. Its client may
	// have given up and joined again under another id.
	newMemberTimeout = 5 * time.Minute
	// minPendingLimit pending members are allowed even in a small group, since clients that restart leave theirs behind.
	minPendingLimit = 1000
)

// JoinRequest is a JoinGroup request whose protocols may be kept after its buffer is reused.
type JoinRequest struct {
	kmsg.JoinGroupRequest
	Supported Protocols // without duplicates
}

// NewJoinRequest copies a request, and gives version 0 the rebalance timeout that it lacks.
func NewJoinRequest(request *kmsg.JoinGroupRequest) *JoinRequest {
	r, seen := &JoinRequest{JoinGroupRequest: *request}, map[string]bool{}
	if r.Version == 0 {
		r.RebalanceTimeoutMillis = r.SessionTimeoutMillis
	}
	for _, p := range r.Protocols {
		if !seen[p.Name] {
			seen[p.Name] = true
			r.Supported = append(r.Supported, record.Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		}
	}
	return r
}

// NeedsMemberID reports whether the client must first be told its member id, so that a retry
// after a lost response adds no second member.
func (r *JoinRequest) NeedsMemberID() bool {
	return r.MemberID == "" && r.InstanceID == nil && r.Version >= 4
}

// JoinError is the response to a JoinGroup that failed.
func JoinError(memberID string, code int16) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: code, Generation: -1, MemberID: memberID}
}

// Join serves a JoinGroup. It returns nil if the group will send the response itself, now or later.
func (g *Group) Join(r *JoinRequest) kmsg.Response {
	switch {
	case !g.hasRoom(r.MemberID):
		if m := g.Members[r.MemberID]; m != nil {
			g.remove(m)
		}
		g.removePending(r.MemberID)
		return JoinError("", kerr.GroupMaxSizeReached.Code)
	case !g.supports(r):
		return JoinError(r.MemberID, kerr.InconsistentGroupProtocol.Code)
	case g.exceedsMaxBytes(r):
		return JoinError(r.MemberID, kerr.MessageTooLarge.Code)
	case r.NeedsMemberID() && len(g.pending) >= max(g.env.Config.MaxSize, minPendingLimit):
		return JoinError("", kerr.GroupMaxSizeReached.Code)
	case r.NeedsMemberID():
		return JoinError(g.addPending(base.Millis(r.SessionTimeoutMillis)), kerr.MemberIDRequired.Code)
	case r.MemberID == "" && r.InstanceID == nil:
		g.joinNew(r, newMemberID(g.env, g.env.Call.ClientID))
	case r.MemberID == "" && g.static(r.InstanceID) == nil:
		g.joinNew(r, newMemberID(g.env, *r.InstanceID))
	case r.MemberID == "":
		g.replaceStatic(g.static(r.InstanceID), r)
	case g.pending[r.MemberID] == nil:
		return g.rejoin(r)
	case r.InstanceID != nil: // only dynamic members are ever pending
		return JoinError("", kerr.UnknownServerError.Code)
	default:
		g.removePending(r.MemberID)
		g.joinNew(r, r.MemberID)
	}
	return nil
}

func newMemberID(env *base.Env, prefix string) string {
	b := env.NewUUID()
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// hasRoom applies group.max.size. During a rebalance only members that have rejoined count, so an oversized group shrinks.
func (g *Group) hasRoom(id string) bool {
	m := g.Members[id]
	if g.state == preparing {
		return m != nil && m.join != nil || g.joining < g.env.Config.MaxSize
	}
	return m != nil || len(g.Members) < g.env.Config.MaxSize
}

func (g *Group) supports(r *JoinRequest) bool {
	if g.state == empty {
		return r.ProtocolType != "" && len(r.Supported) > 0
	}
	return r.ProtocolType == g.ProtocolType && r.Supported.FirstShared(g.supporters, len(g.Members)) >= 0
}

// exceedsMaxBytes applies group.max.bytes to a join. A member that is no larger than before is
// accepted even if the limit has been lowered, so that it can come back without a rebalance.
func (g *Group) exceedsMaxBytes(r *JoinRequest) bool {
	joiner := Member{InstanceID: r.InstanceID, ClientID: g.env.Call.ClientID, ClientHost: g.env.Call.ClientHost, Protocols: r.Supported}
	growth := joiner.size()
	if m := cmp.Or(g.static(r.InstanceID), g.Members[r.MemberID]); m != nil {
		growth = r.Supported.Size() - m.Protocols.Size()
	}
	return growth > 0 && g.memberBytes+growth > g.env.Config.MaxBytes
}

// addPending returns a new member id, which is valid for the timeout.
func (g *Group) addPending(timeout time.Duration) string {
	id, t := newMemberID(g.env, g.env.Call.ClientID), new(machine.Timer)
	base.Put(&g.pending, id, t)
	g.env.Start(t, timeout, func() {
		g.removePending(id)
		if g.state == preparing && g.allJoined() {
			g.completeJoin()
		}
	})
	return id
}

func (g *Group) joinNew(r *JoinRequest, id string) {
	m := &Member{ID: id, InstanceID: r.InstanceID, ClientID: g.env.Call.ClientID, ClientHost: g.env.Call.ClientHost, isNew: true}
	g.ProtocolType = r.ProtocolType
	g.memberAdded = g.memberAdded || g.state == preparing && g.initial
	g.add(m)
	g.parkJoin(m, r)
	g.env.Start(&m.session, newMemberTimeout, func() { g.expire(m) })
	g.Rebalance()
}

// parkJoin takes a member's new protocols and timeouts, and leaves its request waiting.
func (g *Group) parkJoin(m *Member, r *JoinRequest) {
	g.answerJoin(m, JoinError(m.ID, kerr.RebalanceInProgress.Code)) // a request that the client gave up on
	m.Protocols.Count(&g.supporters, -1)
	r.Supported.Count(&g.supporters, 1)
	g.memberBytes += r.Supported.Size() - m.Protocols.Size()
	m.Protocols, m.join = r.Supported, &waiter{g.env.Call.Token, r.Version}
	m.SessionTimeoutMillis, m.RebalanceTimeoutMillis = r.SessionTimeoutMillis, r.RebalanceTimeoutMillis
	g.joining++
}

func (g *Group) rejoin(r *JoinRequest) kmsg.Response {
	m, code := g.find(r.MemberID, r.InstanceID)
	if code != 0 {
		return JoinError(r.MemberID, code)
	}
	// A stable group's leader rejoins when it has seen the topics change.
	mayHaveLostResponse := g.state == completing || g.state == stable && m != g.leader
	if mayHaveLostResponse && slices.EqualFunc(m.Protocols, r.Supported, record.Protocol.Equal) {
		return g.joinResponse(m)
	}
	g.parkJoin(m, r)
	g.Rebalance()
	return nil
}

// replaceStatic gives a restarted static member a new id, without a rebalance if it can.
func (g *Group) replaceStatic(m *Member, r *JoinRequest) {
	formerLeader := g.leader.ID
	g.failWaiters(m, m.ID, kerr.FencedInstanceID)
	delete(g.Members, m.ID)
	m.ID, m.isNew = newMemberID(g.env, *r.InstanceID), false
	g.Members[m.ID] = m
	g.parkJoin(m, r)
	g.keepAlive(m)
	if g.state != stable || g.chooseProtocol() != base.Text(g.Protocol) {
		g.Rebalance()
		return
	}
	g.Save()
	response := g.joinResponse(m)
	if r.Version >= 9 {
		response.SkipAssignment = m == g.leader
	} else {
		// An older client would compute an assignment if it knew that it leads.
		response.LeaderID, response.Members = formerLeader, nil
	}
	g.answerJoin(m, response)
}

func (g *Group) joinResponse(m *Member) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: g.Generation, ProtocolType: base.Nullable(g.ProtocolType), Protocol: base.Nullable(base.Text(g.Protocol)),
		LeaderID: g.leader.ID, MemberID: m.ID,
	}
	if m == g.leader {
		for _, other := range g.oldestFirst() {
			response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
				MemberID: other.ID, InstanceID: other.InstanceID, ProtocolMetadata: other.Protocols.Metadata(g.Protocol),
			})
		}
	}
	return response
}
