// Package elector holds one replica's elections. It asks for and answers pre-votes and votes as package election
// decides, and runs an instance of hashicorp/raft for each decision that is that library's: see package raftlib.
package elector

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"millrace/replication/election"
	"millrace/replication/internal/base"
	"millrace/replication/internal/leader"
	"millrace/replication/internal/remote"
	"millrace/replication/internal/schedule"
	"millrace/replication/internal/storage"
	"millrace/replication/membership"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// learnerTimeout bounds how long a hung learner keeps its group's only voter from leading.
const learnerTimeout = time.Second

// Role is what an election reads and changes.
type Role interface {
	FactsLocked() election.Facts
	// LeaderLocked is nil unless the replica leads.
	LeaderLocked() *leader.Leader
	// StartLeadingLocked follows an election that was won.
	StartLeadingLocked(possibleLoss bool)
	// StopLeadingLocked ends any leadership. StepDownLocked also schedules a check if there was one.
	StopLeadingLocked()
	StepDownLocked()
}

// Elector is one replica's. Its state is guarded by the replica's Mu.
type Elector struct {
	base   *base.Replica
	store  *storage.Storage
	checks *schedule.Schedule
	role   Role

	Candidacy    election.Candidacy
	Raft         *raftlib.Instance // nil unless hashicorp/raft is deciding something
	ballot       ballot            // of the last election
	learnersTerm uint64            // the highest term that its learners have told it, as the only voter
}

// ballot lets the goroutines that ask for one term's votes wait for the decision.
type ballot struct {
	*election.Tally
	decided chan struct{}
}

// New gives the elector of a follower.
func New(b *base.Replica, s *storage.Storage, checks *schedule.Schedule, role Role) Elector {
	return Elector{base: b, store: s, checks: checks, role: role}
}

// PreVoteLocked returns the function, to be called without the lock, that asks the voters for their pre-votes and
// campaigns if those would win.
func (e *Elector) PreVoteLocked(facts election.Facts) func() {
	voters, votes := facts.Log.Members().Voters, election.NewTally(facts)
	request := wire.Call{Term: facts.Term, Last: facts.Log.Last()}
	return func() { e.endPreVote(e.askForPreVotes(voters, votes, request)) }
}

func (e *Elector) askForPreVotes(voters []membership.Member, votes election.Tally, request wire.Call) election.PreVoteResult {
	ctx, cancel := context.WithTimeout(e.base.Ctx, election.Timeout)
	defer cancel()
	type reply struct {
		wire.Answer
		node membership.NodeID
		err  error
	}
	replies := make(chan reply, len(voters))
	for _, voter := range voters {
		if voter != e.base.Self() {
			e.base.Background.Go(func() {
				a, err := e.base.Call(ctx.Done(), voter, remote.KindPreVote, request)
				replies <- reply{a, voter.Node, err}
			})
		}
	}
	result := election.PreVoteResult{Term: request.Term, Votes: votes, Jitter: rand.Float64()}
	for !result.Votes.Decided() {
		got := <-replies
		result.Votes.Add(got.Answer)
		if got.err != nil {
			result.Absent = append(result.Absent, got.node)
		}
	}
	slices.Sort(result.Absent)
	return result
}

func (e *Elector) endPreVote(result election.PreVoteResult) {
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	won, again := e.Candidacy.EndPreVote(time.Now(), e.role.FactsLocked(), result)
	e.checks.WithinLocked(again)
	if won && e.role.LeaderLocked() == nil {
		e.base.Mu.Unlock()
		e.campaignIf(func() bool { return e.Candidacy.MayCampaign(time.Now(), e.role.FactsLocked(), result.Term) })
		e.base.Mu.Lock()
	}
	e.checks.SetFailedLocked(!won)
	if !e.Candidacy.IsCandidate() {
		e.Candidacy.EndCampaign()
	}
}

// Campaign starts an election now, if the replica is still in a term.
func (e *Elector) Campaign(term uint64) { e.campaignIf(func() bool { return e.store.Term == term }) }

// CampaignAlone is Campaign for a group's only voter. No vote would tell it that the operator has forced one of its
// learners to go on without it, so it first asks the learners for their terms.
func (e *Elector) CampaignAlone(learners []membership.Member, request wire.Call) {
	ctx, cancel := context.WithTimeout(e.base.Ctx, learnerTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for _, learner := range learners {
		asking.Go(func() {
			a, _ := e.base.Call(ctx.Done(), learner, remote.KindPreVote, request) // silence has no term
			e.base.Mu.Lock()
			defer e.base.Mu.Unlock()
			e.learnersTerm = max(e.learnersTerm, a.Term)
			e.base.NotifyLocked()
		})
	}
	asking.Wait()
	e.campaignIf(func() bool { return e.store.Term == request.Term && !e.SupersededLocked() })
}

// SupersededLocked reports whether another replica has been forced, and has yet to bring this one up to its term.
func (e *Elector) SupersededLocked() bool { return raftlog.ForcedSince(e.store.Term, e.learnersTerm) }

func (e *Elector) campaignIf(stillWantedLocked func() bool) {
	e.base.DecideMu.Lock()
	defer e.base.DecideMu.Unlock()
	e.base.Mu.Lock()
	wanted := e.role.LeaderLocked() == nil && !e.Candidacy.IsCandidate() && stillWantedLocked()
	e.base.Mu.Unlock()
	if !wanted {
		return
	}
	if in := e.StartRaft(); in != nil {
		in.Campaign() // RoleChanged or StoreOwn stops it
	}
}

// AnswerPreVote answers remote.KindPreVote.
func (e *Elector) AnswerPreVote(from membership.Member, request wire.Call) (wire.Answer, error) {
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	if !e.base.Joined || e.store.Err != nil {
		return wire.Answer{}, remote.ErrNoReplica
	}
	if l := e.role.LeaderLocked(); l != nil {
		l.ProbeLocked(from)
		return wire.Vote(false, e.store.Term, e.store.IntegrityLocked()), nil
	}
	a, check := e.Candidacy.AnswerPreVote(time.Now(), e.role.FactsLocked(), from, request.Last)
	if check {
		e.checks.NowLocked()
	}
	return a, nil
}

// AnswerVote answers remote.KindVote. A vote is stored before it is granted.
func (e *Elector) AnswerVote(from membership.Member, request wire.Call) (wire.Answer, error) {
	e.base.DecideMu.Lock()
	defer e.base.DecideMu.Unlock()
	e.base.Mu.Lock()
	term, integrity := e.store.Term, e.store.IntegrityLocked()
	late := request.Term <= term && (e.role.LeaderLocked() != nil || e.Candidacy.IsCandidate()) || e.Candidacy.IsCandidateFor(request.Term)
	if request.Term > term && !request.Last.Before(e.store.ViewLocked().Last()) {
		e.Candidacy.DeferTo(time.Now(), from) // or it might campaign itself while the vote is being stored
	}
	e.base.Mu.Unlock()
	if late { // StartRaft would end the leadership or the campaign
		return wire.Vote(false, term, integrity), nil
	}
	in := e.StartRaft()
	if in == nil {
		return wire.Answer{}, remote.ErrNoReplica
	}
	term, granted, ok := in.Vote(from, request.Term, request.Last)
	e.StopRaft(in)
	if !ok {
		return wire.Answer{}, remote.ErrNoReplica
	}
	e.base.Mu.Lock()
	defer e.base.Mu.Unlock()
	if granted {
		e.Candidacy.DeferTo(time.Now(), from)
	}
	e.checks.NowLocked()
	return wire.Vote(granted, term, integrity), nil
}
