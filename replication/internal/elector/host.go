package elector

import (
	"time"

	"millrace/replication/internal/base"
	"millrace/replication/internal/remote"
	"millrace/replication/membership"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// BecomeFollower ends any campaign or leadership, without a new term. The caller keeps new campaigns out.
func (e *Elector) BecomeFollower() {
	e.base.Mu.Lock()
	in := e.Raft
	e.role.StepDownLocked()
	e.base.Mu.Unlock()
	if in != nil {
		e.StopRaft(in)
	}
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	e.role.StepDownLocked() // in may have won meanwhile
}

// StartRaft makes the replica a follower, and starts hashicorp/raft for one decision. It returns nil if the replica
// takes no part in its group. The caller holds DecideMu until the decision is made, and sees to StopRaft.
func (e *Elector) StartRaft() *raftlib.Instance {
	e.BecomeFollower()
	e.base.Mu.Lock()
	joined := e.base.Joined
	e.base.Mu.Unlock()
	if !joined {
		return nil
	}
	in, err := raftlib.Start(e.base.Self(), e, e.base.Logger)
	if e.store.Fail(err) != nil {
		return nil
	}
	e.base.Mu.Lock()
	joined = e.base.Joined
	if joined {
		e.Raft = in
	}
	e.base.Mu.Unlock()
	if !joined {
		in.Stop()
		return nil
	}
	return in
}

// StopRaft stops an instance, and with it a campaign that has not been won yet. A leadership goes on without it.
func (e *Elector) StopRaft(in *raftlib.Instance) {
	in.Stop()
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	if e.Raft != in {
		return
	}
	e.Raft = nil
	if l := e.role.LeaderLocked(); l != nil && e.store.ViewLocked().LastIndex() < l.First { // the no-op will never come
		e.role.StepDownLocked()
	}
	if e.Candidacy.IsCandidate() {
		e.Candidacy.EndCampaign()
		e.checks.NowLocked()
	}
	e.checks.WakeLocked()
}

// stopRaftSoonLocked is StopRaft for the goroutines of the instance, for which that would wait.
func (e *Elector) stopRaftSoonLocked() {
	if in := e.Raft; in != nil && !e.base.Closed {
		e.base.Background.Go(func() { e.StopRaft(in) })
	}
}

// RoleChanged implements raftlib.Host, as does the rest of this file.
func (e *Elector) RoleChanged(role raftlib.Role) {
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	e.role.StopLeadingLocked()
	switch role {
	case raftlib.Leader:
		e.role.StartLeadingLocked(e.Candidacy.Win())
		return
	case raftlib.Candidate:
		e.ballot = ballot{e.Candidacy.BecomeCandidate(time.Now(), e.role.FactsLocked()), make(chan struct{})}
	case raftlib.Follower:
		e.Candidacy.EndCampaign()
		e.stopRaftSoonLocked()
	}
	e.checks.NowLocked()
}

// RequestVote asks a voter, and holds a grant back until the election is won by the rule of election.Tally.
func (e *Elector) RequestVote(in *raftlib.Instance, voter membership.Member, term uint64, last raftlog.EntryID) (uint64, bool) {
	e.base.Mu.Lock()
	b, current := e.ballot, e.Candidacy.IsCandidateFor(term) && term == e.store.Term
	e.base.Mu.Unlock()
	if !current {
		return term, false
	}
	a, _ := e.base.Call(in.Stopping(), voter, remote.KindVote, wire.Call{Term: term, Last: last}) // silence is a refusal
	e.base.Mu.Lock()
	undecided := !b.Decided()
	b.Add(a)
	if undecided && b.Decided() {
		close(b.decided)
		e.checks.NowLocked()
	}
	e.base.Mu.Unlock()
	if !a.Granted {
		return max(a.Term, term), false
	}
	select {
	case <-b.decided:
		return term, b.Won()
	case <-in.Stopping():
		return term, false
	}
}

// StoreOwn stores the no-op, with which a campaign's instance has done its work.
func (e *Elector) StoreOwn(term uint64, _ *membership.Membership) error {
	e.base.TailMu.Lock()
	defer e.base.TailMu.Unlock()
	e.base.Mu.Lock()
	e.stopRaftSoonLocked()
	l := e.role.LeaderLocked()
	if l == nil || l.Term != term {
		e.base.Mu.Unlock()
		return base.ErrNotLeader
	}
	return l.AppendNoOpAndUnlock()
}

// Inspect shows the log under the lock.
func (e *Elector) Inspect(look func(raftlog.View)) {
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	look(e.store.ViewLocked())
}

// TruncateFrom removes a conflicting suffix.
func (e *Elector) TruncateFrom(from uint64) error { return e.store.TruncateFrom(from) }

// Term is the replica's current term.
func (e *Elector) Term() uint64 {
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	return e.store.Term
}

// SetTerm stores a term. A failure stops the replica.
func (e *Elector) SetTerm(term uint64) { _ = e.saveVote(func(r *raftlog.Record) { r.Term = term }) }

// Vote is the replica's last vote.
func (e *Elector) Vote() (term uint64, candidate string, err error) {
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	return e.store.VoteTerm, e.store.VoteFor, e.store.Err
}

// SetVote stores a vote together with its term.
func (e *Elector) SetVote(term uint64, candidate string) error {
	return e.saveVote(func(r *raftlog.Record) { r.Term, r.VoteTerm, r.VoteFor = max(r.Term, term), term, candidate })
}

// saveVote is Storage.Save. But a group's only member leaves its term and its vote to be stored with its no-op, which
// is the first that anyone hears of them. That halves the writes when a node starts.
func (e *Elector) saveVote(change func(*raftlog.Record)) error {
	e.base.Mu.Lock()
	if e.Candidacy.IsCandidate() && e.store.OnlyVoterLocked() && e.store.MembersLocked().Single() {
		defer e.base.Mu.Unlock()
		change(&e.store.Record)
		return e.store.Err
	}
	e.base.Mu.Unlock()
	return e.store.Save(change)
}
