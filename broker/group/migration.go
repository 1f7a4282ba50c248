package group

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

func cannotUpgrade(g *classicGroup, reason string) *refusal {
	return refuse(kerr.GroupIDNotFound, "Cannot upgrade classic group %s to consumer group because %s.", g.id, reason)
}

// planUpgrade builds the consumer group that a classic one would become. Its only effect is that
// waiting members are told to join again, which Kafka does even if the upgrade then fails.
func (s *State) planUpgrade(old *classicGroup) (*consumerGroup, *refusal) {
	switch {
	case !s.config.ConsumerMigration.allows(MigrateUp):
		return nil, cannotUpgrade(old, "online upgrade is disabled")
	case old.protocolType != consumerProtocol:
		return nil, cannotUpgrade(old, "the group does not use the consumer embedded protocol")
	case len(old.members) > s.config.ConsumerMaxSize:
		return nil, cannotUpgrade(old, "the group size exceeds the consumer group maximum size")
	}
	for _, m := range old.bySeniority() {
		if s.dismiss(old, m, m.id, kerr.RebalanceInProgress); !m.session.running() {
			s.keepClassicAlive(old, m)
		}
	}
	g := newConsumerGroup(old.id)
	for _, id := range javaOrder(maps.Keys(old.members)) {
		m, refused := s.upgradeMember(old, old.members[id])
		if refused != nil {
			return nil, refused
		}
		g.count(m, 1)
	}
	g.epoch = record.Epoch{Epoch: old.generation, Stamp: s.topics.hash(g.subscribed)}
	g.targetEpoch.Epoch = old.generation
	return g, nil
}

func (s *State) upgradeMember(g *classicGroup, m *classicMember) (*consumer, *refusal) {
	const malformed = "the embedded consumer protocol is malformed"
	var assignment kmsg.ConsumerMemberAssignment
	switch {
	case len(m.assignment) > 0 && (assignment.ReadFrom(m.assignment) != nil || assignment.Version < 0):
		return nil, cannotUpgrade(g, malformed)
	case len(assignment.UserData) > 0:
		return nil, cannotUpgrade(g, "an unsupported custom assignor is in use. Please refer to the documentation or "+
			"switch to a default assignor before re-attempting the upgrade")
	case g.protocol == nil || m.protocols.index(*g.protocol) < 0: // it has yet to see a generation
		return nil, &refusal{code: kerr.CoordinatorLoadInProgress.Code}
	}
	subscription, ok := readSubscription(m.protocols.metadata(g.protocol))
	if !ok {
		return nil, cannotUpgrade(g, malformed)
	}
	owned := record.Owned{}
	for _, t := range assignment.Topics {
		s.topics.own(owned, t.Topic, t.Partitions, g.generation)
	}
	return &consumer{
		id: m.id,
		Member: record.Member{
			InstanceID: m.instanceID, Rack: text(subscription.Rack), ClientID: m.clientID, ClientHost: m.clientHost,
			Topics: sortedSet(subscription.Topics), RebalanceTimeoutMillis: m.rebalanceTimeoutMillis,
			Classic: true, SessionTimeoutMillis: m.sessionTimeoutMillis, Protocols: m.protocols,
		},
		Current: record.Current{Epoch: g.generation, PreviousEpoch: g.generation, Assigned: owned},
		target:  owned.Sorted(), hasTarget: true,
	}, nil
}

// install puts a new or upgraded consumer group in the place of whatever had its id.
func (s *State) install(g *consumerGroup) {
	existing := s.groups[g.id]
	if existing == nil {
		s.groups[g.id] = &group{id: g.id, consumer: g}
		return
	}
	if existing.consumer == g {
		return
	}
	upgraded := !existing.empty()
	s.eraseMembership(existing)
	existing.consumer = g
	if !upgraded {
		return
	}
	s.write(g.key(record.KindEpoch, ""), &g.epoch)
	for _, m := range g.sorted() {
		s.write(g.key(record.KindMember, m.id), &m.Member)
		s.write(g.key(record.KindTarget, m.id), &m.target)
		s.write(g.key(record.KindCurrent, m.id), &m.Current)
		s.keepConsumerAlive(g, m)
	}
	s.write(g.key(record.KindTargetEpoch, ""), &g.targetEpoch)
}

func (s *State) mayDowngrade(g *consumerGroup) bool {
	return s.config.ConsumerMigration.allows(MigrateDown) && len(g.members) <= s.config.MaxSize && s.fitsClassicGroup(g)
}

// downgrade turns a consumer group whose members are all classic into a stable classic group.
func (s *State) downgrade(old *consumerGroup, generation int32) *classicGroup {
	g := &classicGroup{id: old.id, phase: stable, since: s.now.UnixMilli(), generation: generation, protocolType: consumerProtocol}
	for _, m := range old.sorted() {
		s.addClassicMember(g, &classicMember{
			id: m.id, instanceID: m.InstanceID, clientID: m.ClientID, clientHost: m.ClientHost, protocols: m.Protocols,
			sessionTimeoutMillis: m.SessionTimeoutMillis, rebalanceTimeoutMillis: m.RebalanceTimeoutMillis,
		})
	}
	g.protocol = new(g.chooseProtocol())
	g.readSubscriptions()
	for _, m := range g.bySeniority() {
		m.assignment = s.topics.writeAssignment(old.members[m.id].target.Runs(), m.protocols.metadata(g.protocol))
		s.keepClassicAlive(g, m)
	}
	s.eraseMembership(s.groups[g.id])
	s.groups[g.id].classic = g
	s.writeClassicGroup(g)
	return g
}
