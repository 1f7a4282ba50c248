package sim

import (
	"slices"

	"millrace/replication/membership"
	"millrace/replication/witness"
)

// purge deletes the replicas that the group has moved away from. Their nodes are the same members if it moves back.
func (f *injector) purge() {
	l := f.w.leader()
	if l == nil || !l.Serving() || l.r.view().ChangingMembers() || l.r.applied.Members.Version != f.w.target.Version {
		return
	}
	for _, n := range f.w.nodes {
		d := n.disk
		if former := d.member.AsWitness(); d.witness.Initialized() && !f.w.target.Has(former) && !l.r.applied.Members.Has(former) {
			f.halt(n, Deletions)
			d.witness = witness.State{}
		}
		if f.w.target.Has(d.member) || l.r.applied.Members.Has(d.member) || f.w.observer.logs[d.number].last == nil {
			continue
		}
		f.halt(n, Deletions)
		f.w.deleteReplica(d)
	}
}

func (w *world) deleteReplica(d *disk) {
	d.truncate(0)
	d.initialize(membership.Membership{})
	w.observer.logs[d.number] = observedLog{}
}

// move sets a new target of up to five voters, with perhaps a learner. As in a cluster, no voter becomes a learner.
func (f *injector) move(*node) {
	if f.w.chance(0.7) {
		f.purge()
	}
	voters := pick(f.w.dice, 1, 2, 3, 3, 3, 4, 5)
	if f.w.scenario.Witness {
		voters = pick(f.w.dice, 1, 2, 2, 2, 3)
	}
	previous := f.w.target.Voters
	f.w.target = membership.Membership{Version: f.w.target.Version + 1}
	for _, i := range f.w.random.Perm(len(f.w.nodes)) {
		switch n := f.w.nodes[i]; {
		case len(f.w.target.Voters) < voters:
			f.w.target.Voters, n.voted = append(f.w.target.Voters, n.disk.member), true
		case !n.voted && f.w.chance(0.7):
			f.w.target.Learners = append(f.w.target.Learners, n.disk.member)
		}
	}
	f.w.addWitness()
	f.w.lastMove = move{version: f.w.target.Version, previous: previous}
	f.w.metadataChanged()
	if f.w.chance(0.5) {
		f.whileFaulty(f.w.anyDuration(), f.awaitNode)
	}
}

func (f *injector) transfer(to *node) {
	if l := f.w.leader(); l != nil {
		l.transferTo([]membership.Member{to.disk.member}, func() {})
	}
}

// transferAndStop has a node give its leadership away before it stops.
func (f *injector) transferAndStop(n *node) {
	r := n.replica
	if r == nil {
		return
	}
	r.tracef("is stopping")
	r.stopping = true
	f.w.publish(n)
	if r.leader != nil {
		r.leader.transferTo(r.facts().Preferred(), func() {})
	}
	f.whileFaulty(f.w.anyDuration(), func() { f.kill(n) })
}

func (f *injector) trim(*node) {
	if l := f.w.leader(); l != nil {
		l.trim()
	}
}

// changeProgram upgrades the next node that runs the release, or now and then rolls one back. Once none is left, the
// cluster gets version 3.
func (f *injector) changeProgram(n *node) {
	i := slices.IndexFunc(f.w.nodes, func(other *node) bool { return other.version2 })
	switch {
	case !n.version2 && f.w.chance(0.1):
		f.halt(n, Rollbacks)
		n.version2 = true
	case i >= 0:
		f.halt(f.w.nodes[i], Upgrades)
		f.w.nodes[i].version2 = false
	default:
		f.w.upgraded = true
		f.w.addWitness()
		f.w.metadataChanged()
	}
}

// move is a change of the target. It is over once the target has another version.
type move struct {
	version   uint64
	previous  []membership.Member // the voters from before it
	waiting   bool                // for a node, so the group should fall back
	arrivedAt uint64              // the index of the first membership that a leader could have reported, or zero
}

// awaitNode makes the last move wait for one of its new nodes, and perhaps go on later.
func (f *injector) awaitNode() {
	f.w.lastMove.waiting = !f.w.lastMove.waiting
	f.w.tracef("the move's waiting is %v", f.w.lastMove.waiting)
	f.w.metadataChanged()
	if f.w.chance(0.3) {
		f.whileFaulty(f.w.anyDuration(), f.awaitNode)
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
	former := func(member membership.Member) bool { return !w.target.Has(member) }
	if m.arrivedAt > 0 && index > m.arrivedAt && members.Version == m.version && slices.ContainsFunc(members.All(), former) {
		w.failf(FalseArrival, "the members are %v, after they were %v", members, w.target)
	}
}

// stopCleanly syncs the log, stores a suspended term, and ends the process.
func (f *injector) stopCleanly(n *node) {
	r := n.replica
	if r == nil {
		return
	}
	r.tracef("stops cleanly")
	r.stopping = true
	r.decideMu.lock(func() {
		r.suspend()
		r.syncMu.lock(func() {
			r.syncLog(func() {
				r.record.Synced.End = pointAt(r.synced)
				if r.facts().MayResume() {
					r.record.ResumableTerm = r.record.Term
				}
				r.writeRecord(func() { f.kill(n) })
			})
		})
	})
}

func (f *injector) stopAllCleanly(*node) {
	for _, n := range f.w.nodes {
		f.stopCleanly(n)
	}
}

// replaceWitness keeps the replicas where they are.
func (f *injector) replaceWitness(*node) {
	if f.w.chance(0.7) {
		f.purge()
	}
	f.w.target.Voters = f.w.target.Replicas()
	f.w.target.Version++
	f.w.addWitness()
	f.w.metadataChanged()
}
