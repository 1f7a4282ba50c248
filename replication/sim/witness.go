package sim

import (
	"slices"

	"millrace/replication/membership"
	"millrace/replication/wire"
	"millrace/replication/witness"
)

// witnessVoter is the witness that a node may have beside its replica. The two share a process and a disk, and nothing else.
type witnessVoter struct {
	r  *replica
	mu mutex
}

// witnessBit stands for the disk's witness in a diskSet.
func (d *disk) witnessBit() diskSet { return d.bit() << maxDisks }

// replicas leaves out the witnesses.
func (s diskSet) replicas() diskSet { return s & (1<<maxDisks - 1) }

// store makes a state the witness's, and calls then once that is on disk.
func (v *witnessVoter) store(next witness.State, then func()) {
	w, d := v.r.world, v.r.disk
	if next == d.witness {
		v.mu.unlock(v.r)
		then()
		return
	}
	d.witnessQueued = &next
	v.r.tracef("has its witness store %+v", next)
	v.r.after(w.diskLatency(d), func() {
		w.finishWitnessWrite(d)
		w.provoke(v.r.node)
		v.mu.unlock(v.r)
		then()
	})
}

func (w *world) finishWitnessWrite(d *disk) {
	d.witness, d.witnessQueued = *d.witnessQueued, nil
	w.observer.witnessStored(d)
}

func (v *witnessVoter) append(from membership.Member, request wire.AppendRequest, answer func(wire.AppendReply)) {
	v.mu.lock(func() {
		next, reply := v.r.disk.witness.Append(from, request, v.r.detector.announcedTerm())
		v.store(next, func() { answer(reply) })
	})
}

func (v *witnessVoter) vote(from membership.Member, request wire.Call, answer func(wire.Answer)) {
	v.mu.lock(func() {
		next, a := v.r.disk.witness.Vote(from, request)
		v.store(next, func() { answer(a) })
	})
}

// addWitness gives a target of two replicas a witness on another node, if there is one.
func (w *world) addWitness() {
	others := slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return w.target.IsVoter(n.disk.member) })
	if w.scenario.Witness && w.upgraded && len(w.target.Voters) == 2 && len(others) > 0 {
		w.target.Voters = append(slices.Clip(w.target.Voters), pick(w.dice, others...).disk.member.AsWitness())
		w.target.Version++
	}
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
