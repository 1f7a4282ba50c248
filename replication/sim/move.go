package sim

import (
	"slices"

	"millrace/replication/membership"
)

// move is a change of the target. It is over once the target has another version.
type move struct {
	version   uint64
	previous  []membership.Member // the voters from before it
	waiting   bool                // for a node, so the group should fall back
	arrivedAt uint64              // the index of the first membership that a leader could have reported, or zero
}

// goal is what a broker gives its replica.
func (w *world) goal() membership.Goal {
	goal, m := membership.Goal{Whole: w.target}, w.lastMove
	if m.waiting && m.version == w.target.Version {
		adding := slices.DeleteFunc(w.target.Replicas(), func(member membership.Member) bool { return slices.Contains(m.previous, member) })
		goal.Fallback = &membership.Membership{Voters: m.previous, Learners: adding[min(1, len(adding)):], Version: m.version}
	}
	return goal
}

// awaitNode makes the last move wait for one of its new nodes, and perhaps go on later.
func (w *world) awaitNode() {
	w.lastMove.waiting = !w.lastMove.waiting
	w.tracef("the move's waiting is %v", w.lastMove.waiting)
	w.metadataChanged()
	if w.chance(0.3) {
		w.whileFaulty(w.anyDuration(), w.awaitNode)
	}
}

// watchArrival wants a group that has reached its target to keep those members. The controller may act on the leader's
// report at any later time, and delete the others.
func (w *world) watchArrival(l *leadership) {
	m, members, index := &w.lastMove, l.r.applied.Members, l.r.applied.MembersIndex
	if m.version != w.target.Version {
		return
	}
	if m.arrivedAt == 0 && w.goal().ReachedBy(members) {
		m.arrivedAt = index
	}
	stranger := func(member membership.Member) bool { return !w.target.Has(member) }
	if m.arrivedAt > 0 && index > m.arrivedAt && members.Version == m.version && slices.ContainsFunc(members.All(), stranger) {
		w.failf(FalseArrival, "the members are %v, after they were %v", members, w.target)
	}
}
