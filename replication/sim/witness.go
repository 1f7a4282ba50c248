package sim

import (
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
	"millrace/replication/witness"
)

// A node may have a witness beside its replica. The two share a process and a disk, and nothing else.

// witnessBit stands for the disk's witness in a diskSet.
func (d *disk) witnessBit() diskSet { return d.bit() << maxDisks }

// replicas leaves out the witnesses.
func (s diskSet) replicas() diskSet { return s & (1<<maxDisks - 1) }

// storeWitness makes a state the witness's, and calls then once that is on disk.
func (r *replica) storeWitness(next witness.State, then func()) {
	w, d := r.world, r.disk
	if next == d.witness {
		r.witnessMu.unlock(r)
		then()
		return
	}
	d.witnessQueued = &next
	r.tracef("has its witness store %+v", next)
	r.after(w.diskLatency(d), func() {
		w.finishWitnessWrite(d)
		w.provoke(r.node)
		r.witnessMu.unlock(r)
		then()
	})
}

func (w *world) finishWitnessWrite(d *disk) {
	d.witness, d.witnessQueued = *d.witnessQueued, nil
	w.observer.witnessStored(d)
}

func (r *replica) witnessAppend(from membership.Member, request wire.AppendRequest, answer func(wire.AppendReply)) {
	r.witnessMu.lock(func() {
		next, reply := r.disk.witness.Append(from, request, r.announcedTerm())
		r.storeWitness(next, func() { answer(reply) })
	})
}

func (r *replica) witnessVote(from membership.Member, request wire.Call, answer func(wire.Answer)) {
	r.witnessMu.lock(func() {
		next, a := r.disk.witness.Vote(from, request)
		r.storeWitness(next, func() { answer(a) })
	})
}

// addWitness gives a target of two replicas a witness on another node, if there is one.
func (w *world) addWitness() {
	others := slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return w.target.IsVoter(n.disk.member) })
	if w.scenario.Witness && w.upgraded && len(w.target.Voters) == 2 && len(others) > 0 {
		w.target.Voters = append(slices.Clip(w.target.Voters), pick(w, others...).disk.member.AsWitness())
		w.target.Version++
	}
}

// replaceWitness keeps the replicas where they are.
func (w *world) replaceWitness(*node) {
	if w.chance(0.7) {
		w.purge()
	}
	w.target.Voters = w.target.Replicas()
	w.target.Version++
	w.addWitness()
	w.metadataChanged()
}

// witnessStored counts a witness as having synced the log that ends with its last entry.
func (o *observer) witnessStored(d *disk) {
	if !d.witness.Initialized() {
		return
	}
	last := o.entries[d.witness.Last]
	if last.synced.replicas() == 0 {
		o.w.failf(NoProgress, "a witness refuses every log without %v, which no replica has synced", last.id)
	}
	for e := last; e != nil && e.synced&d.witnessBit() == 0; e = e.parent {
		e.synced |= d.witnessBit()
	}
}

// isLostToDamage reports whether a damaged disk has had an entry, and no log reaches it any more.
func (w *world) isLostToDamage(id raftlog.EntryID) bool {
	return w.observer.entries[id].synced&w.observer.damagedDisks != 0 && !slices.ContainsFunc(w.nodes, func(n *node) bool {
		last := w.observer.logs[n.disk.number].last
		return last != nil && !last.id.Before(id)
	})
}

// checkEitherReplicaLost takes each of two replicas away in turn, at any moment of a write. The other must go on
// soon, with no loss and no report of one, even if it then loses power and the witness goes too.
func (w *world) checkEitherReplicaLost() {
	replicas, reports := w.target.Replicas(), w.counts[ElectionsWithPossibleLoss]
	third := w.nodes[w.target.Voters[2].Node]
	for range 2 {
		i := w.random.IntN(2)
		gone, survivor := w.nodes[replicas[i].Node], w.nodes[replicas[1-i].Node]
		w.produce()
		if w.chance(0.5) { // a membership entry is on its way too
			w.target.Version++
			w.metadataChanged()
		}
		w.runFor(w.between(0, 8*time.Millisecond))
		if gone.replica.leader == nil && w.chance(0.3) {
			gone.replica.frozenUntil = w.elapsed + 2*failoverTime
			w.checkWritesResume(survivor)
		}
		pick(w, w.kill, w.cutPower)(gone)
		w.checkWritesResume(survivor)
		w.runUntil(settleTime, w.idle)
		if w.chance(0.3) {
			w.checkWritesResume(survivor) // the last batch may have committed with a membership entry, and demoted nobody
			w.cutPower(third)
			w.checkWritesResume(survivor)
			w.runUntil(settleTime, w.idle)
		}
		w.cutPower(survivor)
		w.start(survivor)
		w.checkWritesResume(survivor)
		w.start(gone)
		w.start(third)
		w.runUntil(settleTime, w.idle)
		w.checkSettled()
	}
	if w.counts[ElectionsWithPossibleLoss] > reports {
		w.failf(NoProgress, "an election with one of two replicas down has reported a possible loss")
	}
	w.counts[EitherReplicaLost]++
}

// checkWritesResume wants a node to commit a new batch, and report it on disk, within failoverTime.
func (w *world) checkWritesResume(n *node) {
	r, limit := n.replica, w.elapsed+failoverTime
	if !w.runUntil(failoverTime, func() bool { return r.leader != nil && r.leader.Serving() }) {
		w.failf(NoProgress, "n%d does not take over", n.id)
	}
	l := r.leader
	goal := r.view().LastIndex() + 1
	r.after(0, func() { l.produce(true) })
	if !w.runUntil(limit-w.elapsed, func() bool { return l.OnDisk >= goal }) {
		w.failf(NoProgress, "n%d does not go on alone", n.id)
	}
}
