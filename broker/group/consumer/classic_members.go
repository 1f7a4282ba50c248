package consumer

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/assignor"
	"millrace/broker/group/base"
	"millrace/broker/group/classic"
	"millrace/broker/group/record"
)

// A consumer group tells no classic member that it is the leader. A JoinGroup is one step of reconciliation, a
// SyncGroup fetches the outcome, the member's epoch is its generation, and a Heartbeat says when another step is due.

// Join serves a classic member's JoinGroup.
func (g *Group) Join(r *classic.JoinRequest) kmsg.Response {
	id := memberID(g.env, r.MemberID)
	switch {
	case g.env.Config.ConsumerMigration == base.MigrateNever:
		return classic.JoinError("", kerr.InconsistentGroupProtocol.Code)
	case g.checkRoom(id, r.InstanceID) != nil:
		return classic.JoinError("", kerr.GroupMaxSizeReached.Code)
	case r.ProtocolType != classic.ConsumerType || r.Supported.FirstShared(g.supporters, g.classics) < 0:
		return classic.JoinError("", kerr.InconsistentGroupProtocol.Code)
	case r.NeedsMemberID():
		return classic.JoinError(id, kerr.MemberIDRequired.Code)
	}
	if r.InstanceID != nil && r.MemberID != "" {
		if _, refused := g.find(id, r.InstanceID); refused != nil {
			return classic.JoinError("", refused.Code)
		}
	}
	subscription, ok := classic.ReadSubscription(r.Supported[0].Metadata)
	if !ok {
		return classic.JoinError("", kerr.InconsistentGroupProtocol.Code)
	}
	old := g.static(r.InstanceID)
	downgrade := old != nil && !old.Classic && g.classics == len(g.members)-1 && g.mayDowngrade()
	m := g.members[id]
	if m == nil {
		m = g.findOrAdd(id, r.InstanceID)
	}
	g.advanceClassic(m, r, subscription, downgrade)
	return &kmsg.JoinGroupResponse{
		Generation: m.Epoch, ProtocolType: new(classic.ConsumerType), Protocol: base.Nullable(r.Supported[0].Name), MemberID: id,
	}
}

// advanceClassic serves a JoinGroup that has passed its checks. Downgrade says that it replaces the last member of KIP-848.
func (g *Group) advanceClassic(m *Member, r *classic.JoinRequest, subscription kmsg.ConsumerMemberMetadata, downgrade bool) {
	next := m.Member
	next.InstanceID, next.Rack = cmp.Or(r.InstanceID, next.InstanceID), cmp.Or(base.Text(subscription.Rack), next.Rack)
	next.ClientID, next.ClientHost = g.env.Call.ClientID, g.env.Call.ClientHost
	next.Topics, next.Regex = base.SortedSet(subscription.Topics), ""
	next.Classic, next.SessionTimeoutMillis, next.Protocols = true, r.SessionTimeoutMillis, r.Supported
	if r.RebalanceTimeoutMillis != -1 {
		next.RebalanceTimeoutMillis = r.RebalanceTimeoutMillis
	}
	reported := record.Owned{}
	for _, t := range subscription.OwnedPartitions {
		addOwned(reported, g.env.Topics, t.Topic, t.Partitions, 0)
	}
	generation := g.epoch.Epoch
	resubscribed, _ := g.update(m, next)
	g.refreshEpoch(resubscribed)
	switch {
	case downgrade && g.targetEpoch.Epoch < g.epoch.Epoch:
		g.downgrade(generation).Rebalance()
	case downgrade:
		g.reconcile(m, resubscribed, reported)
		g.downgrade(generation)
	default:
		g.refreshTarget()
		g.reconcile(m, resubscribed, reported)
		g.refreshRegexes(g.subscriptions.age())
		g.env.Timers.Stop(&m.join)
		g.keepAlive(m)
		g.startRebalanceTimer(&m.sync, m)
	}
}

// findClassic returns the classic member that a request names, or an error code.
func (g *Group) findClassic(id string, instanceID *string, generation int32) (*Member, int16) {
	switch m, refused := g.find(id, instanceID); {
	case refused != nil:
		return nil, refused.Code
	case !m.Classic:
		return nil, kerr.UnknownMemberID.Code
	case m.Epoch != generation:
		return nil, kerr.IllegalGeneration.Code
	default:
		return m, 0
	}
}

func (g *Group) demandRejoin(m *Member) int16 {
	if !m.join.Running() {
		g.startRebalanceTimer(&m.join, m)
	}
	return kerr.RebalanceInProgress.Code
}

// Sync serves a classic member's SyncGroup.
func (g *Group) Sync(r *kmsg.SyncGroupRequest) kmsg.Response {
	m, code := g.findClassic(r.MemberID, r.InstanceID, r.Generation)
	switch {
	case code != 0:
		return classic.SyncError(code)
	case classic.Differs(r.ProtocolType, classic.ConsumerType), classic.Differs(r.Protocol, m.Protocols[0].Name):
		return classic.SyncError(kerr.InconsistentGroupProtocol.Code)
	case m.Epoch < g.targetEpoch.Epoch && m.State != record.Unrevoked:
		return classic.SyncError(g.demandRejoin(m))
	}
	g.env.Timers.Stop(&m.sync)
	g.keepAlive(m)
	return &kmsg.SyncGroupResponse{
		ProtocolType: r.ProtocolType, Protocol: r.Protocol,
		MemberAssignment: encodeAssignment(m.Assigned.Sorted(), g.env.Topics, m.Protocols[0].Metadata),
	}
}

// Heartbeat serves a classic member's Heartbeat, and returns its error code.
func (g *Group) Heartbeat(r *kmsg.HeartbeatRequest) int16 {
	m, code := g.findClassic(r.MemberID, r.InstanceID, r.Generation)
	if code != 0 {
		return code
	}
	g.keepAlive(m)
	ownedByOther := func(p assignor.Partition) bool {
		_, own := m.Assigned[p]
		return !own && g.owners[p] > 0
	}
	released := m.State == record.Unreleased && !slices.ContainsFunc(m.Target, ownedByOther)
	if released || m.Epoch < g.targetEpoch.Epoch || m.State == record.Unrevoked {
		return g.demandRejoin(m)
	}
	return 0
}

// Leave removes the members that a LeaveGroup names, and sets each one's error code.
// They may be of either protocol, since administrators use LeaveGroup too.
func (g *Group) Leave(leavers []kmsg.LeaveGroupResponseMember) {
	var members []*Member
	seen := map[*Member]bool{}
	for i, leaver := range leavers {
		id := leaver.MemberID
		if m := g.static(leaver.InstanceID); m != nil && id == "" {
			id = m.ID
		}
		m, refused := g.find(id, leaver.InstanceID)
		if refused != nil {
			leavers[i].ErrorCode = refused.Code
			continue
		}
		leavers[i].ErrorCode = 0
		if !seen[m] {
			seen[m], members = true, append(members, m)
		}
	}
	if len(members) > 0 {
		g.fence(members...)
	}
}

// encodeAssignment encodes a classic member's assignment, in the version of its subscription.
func encodeAssignment(partitions record.Target, topics machine.Topics, subscription []byte) []byte {
	const newestVersion = 3
	var assignment kmsg.ConsumerMemberAssignment
	if len(subscription) >= 2 {
		assignment.Version = int16(min(binary.BigEndian.Uint16(subscription), newestVersion))
	}
	for _, t := range withNames(partitions, topics).TopicPartitions {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return assignment.AppendTo(nil)
}

// addOwned adds partitions of a named topic to a set, unless the topic does not exist.
func addOwned(owned record.Owned, topics machine.Topics, name string, partitions []int32, epoch int32) {
	if t, exists := topics.ByName(name); exists {
		for _, p := range partitions {
			owned[assignor.Partition{Topic: t.ID, Index: p}] = epoch
		}
	}
}
