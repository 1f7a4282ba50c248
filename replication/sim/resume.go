package sim

import (
	"time"

	"millrace/replication/raftlog"
	"millrace/replication/tracker"
)

func (r *replica) suspend() {
	if r.leader != nil {
		r.suspendedTerm = r.leader.Term
	}
	r.stepDown()
}

// resumeLeadership ends the replica's check.
func (r *replica) resumeLeadership() {
	finish := func() {
		if !r.facts().MayResume() || r.candidacy.IsCandidate() {
			r.checkTimer.within(10 * time.Millisecond)
			r.decideMu.unlock(r)
		} else {
			r.tracef("RESUMES term %d", r.record.Term)
			r.world.counts[Resumptions]++
			r.world.observer.resumed(r)
			l := r.lead(tracker.Resume)
			l.stored(l.First) // which releases decideMu
			l.wakeSenders()
			r.world.provoke(r.node)
		}
		r.endCheck()
	}
	r.decideMu.lock(func() {
		if r.record.ResumableTerm == 0 || !r.facts().MayResume() {
			finish()
			return
		}
		r.record.ResumableTerm = 0
		r.writeRecord(finish)
	})
}

// resumed checks that a leader cannot give an index of its term to a second entry.
func (o *observer) resumed(r *replica) {
	next := raftlog.EntryID{Index: r.view().LastIndex() + 1, Term: r.record.Term}
	if o.entries[next] != nil {
		o.w.failf(LogMatching, "n%d resumes its term without %v", r.node.id, next)
	}
}

// bootstrapLed gives the observer the no-op with which every initial member begins.
func (o *observer) bootstrapLed() {
	root := o.commit
	noOp := &entry{
		id: raftlog.FirstNoOp, parent: root, voters: root.voters, durableRule: true,
		commitTerm: raftlog.FirstNoOp.Term, commitVoters: root.voters, onDisk: true,
	}
	o.entries[noOp.id], o.commit = noOp, noOp
	o.terms = append(o.terms, observedTerm{term: noOp.id.Term, last: root})
}
