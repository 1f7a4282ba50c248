package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

const consumerProtocol = "consumer"

type phase int8

const (
	empty phase = iota
	preparing
	completing
	stable
)

func (p phase) String() string {
	return [...]string{"Empty", "PreparingRebalance", "CompletingRebalance", "Stable"}[p]
}

// classicGroup is a group whose leader computes the assignment.
type classicGroup struct {
	id           string
	phase        phase
	since        int64 // when the phase began, in Unix milliseconds; -1 if unknown
	generation   int32
	protocolType string
	protocol     *string
	leader       *classicMember
	subscribed   map[string]bool // nil if unknown

	members  map[string]*classicMember
	statics  map[string]*classicMember // by instance id
	invited  map[string]*timer         // member ids that were handed out and have yet to join
	offers   tally[string]             // members per protocol
	joining  int                       // members that wait for a JoinGroup reply
	initial  bool                      // the rebalance began in an empty group
	newcomer bool                      // a member came during the initial delay
	deadline timer                     // for all to join, or for all to sync

	memberBytes int // the sum of the members' sizes
}

type classicMember struct {
	id                     string
	instanceID             *string
	clientID, clientHost   string
	sessionTimeoutMillis   int32
	rebalanceTimeoutMillis int32
	protocols              protocols
	assignment             []byte

	seniority  uint64
	fresh      bool // it has yet to see a generation
	synced     bool
	join, sync *waiter
	session    timer
}

// protocols is a member's offers, the preferred first.
type protocols []record.Protocol

func protocolsOf(r *kmsg.JoinGroupRequest) protocols {
	var list protocols
	seen := map[string]bool{}
	for _, p := range r.Protocols {
		if !seen[p.Name] {
			seen[p.Name] = true
			list = append(list, record.Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		}
	}
	return list
}

func (ps protocols) index(name string) int {
	return slices.IndexFunc(ps, func(p record.Protocol) bool { return p.Name == name })
}

// metadata falls back on the preferred protocol, so that no state loaded from a log can break it.
func (ps protocols) metadata(name *string) []byte { return ps[max(0, ps.index(text(name)))].Metadata }

// firstShared is the position of the first protocol that so many members offer, or -1.
func (ps protocols) firstShared(offers tally[string], members int) int {
	return slices.IndexFunc(ps, func(p record.Protocol) bool { return offers[p.Name] == members })
}

func (ps protocols) count(offers *tally[string], delta int) {
	for _, p := range ps {
		offers.add(p.Name, delta)
	}
}

func (g *classicGroup) bySeniority() []*classicMember {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *classicMember) int { return cmp.Compare(a.seniority, b.seniority) })
}

func (g *classicGroup) static(instanceID *string) *classicMember {
	if instanceID == nil {
		return nil
	}
	return g.statics[*instanceID]
}

// find returns the member that a request names, or an error code.
func (g *classicGroup) find(id string, instanceID *string) (*classicMember, int16) {
	m := g.members[id]
	if instanceID != nil {
		m = g.static(instanceID)
	}
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID.Code
	case m.id != id:
		return nil, kerr.FencedInstanceID.Code
	}
	return m, 0
}

func (g *classicGroup) findAt(id string, instanceID *string, generation int32) (*classicMember, int16) {
	m, code := g.find(id, instanceID)
	if code == 0 && generation != g.generation {
		return nil, kerr.IllegalGeneration.Code
	}
	return m, code
}

func (g *classicGroup) supports(protocolType string, offered protocols) bool {
	if g.phase == empty {
		return protocolType != "" && len(offered) > 0
	}
	return protocolType == g.protocolType && offered.firstShared(g.offers, len(g.members)) >= 0
}

// chooseProtocol lets each member vote for its favourite among the protocols that all offer.
func (g *classicGroup) chooseProtocol() string {
	votes := tally[string]{}
	for _, m := range g.members {
		votes[m.protocols[max(0, m.protocols.firstShared(g.offers, len(g.members)))].Name]++
	}
	return winner(votes)
}

func winner(votes tally[string]) string {
	return slices.MaxFunc(javaOrder(maps.Keys(votes)), func(a, b string) int { return votes[a] - votes[b] })
}

func (g *classicGroup) rebalanceTimeout() time.Duration {
	var longest int32
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeoutMillis)
	}
	return millis(longest)
}

func (g *classicGroup) allJoined() bool { return g.joining == len(g.members) && len(g.invited) == 0 }

// readSubscriptions notes which topics are in use, if the members' metadata says.
func (g *classicGroup) readSubscriptions() {
	g.subscribed = nil
	if g.protocolType != consumerProtocol {
		return
	}
	subscribed := map[string]bool{}
	for _, m := range g.members {
		topics, ok := subscribedTopics(m.protocols.metadata(g.protocol))
		if !ok {
			return
		}
		for _, topic := range topics {
			subscribed[topic] = true
		}
	}
	g.subscribed = subscribed
}

func (s *State) enter(g *classicGroup, p phase) {
	g.initial = g.phase == empty
	g.phase, g.since = p, s.now.UnixMilli()
}

func (s *State) addClassicMember(g *classicGroup, m *classicMember) {
	m.seniority = s.next()
	put(&g.members, m.id, m)
	if m.instanceID != nil {
		put(&g.statics, *m.instanceID, m)
	}
	m.protocols.count(&g.offers, 1)
	g.memberBytes += m.size()
	g.leader = cmp.Or(g.leader, m)
}

func (s *State) removeClassicMember(g *classicGroup, m *classicMember) {
	s.dismiss(g, m, "", kerr.UnknownMemberID)
	s.stop(&m.session)
	delete(g.members, m.id)
	if m.instanceID != nil {
		delete(g.statics, *m.instanceID)
	}
	m.protocols.count(&g.offers, -1)
	g.memberBytes -= m.size()
	if g.leader == m {
		g.leader = nil
		for _, other := range g.members {
			if g.leader == nil || other.seniority < g.leader.seniority {
				g.leader = other
			}
		}
	}
}

// dismiss fails whatever a member is waiting for.
func (s *State) dismiss(g *classicGroup, m *classicMember, shownID string, kind *kerr.Error) {
	s.answerJoin(g, m, joinError(shownID, kind.Code))
	s.answerSync(m, &kmsg.SyncGroupResponse{ErrorCode: kind.Code})
}

func (s *State) answerJoin(g *classicGroup, m *classicMember, response *kmsg.JoinGroupResponse) {
	if m.join != nil {
		s.reply(m.join, response)
		m.join = nil
		g.joining--
	}
}

func (s *State) answerSync(m *classicMember, response *kmsg.SyncGroupResponse) {
	if m.sync != nil {
		s.reply(m.sync, response)
		m.sync = nil
	}
}

// uninvite reports whether the member id had been handed out.
func (s *State) uninvite(g *classicGroup, id string) bool {
	t := g.invited[id]
	if t != nil {
		s.stop(t)
		delete(g.invited, id)
	}
	return t != nil
}

func (s *State) writeClassicGroup(g *classicGroup) {
	value := &kmsg.GroupMetadataValue{
		Version: 3, ProtocolType: g.protocolType, Generation: g.generation, Protocol: g.protocol, CurrentStateTimestamp: g.since,
	}
	if g.leader != nil {
		value.Leader = &g.leader.id
	}
	for _, m := range g.bySeniority() {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost,
			RebalanceTimeoutMillis: m.rebalanceTimeoutMillis, SessionTimeoutMillis: m.sessionTimeoutMillis,
			Subscription: m.protocols.metadata(g.protocol), Assignment: m.assignment,
		})
	}
	s.write(record.Key{Kind: record.KindClassic, Group: g.id}, value)
}

// eraseClassicGroup expects that no member is waiting.
func (s *State) eraseClassicGroup(g *classicGroup) {
	for _, m := range g.members {
		s.stop(&m.session)
	}
	for _, t := range g.invited {
		s.stop(t)
	}
	s.stop(&g.deadline)
	s.write(record.Key{Kind: record.KindClassic, Group: g.id}, nil)
}
