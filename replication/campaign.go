package replication

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"millrace/replication/election"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// ballot lets the goroutines that ask for one term's votes wait for the decision.
type ballot struct {
	*election.Tally
	decided chan struct{}
}

func (r *Replica) factsLocked() election.Facts {
	_, announced := r.node.mesh.Leader(r.options.Group)
	damage, view := r.mu.health.damage, r.viewLocked()
	return election.Facts{
		Self: r.node.self, Term: r.mu.Term, Log: view, Integrity: r.integrityLocked(), Peers: r.peersLocked(), Disk: r.Disk(),
		AnnouncedTerm: announced.Term, Target: r.targetLocked(), NeedsRepair: damage != nil,
		Idle: !r.hasTrafficLocked(), SuspendedTerm: r.mu.suspendedTerm,
		UnfitToLead: damage != nil && damage.Offset() >= r.mu.applied.End.Offset && !view.Members().OnlyVoter(r.node.self),
	}
}

// askForPreVotes campaigns if the voters say that the election would be won.
func (r *Replica) askForPreVotes(voters []Member, votes election.Tally, request wire.Call) {
	ctx, cancel := context.WithTimeout(r.ctx, election.Timeout)
	defer cancel()
	type reply struct {
		wire.Answer
		node NodeID
		err  error
	}
	replies := make(chan reply, len(voters))
	for _, voter := range voters {
		if voter != r.node.self {
			r.background.Go(func() {
				a, err := r.call(ctx.Done(), voter, kindPreVote, request)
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
	r.mu.Lock()
	defer r.mu.Unlock()
	won, again := r.mu.candidacy.EndPreVote(time.Now(), r.factsLocked(), result)
	r.scheduleCheckLocked(again)
	if won && r.mu.leader == nil {
		r.mu.Unlock()
		r.campaignIf(func() bool { return r.mu.candidacy.MayCampaign(time.Now(), r.factsLocked(), request.Term) })
		r.mu.Lock()
	}
	r.mu.schedule.failed = !won
	if !r.mu.candidacy.IsCandidate() {
		r.mu.candidacy.EndCampaign()
	}
}

// campaign starts an election now, if the replica is still in a term.
func (r *Replica) campaign(term uint64) { r.campaignIf(func() bool { return r.mu.Term == term }) }

func (r *Replica) campaignIf(stillWantedLocked func() bool) {
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	r.mu.Lock()
	wanted := r.mu.leader == nil && !r.mu.candidacy.IsCandidate() && stillWantedLocked()
	r.mu.Unlock()
	if !wanted {
		return
	}
	if in := r.startRaft(); in != nil {
		in.Campaign() // the raftHost stops it
	}
}

func (r *Replica) preVote(from Member, request wire.Call) (wire.Answer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.mu.joined || r.mu.storageErr != nil {
		return wire.Answer{}, errNoReplica
	}
	if l := r.mu.leader; l != nil {
		if s := l.sender(from); s != nil {
			s.Probe()
			s.wakeLocked()
		}
		return wire.Vote(false, r.mu.Term, r.integrityLocked()), nil
	}
	a, check := r.mu.candidacy.AnswerPreVote(time.Now(), r.factsLocked(), from, request.Last)
	if check {
		r.scheduleCheckLocked(0)
	}
	return a, nil
}

// RequestVote holds a grant back until the election is won.
func (r raftHost) RequestVote(in *raftlib.Instance, voter Member, term uint64, last raftlog.EntryID) (voterTerm uint64, granted bool) {
	r.mu.Lock()
	b, current := r.mu.ballot, r.mu.candidacy.IsCandidateFor(term) && term == r.mu.Term
	r.mu.Unlock()
	if !current {
		return term, false
	}
	a, _ := r.call(in.Stopping(), voter, kindVote, wire.Call{Term: term, Last: last}) // silence is a refusal
	r.mu.Lock()
	undecided := !b.Decided()
	b.Add(a)
	if undecided && b.Decided() {
		close(b.decided)
		r.scheduleCheckLocked(0)
	}
	r.mu.Unlock()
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

func (r *Replica) vote(from Member, request wire.Call) (wire.Answer, error) {
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	r.mu.Lock()
	term, integrity := r.mu.Term, r.integrityLocked()
	late := request.Term <= term && (r.mu.leader != nil || r.mu.candidacy.IsCandidate()) || r.mu.candidacy.IsCandidateFor(request.Term)
	if request.Term > term && !request.Last.Before(r.viewLocked().Last()) {
		r.mu.candidacy.DeferTo(time.Now(), from) // or it might campaign itself while the vote is being stored
	}
	r.mu.Unlock()
	if late { // which must cost neither the leadership nor the campaign
		return wire.Vote(false, term, integrity), nil
	}
	in := r.startRaft()
	if in == nil {
		return wire.Answer{}, errNoReplica
	}
	term, granted, ok := in.Vote(from, request.Term, request.Last)
	r.stopRaft(in)
	if !ok {
		return wire.Answer{}, errNoReplica
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if granted {
		r.mu.candidacy.DeferTo(time.Now(), from)
	}
	r.scheduleCheckLocked(0)
	return wire.Vote(granted, term, integrity), nil
}
