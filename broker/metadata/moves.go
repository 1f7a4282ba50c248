package metadata

import (
	"slices"

	"millrace/replication/membership"
)

// Adding returns the replicas that a move in progress adds.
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

// Goal returns the membership that the partition's Raft group should have.
//
// While a move waits for a node, the goal has a fallback: the old replicas stay voters, and the other new ones are
// learners. The partition thus survives the same failures as before the move, and commits as fast.
//
// Nodes may disagree on who is up, and so on whether to fall back. That is safe, because the members of both keep their
// replicas until a CompletedMove, and a group that may already have reached the whole goal does not fall back.
func (p Partition) Goal(up func(Member) bool) membership.Goal {
	goal := membership.Goal{Final: p.group(p.Replicas, p.Witness)}
	awaited := p.Awaited(up)
	if len(awaited) > 0 {
		goal.Fallback = new(p.group(p.Previous, p.previousWitness(up)))
		goal.Fallback.Learners = without(p.Adding(), awaited...)
	}
	return goal
}

func (p Partition) group(replicas []Member, witness Member) membership.Membership {
	if len(replicas) == 2 && witness != (Member{}) {
		replicas = append(slices.Clip(replicas), witness.AsWitness())
	}
	return membership.Membership{Voters: replicas, Version: p.Version}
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

// Converged reports whether the partition has no move or change of witness in progress.
func (p Partition) Converged() bool {
	return !p.Moving() && !p.WitnessJoining && len(p.FormerWitnesses) == 0
}

// CompletedMove is a leader's report that its Raft group has committed the membership of a placement's version.
type CompletedMove struct {
	Topic     TopicID `json:"topic"`
	Partition int32   `json:"partition"`
	Version   uint64  `json:"version"`
}

// completeMoves ends moves, and orders the deletion of the replicas and witnesses that they leave behind.
func (s *State) completeMoves(completed []CompletedMove) {
	e := s.edit()
	s.Removals = writable(s.Removals)
	for _, a := range completed {
		t, p := e.partition(a.Topic, a.Partition)
		if p == nil || p.Version != a.Version {
			continue
		}
		left := p.endMove()
		if len(left) > 0 {
			group := t.Group(a.Partition)
			s.Removals[group] = slices.Concat(s.Removals[group], left)
		}
	}
}

// endMove ends a move, and returns the members that have left the group.
func (p *Partition) endMove() (left []Member) {
	for _, m := range p.Leaving {
		if slices.Contains(p.InitialReplicas, m) && !slices.Contains(p.Departed, m) {
			p.Departed = append(slices.Clip(p.Departed), m)
		}
	}
	left = slices.Concat(p.Leaving, asWitnesses(p.FormerWitnesses))
	p.Previous, p.Leaving, p.FormerWitnesses, p.WitnessJoining = nil, nil, nil, false
	return left
}

// admitDeferred lets a deferred member join each partition whose earlier replica it has now deleted.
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
