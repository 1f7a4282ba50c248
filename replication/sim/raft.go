package sim

import (
	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// raftModel stands for hashicorp/raft. The callers of its methods hold decideMu, except for sawTerm.
type raftModel struct {
	r        *replica
	instance int // counts the restarts of hashicorp/raft
}

// stepDown makes the replica a follower in the same term, and ends what hashicorp/raft was doing.
func (r *replica) stepDown() {
	r.raft.instance++
	r.becomeFollower()
}

func (r *replica) becomeFollower() {
	r.stopLeading()
	r.candidacy.EndCampaign()
	r.checkTimer.within(0)
}

// adoptTerm makes the replica a follower in a term, if that is later than its own, and waits until that is stored.
func (m *raftModel) adoptTerm(term uint64, then func()) {
	if term <= m.r.record.Term {
		then()
		return
	}
	if m.r.leader != nil || m.r.candidacy.IsCandidate() {
		m.r.becomeFollower()
	}
	m.r.tracef("adopts term %d", term)
	m.r.record.Term = term
	m.r.writeRecord(then)
}

// sawTerm follows a reply that shows a later term. It takes decideMu itself.
func (m *raftModel) sawTerm(term uint64) {
	instance := m.instance
	m.r.decideMu.lock(func() {
		if instance != m.instance {
			m.r.decideMu.unlock(m.r)
			return
		}
		m.adoptTerm(term, func() { m.r.decideMu.unlock(m.r) })
	})
}

// judgeVote gives one vote a term, to a log that is at least as complete, and stores it first.
func (m *raftModel) judgeVote(candidate membership.Member, term uint64, last raftlog.EntryID, then func(granted bool)) {
	m.adoptTerm(term, func() {
		ours := m.r.view().Last()
		switch {
		case term < m.r.record.Term:
			then(false)
		case m.r.record.VoteTerm == term:
			then(m.r.record.VoteFor == candidate.Directory)
		case last.Term < ours.Term || last.Term == ours.Term && last.Index < ours.Index:
			then(false)
		default:
			m.r.record.VoteTerm, m.r.record.VoteFor = term, candidate.Directory
			m.r.writeRecord(func() { then(true) })
		}
	})
}

// judgeAppend skips the entries that the log has, truncates it at the first that differs, and stores the rest.
func (m *raftModel) judgeAppend(got received, then func()) {
	m.adoptTerm(got.Term, func() {
		last, term := m.r.view().LastIndex(), got.Prev.Term
		if got.Meta != nil {
			term = got.Meta.Term
		}
		from := got.Prev.Index + 1
		for from <= min(last, got.reached()) && m.r.record.Meta.ID(from).Term == term {
			from++
		}
		switch {
		case from > got.reached():
			then()
		case from > last:
			m.r.storeFrom(got, from, then)
		default:
			m.r.truncateFrom(from, func() { m.r.storeFrom(got, from, then) })
		}
	})
}
