// Package classic is a group of the classic protocol: its members join, one of them computes the assignment, and
// SyncGroup hands that out. The whole group is one record, written when the group becomes stable or empty.
// The rules in package group's comment apply.
package classic

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
	"millrace/broker/group/record"
)

type state int8

const (
	empty state = iota
	preparing
	completing
	stable
)

func (s state) String() string {
	return [...]string{"Empty", "PreparingRebalance", "CompletingRebalance", "Stable"}[s]
}

// Group is a classic group. Its exported fields are for reading.
type Group struct {
	ID           string
	Generation   int32
	ProtocolType string
	Protocol     *string
	Members      map[string]*Member

	env        *base.Env
	state      state
	since      int64 // when the state began, in Unix milliseconds; -1 if unknown
	leader     *Member
	subscribed map[string]bool // nil if unknown

	statics     map[string]*Member        // by instance id
	pending     map[string]*machine.Timer // member ids that MEMBER_ID_REQUIRED handed out, and that have yet to join
	supporters  base.Counts[string]       // members per protocol
	added       uint64                    // members ever added
	memberBytes int                       // the sum of the members' sizes

	joining     int           // members that wait for a JoinGroup response
	initial     bool          // the rebalance began in an empty group
	memberAdded bool          // a member joined during the initial rebalance delay
	deadline    machine.Timer // for all to join, or for all to sync
}

// Member is a member of a classic group.
type Member struct {
	ID                     string
	InstanceID             *string
	ClientID, ClientHost   string
	SessionTimeoutMillis   int32
	RebalanceTimeoutMillis int32
	Protocols              Protocols
	Assignment             []byte

	order      uint64 // lower for older members
	isNew      bool   // it has yet to be in a generation
	synced     bool
	join, sync *waiter
	session    machine.Timer
}

// waiter is a JoinGroup or SyncGroup that has yet to be answered.
type waiter struct {
	token   machine.Token
	version int16
}

// Waiting reports whether the member waits for a JoinGroup or SyncGroup response.
func (m *Member) Waiting() bool { return m.join != nil || m.sync != nil }

// MemberOverheadBytes is the most that a member takes in a record beside its strings and metadata.
// It covers the UUID in a member id.
const MemberOverheadBytes = 64

// size is what the member adds to its group's record, without its assignment. A member id repeats one of the other ids.
func (m *Member) size() int {
	return MemberOverheadBytes + 2*(len(m.ClientID)+len(base.Text(m.InstanceID))) + len(m.ClientHost) + m.Protocols.Size()
}

// New returns an empty group.
func New(env *base.Env, id string) *Group {
	return &Group{ID: id, env: env, since: env.Now.UnixMilli()}
}

// NewStable returns a stable group of consumers, for a downgrade. Set their assignments, and then call Resume.
func NewStable(env *base.Env, id string, generation int32, members []*Member) *Group {
	g := New(env, id)
	g.state, g.Generation, g.ProtocolType = stable, generation, ConsumerType
	for _, m := range members {
		g.add(m)
	}
	g.Protocol = new(g.chooseProtocol())
	g.readSubscriptions()
	return g
}

// Restore returns the group that a record describes. Call Resume next.
func Restore(env *base.Env, id string, v *kmsg.GroupMetadataValue) *Group {
	g := &Group{ID: id, env: env, since: v.CurrentStateTimestamp, Generation: v.Generation, ProtocolType: v.ProtocolType, Protocol: v.Protocol}
	for _, stored := range v.Members {
		m := &Member{
			ID: stored.MemberID, InstanceID: stored.InstanceID, ClientID: stored.ClientID, ClientHost: stored.ClientHost,
			SessionTimeoutMillis: stored.SessionTimeoutMillis, RebalanceTimeoutMillis: stored.RebalanceTimeoutMillis,
			Protocols: Protocols{{Name: base.Text(v.Protocol), Metadata: stored.Subscription}}, Assignment: stored.Assignment,
		}
		if m.RebalanceTimeoutMillis == -1 {
			m.RebalanceTimeoutMillis = m.SessionTimeoutMillis
		}
		g.add(m)
		g.state = stable
	}
	g.leader = cmp.Or(g.Members[base.Text(v.Leader)], g.leader)
	g.readSubscriptions()
	return g
}

// Resume starts the members' sessions, and a rebalance if the group is over group.max.size.
func (g *Group) Resume() {
	for _, m := range g.oldestFirst() {
		g.keepAlive(m)
	}
	if len(g.Members) > g.env.Config.MaxSize {
		g.Rebalance()
	}
}

// Save writes the group's record.
func (g *Group) Save() {
	value := &kmsg.GroupMetadataValue{
		Version: 3, ProtocolType: g.ProtocolType, Generation: g.Generation, Protocol: g.Protocol, CurrentStateTimestamp: g.since,
	}
	if g.leader != nil {
		value.Leader = &g.leader.ID
	}
	for _, m := range g.oldestFirst() {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			RebalanceTimeoutMillis: m.RebalanceTimeoutMillis, SessionTimeoutMillis: m.SessionTimeoutMillis,
			Subscription: m.Protocols.Metadata(g.Protocol), Assignment: m.Assignment,
		})
	}
	g.env.Write(record.Key{Kind: record.KindClassic, Group: g.ID}, value)
}

// Erase stops the group's timers and writes its tombstone. No member may be waiting.
func (g *Group) Erase() {
	for _, m := range g.Members {
		g.env.Timers.Stop(&m.session)
	}
	for _, t := range g.pending {
		g.env.Timers.Stop(t)
	}
	g.env.Timers.Stop(&g.deadline)
	g.env.Write(record.Key{Kind: record.KindClassic, Group: g.ID}, nil)
}

// Empty reports whether the group is in the state Empty.
func (g *Group) Empty() bool { return g.state == empty }

// List returns the group's entry in ListGroups.
func (g *Group) List() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: g.ID, GroupType: "classic", ProtocolType: g.ProtocolType, GroupState: g.state.String()}
}

// Describe returns the group's entry in DescribeGroups.
func (g *Group) Describe() kmsg.DescribeGroupsResponseGroup {
	described := kmsg.DescribeGroupsResponseGroup{Group: g.ID, State: g.state.String(), ProtocolType: g.ProtocolType}
	for _, m := range g.oldestFirst() {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost, MemberAssignment: m.Assignment,
		}
		if g.state == stable {
			described.Protocol, member.ProtocolMetadata = base.Text(g.Protocol), m.Protocols.Metadata(g.Protocol)
		}
		described.Members = append(described.Members, member)
	}
	return described
}

func (g *Group) oldestFirst() []*Member {
	return slices.SortedFunc(maps.Values(g.Members), func(a, b *Member) int { return cmp.Compare(a.order, b.order) })
}

func (g *Group) static(instanceID *string) *Member {
	if instanceID == nil {
		return nil
	}
	return g.statics[*instanceID]
}

// find returns the member that a request names, or an error code.
func (g *Group) find(id string, instanceID *string) (*Member, int16) {
	m := g.Members[id]
	if instanceID != nil {
		m = g.static(instanceID)
	}
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID.Code
	case m.ID != id:
		return nil, kerr.FencedInstanceID.Code
	}
	return m, 0
}

// findAt is find for a request that must name the current generation.
func (g *Group) findAt(id string, instanceID *string, generation int32) (*Member, int16) {
	m, code := g.find(id, instanceID)
	if code == 0 && generation != g.Generation {
		return nil, kerr.IllegalGeneration.Code
	}
	return m, code
}

func (g *Group) add(m *Member) {
	g.added++
	m.order = g.added
	base.Put(&g.Members, m.ID, m)
	if m.InstanceID != nil {
		base.Put(&g.statics, *m.InstanceID, m)
	}
	m.Protocols.Count(&g.supporters, 1)
	g.memberBytes += m.size()
	g.leader = cmp.Or(g.leader, m)
}

func (g *Group) remove(m *Member) {
	g.failWaiters(m, "", kerr.UnknownMemberID)
	g.env.Timers.Stop(&m.session)
	delete(g.Members, m.ID)
	if m.InstanceID != nil {
		delete(g.statics, *m.InstanceID)
	}
	m.Protocols.Count(&g.supporters, -1)
	g.memberBytes -= m.size()
	if g.leader == m {
		g.leader = nil
		for _, other := range g.Members {
			if g.leader == nil || other.order < g.leader.order {
				g.leader = other
			}
		}
	}
}

// removePending reports whether the id was that of a pending member.
func (g *Group) removePending(id string) bool {
	t := g.pending[id]
	if t != nil {
		g.env.Timers.Stop(t)
		delete(g.pending, id)
	}
	return t != nil
}

// failWaiters answers a member's waiting requests with an error.
func (g *Group) failWaiters(m *Member, shownID string, kind *kerr.Error) {
	g.answerJoin(m, JoinError(shownID, kind.Code))
	g.answerSync(m, SyncError(kind.Code))
}

func (g *Group) answerJoin(m *Member, response *kmsg.JoinGroupResponse) {
	if m.join != nil {
		g.env.Result.Reply(m.join.token, m.join.version, response)
		m.join = nil
		g.joining--
	}
}

func (g *Group) answerSync(m *Member, response *kmsg.SyncGroupResponse) {
	if m.sync != nil {
		g.env.Result.Reply(m.sync.token, m.sync.version, response)
		m.sync = nil
	}
}
