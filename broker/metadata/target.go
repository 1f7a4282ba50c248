package metadata

import (
	"slices"

	"millrace/replication/membership"
)

// Adding are the replicas that a move brings.
func (p Partition) Adding() []Member {
	if !p.Moving() {
		return nil
	}
	return without(p.Replicas, p.Previous...)
}

// Awaited are the new replicas for which a move must wait: those on nodes that are down, and the deferred ones.
func (p Partition) Awaited(up func(Member) bool) []Member {
	return slices.DeleteFunc(p.Adding(), func(m Member) bool { return up(m) && !slices.Contains(p.Deferred, m) })
}

// Target is who should belong to the partition's group now, and whether that is the whole placement.
//
// While a move waits for a node, the old replicas keep their votes and the other new ones only copy. The partition
// thus survives the same failures as before the move, and commits as fast. Nodes may disagree on who is up. That is
// safe, because each member of either target keeps its replica until the whole placement has arrived.
func (p Partition) Target(up func(Member) bool) (target membership.Membership, whole bool) {
	target = membership.Membership{Voters: p.Replicas, Version: p.Version}
	witness := p.Witness
	awaited := p.Awaited(up)
	if len(awaited) > 0 {
		target.Voters, target.Learners = p.Previous, without(p.Adding(), awaited...)
		witness = p.previousWitness(up)
	}
	if len(target.Voters) == 2 && witness != (Member{}) {
		target.Voters = append(slices.Clip(target.Voters), witness.AsWitness())
	}
	return target, len(awaited) == 0
}

// previousWitness is the oldest witness that suits the replicas from before a move, and is up if any is.
// It is the zero Member if there is none.
func (p Partition) previousWitness(up func(Member) bool) Member {
	candidates := without(p.Witnesses(), p.Previous...)
	if len(candidates) == 0 {
		return Member{}
	}
	return candidates[max(slices.IndexFunc(candidates, up), 0)]
}

// Settled reports whether the controller expects no Arrival of the partition.
func (p Partition) Settled() bool {
	return !p.Moving() && !p.WitnessJoining && len(p.FormerWitnesses) == 0
}

// Arrival is a leader's word that its group has committed the whole placement of some version.
type Arrival struct {
	Topic     TopicID `json:"topic"`
	Partition int32   `json:"partition"`
	Version   uint64  `json:"version"`
}

// arrive ends moves, and orders the replicas and witnesses that they have left behind deleted.
func (s *State) arrive(arrivals []Arrival) {
	e := s.edit()
	s.Removals = writable(s.Removals)
	for _, a := range arrivals {
		t, p := e.partition(a.Topic, a.Partition)
		if p == nil || p.Version != a.Version {
			continue
		}
		left := p.settle()
		if len(left) > 0 {
			group := t.Group(a.Partition)
			s.Removals[group] = slices.Concat(s.Removals[group], left)
		}
	}
}

// settle ends a move, and returns the members that have left the group.
func (p *Partition) settle() (left []Member) {
	for _, m := range p.Leaving {
		if slices.Contains(p.Founders, m) && !slices.Contains(p.Departed, m) {
			p.Departed = append(slices.Clip(p.Departed), m)
		}
	}
	left = slices.Concat(p.Leaving, asWitnesses(p.FormerWitnesses))
	p.Previous, p.Leaving, p.FormerWitnesses, p.WitnessJoining = nil, nil, nil, false
	return left
}

// admitDeferred lets a member join the groups of which it has deleted its earlier replica.
func (s *State) admitDeferred(m Member) {
	var e *editor
	for _, t := range s.Topics {
		for i := range t.Partitions {
			shared := &t.Partitions[i]
			if !slices.Contains(shared.Deferred, m) || s.mustDelete(t, int32(i), m) {
				continue
			}
			if e == nil {
				e = s.edit()
			}
			_, p := e.partition(t.ID, int32(i))
			p.Deferred = without(p.Deferred, m)
			p.Version++
		}
	}
}

// mustDelete reports whether a member has yet to delete what it had of a partition when it left the group.
// It must not join again before that, or it could be given a vote and then forget its log and its votes.
func (s *State) mustDelete(t *Topic, number int32, m Member) bool {
	return len(s.Removals) > 0 && slices.Contains(s.Removals[t.Group(number)], m)
}
