package group

import (
	"maps"
	"slices"

	"millrace/broker/group/assignor"
	"millrace/broker/group/record"
)

// topicsOf lists the existing topics that a member subscribes to, by name or by expression.
func (s *State) topicsOf(g *consumerGroup, m *consumer) []Topic {
	names := m.Topics
	if matches := g.matches[m.Regex]; matches != nil {
		names = sortedSet(slices.Concat(names, matches.Topics))
	}
	topics := make([]Topic, 0, len(names))
	for _, name := range names {
		if t, exists := s.topics.ByName(name); exists {
			topics = append(topics, t)
		}
	}
	return topics
}

// refreshTarget brings the target up to the group's epoch, at most once per assignment interval.
func (s *State) refreshTarget(g *consumerGroup) {
	// A stamp in the future comes from a clock that was ahead, and is not waited for.
	age := s.now.UnixMilli() - g.targetEpoch.Stamp
	if g.targetEpoch.Epoch >= g.epoch.Epoch || age >= 0 && age < s.config.ConsumerAssignmentInterval.Milliseconds() {
		return
	}
	members := g.sorted()
	input, sizes := make([]assignor.Member, len(members)), map[assignor.TopicID]int32{}
	for i, m := range members {
		input[i] = assignor.Member{ID: m.id, InstanceID: m.InstanceID, Previous: m.target}
		for _, t := range s.topicsOf(g, m) {
			input[i].Topics, sizes[t.ID] = append(input[i].Topics, t.ID), t.Partitions
		}
	}
	for i, target := range assignor.Named(s.assignorOf(g))(input, sizes) {
		if m := members[i]; !m.hasTarget || !slices.Equal(m.target, target) {
			m.target, m.hasTarget = target, true
			s.write(g.key(record.KindTarget, m.id), &m.target)
		}
	}
	g.targetEpoch = record.Epoch{Epoch: g.epoch.Epoch, Stamp: s.now.UnixMilli()}
	s.write(g.key(record.KindTargetEpoch, ""), &g.targetEpoch)
}

// reconcile moves a member one step towards its target.
func (s *State) reconcile(g *consumerGroup, m *consumer, resubscribed bool, claimed record.Owned) {
	blocked := g.reconciled(m) || m.Progress == record.Revoking && mayHold(claimed, m.Revoking)
	if blocked && !resubscribed {
		return
	}
	subscribed := map[assignor.TopicID]bool{}
	for _, t := range s.topicsOf(g, m) {
		subscribed[t.ID] = true
	}
	var next record.Current
	if blocked {
		next = m.withoutUnsubscribed(subscribed, claimed)
	} else {
		next = g.nextStep(m, subscribed, claimed)
	}
	if next.Equal(&m.Current) {
		return
	}
	s.setCurrent(g, m, next)
	if m.Progress == record.Revoking && !m.Classic {
		s.awaitRevocation(g, m)
	} else {
		s.stop(&m.revocation)
	}
}

func (s *State) awaitRevocation(g *consumerGroup, m *consumer) {
	s.start(&m.revocation, millis(m.RebalanceTimeoutMillis), func() { s.fence(g, m) })
}

func (s *State) setCurrent(g *consumerGroup, m *consumer, next record.Current) {
	g.countOwned(m, -1)
	m.Current = next
	g.countOwned(m, 1)
	s.write(g.key(record.KindCurrent, m.id), &m.Current)
}

// nextStep first has the member give up what it should not own. Only then does it reach the
// target's epoch, and get those of its partitions that are free.
func (g *consumerGroup) nextStep(m *consumer, subscribed map[assignor.TopicID]bool, claimed record.Owned) record.Current {
	kept, lost := record.Owned{}, maps.Clone(m.Assigned)
	var wanted []assignor.Partition
	for _, p := range m.target {
		switch epoch, has := m.Assigned[p]; {
		case !subscribed[p.Topic]:
		case has:
			kept[p] = epoch
			delete(lost, p)
		default:
			wanted = append(wanted, p)
		}
	}
	if len(lost) > 0 && mayHold(claimed, lost) {
		return record.Current{Epoch: m.Epoch, PreviousEpoch: m.Epoch, Progress: record.Revoking, Assigned: kept, Revoking: lost}
	}
	next := record.Current{Epoch: g.targetEpoch.Epoch, PreviousEpoch: m.Epoch, Assigned: kept}
	for _, p := range wanted {
		if _, own := m.Revoking[p]; own || g.owners[p] == 0 {
			kept[p] = next.Epoch
		} else {
			next.Progress = record.Waiting
		}
	}
	return next
}

// withoutUnsubscribed takes away the topics that a member has dropped, ahead of any new target.
func (m *consumer) withoutUnsubscribed(subscribed map[assignor.TopicID]bool, claimed record.Owned) record.Current {
	kept, lost := record.Owned{}, record.Owned{}
	maps.Copy(lost, m.Revoking)
	for p, epoch := range m.Assigned {
		if subscribed[p.Topic] {
			kept[p] = epoch
		} else {
			lost[p] = epoch
		}
	}
	next := m.Current
	if len(kept) < len(m.Assigned) || len(subscribed)+len(m.Revoking) == 0 {
		next.PreviousEpoch, next.Assigned = m.Epoch, kept
		if len(lost) > 0 && mayHold(claimed, lost) {
			next.Progress, next.Revoking = record.Revoking, lost
		}
	}
	return next
}

// mayHold reports whether a member's claims leave open that it holds one of the partitions.
func mayHold(claimed, partitions record.Owned) bool {
	for p := range claimed {
		if _, held := partitions[p]; held {
			return true
		}
	}
	return claimed == nil
}

func within(some, all record.Owned) bool {
	for p := range some {
		if _, found := all[p]; !found {
			return false
		}
	}
	return true
}
