package sim

import (
	"slices"

	"millrace/replication/membership"
	"millrace/replication/witness"
)

// purge deletes the replicas that the group has moved away from. Their nodes are the same members if it moves back.
func (w *world) purge() {
	l := w.leader()
	if l == nil || !l.Serving() || l.r.view().ChangingMembers() || l.r.applied.Members.Version != w.target.Version {
		return
	}
	for _, n := range w.nodes {
		d := n.disk
		if former := d.member.AsWitness(); d.witness.Initialized() && !w.target.Has(former) && !l.r.applied.Members.Has(former) {
			w.halt(n, Deletions)
			d.witness = witness.State{}
		}
		if w.target.Has(d.member) || l.r.applied.Members.Has(d.member) || w.observer.logs[d.number].last == nil {
			continue
		}
		w.halt(n, Deletions)
		w.deleteReplica(d)
	}
}

func (w *world) deleteReplica(d *disk) {
	d.truncate(0)
	d.initialize(membership.Membership{})
	w.observer.logs[d.number] = observedLog{}
}

// move sets a new target of up to five voters, with perhaps a learner. As in a cluster, no voter becomes a learner.
func (w *world) move(*node) {
	if w.chance(0.7) {
		w.purge()
	}
	voters := pick(w, 1, 2, 3, 3, 3, 4, 5)
	if w.scenario.Witness {
		voters = pick(w, 1, 2, 2, 2, 3)
	}
	previous := w.target.Voters
	w.target = membership.Membership{Version: w.target.Version + 1}
	for _, i := range w.random.Perm(len(w.nodes)) {
		switch n := w.nodes[i]; {
		case len(w.target.Voters) < voters:
			w.target.Voters, n.voted = append(w.target.Voters, n.disk.member), true
		case !n.voted && w.chance(0.7):
			w.target.Learners = append(w.target.Learners, n.disk.member)
		}
	}
	w.addWitness()
	w.lastMove = move{version: w.target.Version, previous: previous}
	w.metadataChanged()
	if w.chance(0.5) {
		w.whileFaulty(w.anyDuration(), w.awaitNode)
	}
}

func (w *world) transfer(to *node) {
	if l := w.leader(); l != nil {
		l.transferTo([]membership.Member{to.disk.member}, func() {})
	}
}

// retire has a node give its leadership away before it stops.
func (w *world) retire(n *node) {
	r := n.replica
	if r == nil {
		return
	}
	r.tracef("is stopping")
	r.stopping = true
	w.publish(n)
	if r.leader != nil {
		r.leader.transferTo(r.facts().Preferred(), func() {})
	}
	w.whileFaulty(w.anyDuration(), func() { w.kill(n) })
}

func (w *world) trim(*node) {
	if l := w.leader(); l != nil {
		l.trim()
	}
}

// changeProgram upgrades the next node that runs the release, or now and then rolls one back. Once none is left, the
// cluster gets version 3.
func (w *world) changeProgram(n *node) {
	i := slices.IndexFunc(w.nodes, func(other *node) bool { return other.release })
	switch {
	case !n.release && w.chance(0.1):
		w.halt(n, Rollbacks)
		n.release = true
	case i >= 0:
		w.halt(w.nodes[i], Upgrades)
		w.nodes[i].release = false
	default:
		w.upgraded = true
		w.addWitness()
		w.metadataChanged()
	}
}
