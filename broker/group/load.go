package group

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

// Apply takes in a record of the log, before Loaded. It keeps none of the record's memory.
//
// Compaction keeps the last value of each key and nothing about the order between keys, so
// groups are built only at the end, from those last values.
func (s *State) Apply(r Record, producerID int64) error {
	key, value, err := record.Decode(r.Key, r.Value)
	if errors.Is(err, record.ErrForeign) {
		return nil
	} else if err != nil {
		return err
	}
	if m, ok := value.(*record.Member); ok && m.Classic && len(m.Protocols) == 0 {
		return fmt.Errorf("group %q has a classic member without protocols", key.Group)
	}
	tp := topicPartition{key.Name, key.Partition}
	switch {
	case key.Kind != record.KindOffset && value == nil:
		delete(s.staged, key)
	case key.Kind != record.KindOffset:
		s.staged[key] = value
	case value != nil:
		s.storeOffset(s.ensureGroup(key.Group), tp, value.(*kmsg.OffsetCommitValue), producerID)
	case s.groups[key.Group] != nil:
		s.groups[key.Group].dropOffset(tp)
	}
	return nil
}

// Loaded ends the load. Every member starts a new session.
func (s *State) Loaded(now time.Time) {
	s.now = now
	maps.DeleteFunc(s.groups, func(_ string, g *group) bool { return len(g.offsets) == 0 && len(g.pending) == 0 })
	// By kind, so that a member comes before its assignments.
	keys := slices.SortedFunc(maps.Keys(s.staged), func(a, b record.Key) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	for _, key := range keys {
		g := s.ensureGroup(key.Group)
		if value, classic := s.staged[key].(*kmsg.GroupMetadataValue); classic {
			g.classic = s.restoreClassic(g.id, value)
			continue
		}
		if g.consumer == nil {
			g.classic, g.consumer = nil, newConsumerGroup(g.id)
		}
		g.consumer.restore(key, s.staged[key])
	}
	s.staged, s.unconfirmed = nil, s.hasUnmatchedOffsets()
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		if g := s.groups[id]; g.consumer != nil {
			s.resumeConsumers(g.consumer)
		} else {
			s.resumeClassic(g.classic)
		}
	}
	s.scheduleSweep()
}

func (s *State) restoreClassic(id string, v *kmsg.GroupMetadataValue) *classicGroup {
	g := &classicGroup{id: id, since: v.CurrentStateTimestamp, generation: v.Generation, protocolType: v.ProtocolType, protocol: v.Protocol}
	for _, stored := range v.Members {
		m := &classicMember{
			id: stored.MemberID, instanceID: stored.InstanceID, clientID: stored.ClientID, clientHost: stored.ClientHost,
			sessionTimeoutMillis: stored.SessionTimeoutMillis, rebalanceTimeoutMillis: stored.RebalanceTimeoutMillis,
			protocols: protocols{{Name: text(v.Protocol), Metadata: stored.Subscription}}, assignment: stored.Assignment,
		}
		if m.rebalanceTimeoutMillis == -1 {
			m.rebalanceTimeoutMillis = m.sessionTimeoutMillis
		}
		s.addClassicMember(g, m)
		g.phase = stable
	}
	g.leader = cmp.Or(g.members[text(v.Leader)], g.leader)
	g.readSubscriptions()
	return g
}

func (s *State) resumeClassic(g *classicGroup) {
	for _, m := range g.bySeniority() {
		s.keepClassicAlive(g, m)
	}
	if len(g.members) > s.config.MaxSize {
		s.rebalance(g)
	}
}

func (g *consumerGroup) restore(key record.Key, value record.Value) {
	switch v := value.(type) {
	case *record.Epoch:
		if key.Kind == record.KindEpoch {
			g.epoch = *v
		} else {
			g.targetEpoch = *v
		}
	case *record.Member:
		m := newConsumer(key.Name)
		m.Member = *v
		g.count(m, 1)
	case *record.Target:
		if m := g.members[key.Name]; m != nil {
			m.target, m.hasTarget = *v, true
		}
	case *record.Current:
		if m := g.members[key.Name]; m != nil {
			m.Current = *v
			g.countOwned(m, 1)
		}
	case *record.Regex:
		if g.regexes[key.Name] > 0 {
			g.setMatches(key.Name, v)
		}
	}
}

func (s *State) resumeConsumers(g *consumerGroup) {
	for _, m := range g.sorted() {
		s.keepConsumerAlive(g, m)
		if m.Progress == record.Revoking && m.Epoch != epochPause {
			s.awaitRevocation(g, m)
		}
	}
}
