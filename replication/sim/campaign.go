package sim

import (
	"millrace/replication/election"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// check decides what the replica's role asks of it. One check runs at a time, until what it has begun is over.
func (r *replica) check() {
	if r.checking {
		r.checkAgain = true
		return
	}
	r.checking = true
	if w := r.world; r.node.backloggedUntil > w.elapsed {
		r.after(w.between(0, r.node.backloggedUntil-w.elapsed), r.checkRole)
	} else {
		r.checkRole()
	}
}

func (r *replica) checkRole() {
	switch {
	case r.view().Uninitialized():
		r.endCheck()
	case r.leader != nil:
		r.leader.check()
	default:
		r.checkFollower()
	}
}

func (r *replica) endCheck() {
	if r.checkAgain {
		r.checkTimer.within(0)
	}
	r.checking, r.checkAgain = false, false
}

func (r *replica) checkFollower() {
	facts := r.facts()
	if r.needsSnapshot() && facts.HasLeader() {
		r.requestProbe()
		r.endCheck()
		return
	}
	action, again := r.candidacy.Check(r.world.now(), facts)
	if again > 0 {
		r.checkTimer.within(again)
	}
	switch action {
	case election.PreVote:
		r.askForPreVotes(facts)
	case election.Campaign:
		r.campaign(r.raft.instance, r.endCheck)
	case election.Resume:
		r.resumeLeadership()
	case election.StepDown:
		r.tracef("gives up its election")
		r.stepDown()
		r.endCheck()
	case election.Wait:
		r.endCheck()
	}
}

func (r *replica) askForPreVotes(facts election.Facts) {
	w, instance, last := r.world, r.raft.instance, facts.Log.Last()
	r.tracef("asks for pre-votes")
	result := election.PreVoteResult{Term: facts.Term, Votes: election.NewTally(facts), Jitter: w.random.Float64()}
	over := false
	end := func() {
		if over {
			return
		}
		over = true
		won, again := r.candidacy.EndPreVote(w.now(), r.facts(), result)
		r.checkTimer.within(again)
		finish := func() {
			if !r.candidacy.IsCandidate() {
				r.candidacy.EndCampaign()
			}
			r.endCheck()
		}
		if won && r.leader == nil {
			r.campaignIf(instance, func() bool { return r.candidacy.MayCampaign(w.now(), r.facts(), result.Term) }, finish)
		} else {
			finish()
		}
	}
	for _, voter := range facts.Log.Members().Voters {
		if voter == r.self {
			continue
		}
		serve := func(peer *replica, answer func(wire.Answer)) { answer(peer.preVote(r.self, last)) }
		if voter.Witness {
			serve = func(peer *replica, answer func(wire.Answer)) {
				answer(peer.disk.witness.PreVote(wire.Call{Last: last}, peer.detector.announcedTerm()))
			}
		}
		call(r, voter, serve, func(a wire.Answer, _ bool) {
			result.Votes.Add(a)
			if result.Votes.Decided() {
				end()
			}
		})
	}
}

func (r *replica) preVote(from membership.Member, last raftlog.EntryID) wire.Answer {
	if r.view().Uninitialized() {
		return wire.Answer{}
	}
	if l := r.leader; l != nil {
		if s := l.sender(from); s != nil {
			s.Probe()
			s.wake()
		}
		return r.onWire(wire.Vote(false, r.record.Term, r.integrity()))
	}
	a, check := r.candidacy.AnswerPreVote(r.world.now(), r.facts(), from, last)
	if check {
		r.checkTimer.within(0)
	}
	return r.onWire(a)
}

// onWire is an answer as the node's program puts it on the wire.
func (r *replica) onWire(a wire.Answer) wire.Answer {
	a.KeptSynced = a.KeptSynced && !r.node.version2
	return a
}

// campaign calls begun once the replica is a candidate, or will not be one.
func (r *replica) campaign(instance int, begun func()) {
	r.campaignIf(instance, func() bool { return true }, begun)
}

func (r *replica) campaignIf(instance int, stillWanted func() bool, begun func()) {
	r.decideMu.lock(func() {
		defer begun()
		if instance != r.raft.instance || r.candidacy.IsCandidate() || !stillWanted() {
			r.decideMu.unlock(r)
			return
		}
		r.stopLeading()
		facts := r.facts()
		c := &candidate{r: r, term: facts.Term + 1, last: facts.Log.Last(), votes: r.candidacy.BecomeCandidate(r.world.now(), facts)}
		r.checkTimer.within(0)
		r.tracef("campaigns for term %d, %v, last entry %v", c.term, facts.Integrity, c.last)
		r.record.Term, r.record.VoteTerm, r.record.VoteFor = c.term, c.term, r.self.Directory
		members := facts.Log.Members()
		ask := func() {
			r.decideMu.unlock(r)
			c.requestVotes(members.Voters)
		}
		if members.Single() {
			ask() // the term and the vote are stored with the no-op
		} else {
			r.writeRecord(ask)
		}
	})
}

// candidate is one election.
type candidate struct {
	r     *replica
	term  uint64
	last  raftlog.EntryID
	votes *election.Tally
}

func (c *candidate) requestVotes(voters []membership.Member) {
	r := c.r
	if !r.candidacy.IsCandidateFor(c.term) {
		return
	}
	if c.votes.Won() {
		c.win()
	}
	for _, voter := range voters {
		if voter != r.self {
			serve := func(peer *replica, answer func(wire.Answer)) { peer.vote(r.self, c.term, c.last, answer) }
			if voter.Witness {
				serve = func(peer *replica, answer func(wire.Answer)) {
					peer.witness.vote(r.self, wire.Call{Term: c.term, Last: c.last}, answer)
				}
			}
			call(r, voter, serve, c.count)
		}
	}
}

func (c *candidate) count(a wire.Answer, _ bool) {
	r, undecided := c.r, !c.votes.Decided()
	c.votes.Add(a)
	if !r.candidacy.IsCandidateFor(c.term) {
		return
	}
	if !a.Granted && a.Term > c.term {
		r.raft.sawTerm(a.Term)
	}
	if undecided && c.votes.Decided() {
		r.checkTimer.within(0)
		if c.votes.Won() {
			c.win()
		}
	}
}

func (c *candidate) win() {
	r := c.r
	r.decideMu.lock(func() {
		if r.candidacy.IsCandidateFor(c.term) {
			r.startLeading()
		}
		r.decideMu.unlock(r)
	})
}

func (r *replica) vote(from membership.Member, term uint64, last raftlog.EntryID, answer func(wire.Answer)) {
	r.decideMu.lock(func() {
		reply := func(a wire.Answer) {
			r.decideMu.unlock(r)
			answer(r.onWire(a))
		}
		integrity := r.integrity()
		if term > r.record.Term && !last.Before(r.view().Last()) {
			r.candidacy.DeferTo(r.world.now(), from)
		}
		switch {
		case r.leader != nil && term <= r.record.Term:
			reply(wire.Vote(false, r.record.Term, integrity))
		case r.view().Uninitialized():
			reply(wire.Answer{})
		default:
			r.raft.judgeVote(from, term, last, func(granted bool) {
				if granted {
					r.candidacy.DeferTo(r.world.now(), from)
				}
				r.checkTimer.within(0)
				r.tracef("answers n%d for term %d: granted=%v, %v", from.Node, term, granted, integrity)
				reply(wire.Vote(granted, r.record.Term, integrity))
			})
		}
	})
}
