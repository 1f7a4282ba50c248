package sim

import (
	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// This file stands for hashicorp/raft. The callers of its methods hold decideMu, except for stepDown.

// stepDown makes the replica a follower in the same term, and ends what hashicorp/raft was doing.
func (r *replica) stepDown() {
	r.instance++
	r.becomeFollower()
}

func (r *replica) becomeFollower() {
	r.stopLeading()
	r.candidacy.EndCampaign()
	r.checkTimer.within(0)
}

// adoptTerm makes the replica a follower in a term, if that is later than its own, and waits until that is stored.
func (r *replica) adoptTerm(term uint64, then func()) {
	if term <= r.record.Term {
		then()
		return
	}
	if r.leader != nil || r.candidacy.IsCandidate() {
		r.becomeFollower()
	}
	r.tracef("adopts term %d", term)
	r.record.Term = term
	r.writeRecord(then)
}

// sawTerm follows a reply that shows a later term. It takes decideMu itself.
func (r *replica) sawTerm(term uint64) {
	instance := r.instance
	r.decideMu.lock(func() {
		if instance != r.instance {
			r.decideMu.unlock(r)
			return
		}
		r.adoptTerm(term, func() { r.decideMu.unlock(r) })
	})
}

// judgeVote gives one vote a term, to a log that is at least as complete, and stores it first.
func (r *replica) judgeVote(candidate membership.Member, term uint64, last raftlog.EntryID, then func(granted bool)) {
	r.adoptTerm(term, func() {
		ours := r.view().Last()
		switch {
		case term < r.record.Term:
			then(false)
		case r.record.VoteTerm == term:
			then(r.record.VoteFor == candidate.Directory)
		case last.Term < ours.Term || last.Term == ours.Term && last.Index < ours.Index:
			then(false)
		default:
			r.record.VoteTerm, r.record.VoteFor = term, candidate.Directory
			r.writeRecord(func() { then(true) })
		}
	})
}

// judgeAppend skips the entries that the log has, truncates it at the first that differs, and stores the rest.
func (r *replica) judgeAppend(got received, then func()) {
	r.adoptTerm(got.Term, func() {
		last, term := r.view().LastIndex(), got.Prev.Term
		if got.Meta != nil {
			term = got.Meta.Term
		}
		from := got.Prev.Index + 1
		for from <= min(last, got.reached()) && r.record.Meta.ID(from).Term == term {
			from++
		}
		switch {
		case from > got.reached():
			then()
		case from > last:
			r.storeFrom(got, from, then)
		default:
			r.truncateFrom(from, func() { r.storeFrom(got, from, then) })
		}
	})
}
