package classic

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/base"
)

// minJoinRetry keeps members with a rebalance timeout of zero from making the timer spin.
const minJoinRetry = 100 * time.Millisecond

// Rebalance starts a rebalance, or completes the join phase of the one under way if all members have joined.
func (g *Group) Rebalance() {
	switch g.state {
	case preparing:
		if !g.initial && g.allJoined() {
			g.completeJoin()
		}
		return
	case empty:
		delay := g.env.Config.InitialRebalanceDelay
		g.enter(preparing)
		g.delayFirstJoin(delay, g.rebalanceTimeout()-delay)
		return
	case completing:
		g.assign(nil, kerr.RebalanceInProgress.Code)
	case stable:
	}
	g.enter(preparing)
	if g.allJoined() {
		g.completeJoin()
	} else {
		g.env.Start(&g.deadline, g.rebalanceTimeout(), g.completeJoin)
	}
}

func (g *Group) enter(next state) {
	g.initial = g.state == empty
	g.state, g.since = next, g.env.Now.UnixMilli()
}

func (g *Group) allJoined() bool { return g.joining == len(g.Members) && len(g.pending) == 0 }

func (g *Group) rebalanceTimeout() time.Duration {
	var longest int32
	for _, m := range g.Members {
		longest = max(longest, m.RebalanceTimeoutMillis)
	}
	return base.Millis(longest)
}

// delayFirstJoin extends the initial rebalance delay for as long as members keep coming, within the rebalance timeout.
func (g *Group) delayFirstJoin(delay, remaining time.Duration) {
	g.env.Start(&g.deadline, delay, func() {
		if g.memberAdded && remaining > 0 {
			g.memberAdded = false
			g.delayFirstJoin(min(g.env.Config.InitialRebalanceDelay, remaining), remaining-delay)
		} else {
			g.completeJoin()
		}
	})
}

// completeJoin begins the next generation. Static members stay in it even if they did not rejoin.
func (g *Group) completeJoin() {
	g.env.Timers.Stop(&g.deadline)
	g.removeIf(func(m *Member) bool { return m.join == nil && m.InstanceID == nil })
	members := g.oldestFirst()
	if len(members) == 0 {
		g.Generation, g.Protocol = g.Generation+1, nil
		g.readSubscriptions()
		g.enter(empty)
		g.Save()
		return
	}
	if g.joining == 0 {
		g.env.Start(&g.deadline, max(g.rebalanceTimeout(), minJoinRetry), g.completeJoin)
		return
	}
	if g.leader.join == nil {
		g.leader = members[slices.IndexFunc(members, func(m *Member) bool { return m.join != nil })]
	}
	g.Generation, g.Protocol = g.Generation+1, new(g.chooseProtocol())
	g.readSubscriptions()
	g.enter(completing)
	for _, m := range members {
		g.answerJoin(m, g.joinResponse(m))
		m.isNew, m.synced = false, false
		g.keepAlive(m)
	}
	g.env.Start(&g.deadline, g.rebalanceTimeout(), func() {
		if g.removeIf(func(m *Member) bool { return !m.synced }) {
			g.Rebalance()
		}
	})
}

// chooseProtocol lets each member vote for the one that it prefers among the protocols that all support.
func (g *Group) chooseProtocol() string {
	votes := base.Counts[string]{}
	for _, m := range g.Members {
		votes[m.Protocols[max(0, m.Protocols.FirstShared(g.supporters, len(g.Members)))].Name]++
	}
	return base.MostVoted(votes)
}

// removeIf removes the members that pass the test, newest first, so that the leader changes at most twice.
func (g *Group) removeIf(test func(*Member) bool) (removed bool) {
	for _, m := range slices.Backward(g.oldestFirst()) {
		if test(m) {
			g.remove(m)
			removed = true
		}
	}
	return removed
}

func (g *Group) keepAlive(m *Member) {
	g.env.Start(&m.session, base.Millis(m.SessionTimeoutMillis), func() { g.expire(m) })
}

func (g *Group) expire(m *Member) {
	if !m.isNew && m.Waiting() {
		return // it cannot send heartbeats while it waits, and its response restarts the timer
	}
	g.remove(m)
	if g.state != preparing {
		g.Rebalance()
	} else if g.allJoined() {
		g.completeJoin()
	}
}

// Interrupt answers every waiting request with REBALANCE_IN_PROGRESS, before an upgrade.
func (g *Group) Interrupt() {
	for _, m := range g.oldestFirst() {
		g.failWaiters(m, m.ID, kerr.RebalanceInProgress)
		if !m.session.Running() {
			g.keepAlive(m)
		}
	}
}

// SyncError is the response to a SyncGroup that failed.
func SyncError(code int16) *kmsg.SyncGroupResponse { return &kmsg.SyncGroupResponse{ErrorCode: code} }

// Differs reports whether an optional field of a request is set to something other than the actual value.
func Differs(field *string, actual string) bool { return field != nil && *field != actual }

// Sync serves a SyncGroup. It returns nil if the group will send the response itself, now or later.
func (g *Group) Sync(r *kmsg.SyncGroupRequest) kmsg.Response {
	m, code := g.findAt(r.MemberID, r.InstanceID, r.Generation)
	switch {
	case code != 0:
		return SyncError(code)
	case Differs(r.ProtocolType, g.ProtocolType), g.Protocol != nil && Differs(r.Protocol, *g.Protocol):
		return SyncError(kerr.InconsistentGroupProtocol.Code)
	case g.state == preparing:
		return SyncError(kerr.RebalanceInProgress.Code)
	}
	m.synced = true
	if g.state == stable {
		return g.syncResponse(m)
	}
	g.answerSync(m, SyncError(kerr.RebalanceInProgress.Code)) // a request that the client gave up on
	m.sync = &waiter{g.env.Call.Token, r.Version}
	if m != g.leader {
		return nil
	}
	assignments, size := map[string][]byte{}, g.memberBytes
	for _, a := range r.GroupAssignment {
		assignments[a.MemberID] = a.MemberAssignment
	}
	for id := range g.Members {
		size += len(assignments[id])
	}
	if size > g.env.Config.MaxBytes {
		g.assign(nil, kerr.MessageTooLarge.Code)
		g.Rebalance()
		return nil
	}
	g.assign(assignments, 0)
	g.Save()
	g.enter(stable)
	return nil
}

// assign sets every member's assignment, and answers the waiting SyncGroups with it or with an error code.
func (g *Group) assign(assignments map[string][]byte, code int16) {
	for _, m := range g.oldestFirst() {
		m.Assignment = bytes.Clone(assignments[m.ID])
		if m.sync == nil {
			continue
		}
		if code == 0 {
			g.answerSync(m, g.syncResponse(m))
		} else {
			g.answerSync(m, SyncError(code))
		}
		g.keepAlive(m)
	}
}

func (g *Group) syncResponse(m *Member) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ProtocolType: base.Nullable(g.ProtocolType), Protocol: g.Protocol, MemberAssignment: m.Assignment}
}

// Heartbeat serves a Heartbeat, and returns its error code.
func (g *Group) Heartbeat(r *kmsg.HeartbeatRequest) int16 {
	m, code := g.findAt(r.MemberID, r.InstanceID, r.Generation)
	if code != 0 {
		return code
	}
	g.keepAlive(m)
	if g.state == preparing {
		return kerr.RebalanceInProgress.Code
	}
	return 0
}

// Leave removes the members that a LeaveGroup names, and sets each one's error code.
func (g *Group) Leave(leavers []kmsg.LeaveGroupResponseMember) {
	changed := false
	for i, leaver := range leavers {
		id := leaver.MemberID
		if m := g.static(leaver.InstanceID); m != nil && id == "" {
			id = m.ID // an administrator gives only the instance id
		}
		m, code := g.find(id, leaver.InstanceID)
		if g.removePending(id) {
			code = 0
		} else if m != nil {
			g.remove(m)
		}
		leavers[i].ErrorCode, changed = code, changed || code == 0
	}
	if changed && g.state != empty {
		g.Rebalance()
	}
}
