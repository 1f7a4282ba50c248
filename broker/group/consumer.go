package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/group/assignor"
	"millrace/broker/group/record"
)

// The member epochs with which a heartbeat joins, leaves, or leaves and keeps a static member's place.
const (
	epochJoin  = 0
	epochLeave = -1
	epochPause = -2
)

// consumerGroup is a group of KIP-848. A change of members, subscriptions or topics raises its
// epoch; the coordinator computes a target for that epoch; and each member moves to its part of the
// target at its own pace, taking a partition only once no other member owns it.
type consumerGroup struct {
	id          string
	epoch       record.Epoch
	targetEpoch record.Epoch
	members     map[string]*consumer
	matches     map[string]*record.Regex // by expression

	// The versions of the topics that its hash and its matches were last checked against.
	hashedAt, matchedAt uint64

	// Derived from the above by count and setMatches.
	statics    map[string]*consumer // by instance id
	subscribed tally[string]
	regexes    tally[string]
	votes      tally[string] // for assignors
	offers     tally[string] // of classic members' protocols
	classics   int
	owners     tally[assignor.Partition]
}

type consumer struct {
	id string
	record.Member
	record.Current
	target    record.Target
	hasTarget bool

	session    timer
	revocation timer
	join, sync timer // what a classic member owes
}

func newConsumerGroup(id string) *consumerGroup {
	return &consumerGroup{id: id, epoch: record.Epoch{Epoch: 1}, targetEpoch: record.Epoch{Epoch: 1}}
}

func newConsumer(id string) *consumer {
	return &consumer{id: id, Member: record.Member{RebalanceTimeoutMillis: -1}, Current: record.Current{PreviousEpoch: -1}}
}

func (g *consumerGroup) key(kind record.Kind, name string) record.Key {
	return record.Key{Kind: kind, Group: g.id, Name: name}
}

// count enters a member in the group and its tallies (delta 1), or takes it out (-1).
func (g *consumerGroup) count(m *consumer, delta int) {
	if delta > 0 {
		put(&g.members, m.id, m)
	} else {
		delete(g.members, m.id)
	}
	if m.InstanceID != nil && delta > 0 {
		put(&g.statics, *m.InstanceID, m)
	} else if m.InstanceID != nil {
		delete(g.statics, *m.InstanceID)
	}
	for _, topic := range m.Topics {
		g.subscribed.add(topic, delta)
	}
	if m.Regex != "" {
		g.regexes.add(m.Regex, delta)
	}
	if m.Assignor != "" {
		g.votes.add(m.Assignor, delta)
	}
	if m.Classic {
		g.classics += delta
		protocols(m.Protocols).count(&g.offers, delta)
	}
	g.countOwned(m, delta)
}

func (g *consumerGroup) countOwned(m *consumer, delta int) {
	for p := range m.Assigned {
		g.owners.add(p, delta)
	}
	for p := range m.Revoking {
		g.owners.add(p, delta)
	}
}

func (g *consumerGroup) sorted() []*consumer {
	members := make([]*consumer, 0, len(g.members))
	for _, id := range javaOrder(maps.Keys(g.members)) {
		members = append(members, g.members[id])
	}
	return members
}

func (g *consumerGroup) static(instanceID *string) *consumer {
	if instanceID == nil {
		return nil
	}
	return g.statics[*instanceID]
}

// find returns the member that a request names.
func (g *consumerGroup) find(id string, instanceID *string) (*consumer, *refusal) {
	switch m := g.static(instanceID); {
	case instanceID == nil && g.members[id] == nil:
		return nil, refuse(kerr.UnknownMemberID, "Member %s is not a member of group %s.", id, g.id)
	case instanceID != nil && m == nil:
		return nil, refuse(kerr.UnknownMemberID, "Instance id %s is unknown.", *instanceID)
	case instanceID != nil && m.id != id:
		return nil, refuse(kerr.FencedInstanceID, "Static member %s with instance id %s was fenced by member %s.", id, *instanceID, m.id)
	}
	return g.members[id], nil
}

func (g *consumerGroup) state() string {
	switch {
	case len(g.members) == 0:
		return "Empty"
	case g.epoch.Epoch > g.targetEpoch.Epoch:
		return "Assigning"
	}
	for _, m := range g.members {
		if !g.reconciled(m) {
			return "Reconciling"
		}
	}
	return "Stable"
}

func (g *consumerGroup) reconciled(m *consumer) bool {
	return m.Progress == record.Settled && m.Epoch == g.targetEpoch.Epoch
}

func (s *State) isFull(g *consumerGroup, id string, instanceID *string) bool {
	return len(g.members) >= s.config.ConsumerMaxSize && g.members[id] == nil && g.static(instanceID) == nil
}

// assignorOf is the members' choice, if it is still on offer.
func (s *State) assignorOf(g *consumerGroup) string {
	if len(g.votes) > 0 {
		if name := winner(g.votes); slices.Contains(s.config.ConsumerAssignors, name) {
			return name
		}
	}
	return s.config.ConsumerAssignors[0]
}

// seat finds or makes the member that joins. A static one inherits all that its predecessor had.
func (s *State) seat(g *consumerGroup, id string, instanceID *string) *consumer {
	old := g.static(instanceID)
	if old == nil {
		if g.members[id] == nil {
			g.count(newConsumer(id), 1)
		}
		return g.members[id]
	}
	s.removeConsumer(g, old)
	if namesake := g.members[id]; namesake != nil {
		s.removeConsumer(g, namesake)
		defer s.raiseEpoch(g) // to share out its partitions
		defer s.dropUnusedRegex(g, namesake.Regex)
	}
	m := &consumer{id: id, Member: old.Member, Current: old.Current, target: old.target, hasTarget: true}
	m.Epoch, m.PreviousEpoch = 0, 0
	g.count(m, 1)
	s.write(g.key(record.KindMember, id), &m.Member)
	s.write(g.key(record.KindTarget, id), &m.target)
	s.write(g.key(record.KindCurrent, id), &m.Current)
	return m
}

// change is what a member's new description means for the group.
type change struct {
	subscription bool // the member's own partitions need a look
	target       bool // the group needs a new epoch
}

func (s *State) describeAs(g *consumerGroup, m *consumer, next record.Member) change {
	if m.Member.Equal(&next) {
		return change{}
	}
	previous, previousAssignor := m.Member, s.assignorOf(g)
	g.count(m, -1)
	m.Member = next
	g.count(m, 1)
	s.write(g.key(record.KindMember, m.id), &m.Member)
	s.dropUnusedRegex(g, previous.Regex)
	topics, regex := !slices.Equal(previous.Topics, next.Topics), previous.Regex != next.Regex
	// A new expression raises the epoch only when its matches are known.
	matched := regex && (next.Regex == "" || g.matches[next.Regex] != nil)
	return change{subscription: topics || regex, target: topics || matched || s.assignorOf(g) != previousAssignor}
}

// refreshEpoch raises the epoch if asked to, or if the subscribed topics have changed.
func (s *State) refreshEpoch(g *consumerGroup, raise bool) {
	if raise || g.hashedAt != s.topics.version && s.topics.hash(g.subscribed) != g.epoch.Stamp {
		s.raiseEpoch(g)
	}
	g.hashedAt = s.topics.version
}

func (s *State) raiseEpoch(g *consumerGroup) {
	g.epoch = record.Epoch{Epoch: g.epoch.Epoch + 1, Stamp: s.topics.hash(g.subscribed)}
	s.write(g.key(record.KindEpoch, ""), &g.epoch)
}

func (s *State) keepConsumerAlive(g *consumerGroup, m *consumer) {
	timeout := s.config.ConsumerSessionTimeout
	if m.Classic {
		timeout = millis(m.SessionTimeoutMillis)
	}
	s.start(&m.session, timeout, func() { s.fence(g, m) })
}

// fence takes members out for good. If only classic members are left, the group becomes classic.
func (s *State) fence(g *consumerGroup, members ...*consumer) {
	for _, m := range members {
		s.removeConsumer(g, m)
		s.dropUnusedRegex(g, m.Regex)
	}
	if len(g.members) > 0 && g.classics == len(g.members) && s.mayDowngrade(g) {
		s.rebalance(s.downgrade(g, g.epoch.Epoch))
		return
	}
	s.raiseEpoch(g)
	if len(g.members) == 0 {
		g.targetEpoch = record.Epoch{Epoch: g.epoch.Epoch}
		s.write(g.key(record.KindTargetEpoch, ""), &g.targetEpoch)
	}
}

// removeConsumer writes its tombstones in the order that Kafka's loader insists on.
func (s *State) removeConsumer(g *consumerGroup, m *consumer) {
	s.stop(&m.session, &m.revocation, &m.join, &m.sync)
	g.count(m, -1)
	for _, kind := range []record.Kind{record.KindCurrent, record.KindTarget, record.KindMember} {
		s.write(g.key(kind, m.id), nil)
	}
}

func (s *State) eraseConsumerGroup(g *consumerGroup) {
	for _, m := range g.sorted() {
		s.removeConsumer(g, m)
	}
	s.write(g.key(record.KindTargetEpoch, ""), nil)
	for _, regex := range slices.Sorted(maps.Keys(g.matches)) {
		s.dropUnusedRegex(g, regex)
	}
	s.write(g.key(record.KindTopics, ""), nil)
	s.write(g.key(record.KindEpoch, ""), nil)
}
