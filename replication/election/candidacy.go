package election

import (
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/stall"
	"millrace/replication/wire"
)

const (
	// Timeout is how long an election waits for voters that are alive and do not answer.
	Timeout = 10 * time.Second
	// maxDoublings is how often Timeout doubles after elections that have timed out. A slow disk would make the next time out too.
	maxDoublings = 3
	// stagger is how long each replica gives the one before it in the placement to get elected.
	stagger = 150 * time.Millisecond
	// firstStagger is the stagger of a new group. It is longer, because nodes open a new topic's replicas at their own pace.
	firstStagger = 3 * time.Second
	// backlogStagger is the stagger of an idle group for a replica whose node is backlogged. Otherwise both nodes would
	// work through the same groups, and the faster would end up leading most of them.
	backlogStagger = time.Minute
	// repairDelay is how long a replica that waits for a repair, or has a very slow disk, leaves to the others to get elected.
	repairDelay = 5 * time.Second
	// announcementTimeout is how long a replica that has voted, or has had an append, waits for that leader's announcement.
	announcementTimeout = 500 * time.Millisecond
	// A replica that cannot win tries again after twice as long each time, or when a peer changes.
	firstPause, longestPause = 10 * time.Millisecond, 5 * time.Second
)

// Facts are what a replica knows at one moment.
type Facts struct {
	Self      membership.Member
	Term      uint64
	Log       raftlog.View
	Integrity raftlog.Integrity
	Peers     membership.Peers
	// AnnouncedTerm is the latest term in which a live node says that it leads the group, or zero.
	AnnouncedTerm uint64
	// Target is who should belong to the group, the preferred leader first. It may be empty.
	Target membership.Membership
	// NeedsRepair says that some of its batches cannot be read.
	NeedsRepair bool
	// UnfitToLead says that those include uncommitted ones, which it could never send to a follower.
	UnfitToLead bool
	// SuspendedTerm is a term that the replica has led, if its log still has all that it appended in it.
	SuspendedTerm uint64
	// Idle says that no client is known to wait for the group.
	Idle bool
	// Disk is the state of the disks that the replica needs.
	Disk stall.State
}

// HasWithdrawn reports whether the replica leaves its group to the others, because its disk has stalled and theirs have not.
// An unresponsive disk withdraws in favour of slow ones too.
func (f Facts) HasWithdrawn() bool {
	if f.Disk.Unresponsive {
		return f.Log.Members().Quorum(f.Peers.Answers)
	}
	return f.Disk.Withdrawn && f.Log.Members().Quorum(f.Peers.Healthy)
}

// HasLeader reports whether a live node announces a term that is not behind.
func (f Facts) HasLeader() bool { return f.AnnouncedTerm > 0 && f.AnnouncedTerm >= f.Term }

// MayResume reports whether the replica can lead its term again with no election. To Raft it is a leader that was slow.
// A group with a witness never resumes: a witness may be told only of an entry that every replica has synced, and the
// last entry of a suspended term need not be one.
func (f Facts) MayResume() bool {
	return f.SuspendedTerm == f.Term && f.Term > 0 && f.Log.Last().Term == f.Term && f.Integrity == raftlog.Intact &&
		f.Log.DurableRule() && !f.NeedsRepair && len(f.Log.Members().Voters) > 1 && !f.Log.Members().HasWitness()
}

func (f Facts) resumes() bool {
	return f.MayResume() && f.Log.Members().Quorum(f.Peers.Up) && !f.HasWithdrawn()
}

// Preferred lists who should lead, best first.
func (f Facts) Preferred() []membership.Member {
	if len(f.Target.Voters) > 0 {
		return f.Target.Replicas()
	}
	return f.Log.Members().Replicas()
}

// Action is what a replica that does not lead must do next.
type Action uint8

// The actions.
const (
	Wait     Action = iota
	PreVote         // ask every other voter for a pre-vote, and call EndPreVote
	Campaign        // have hashicorp/raft begin an election
	StepDown        // have hashicorp/raft give up its election
	Resume          // lead the suspended term again
)

// Candidacy is a replica's state between leaders. Its zero value is that of a replica that has just started or won.
type Candidacy struct {
	leaderlessSince time.Time
	notBefore       time.Time
	pause           time.Duration
	campaignNow     bool // a replica with a worse log wants to lead
	preVoting       bool
	awaited         []membership.NodeID

	candidateSince time.Time // zero unless it is a candidate
	term           uint64    // for which it is a candidate
	votes          *Tally
	timeouts       int // of its elections, since the group had a leader

	deferredTo membership.Member // the last member that got its vote, or sent it an append
	deferredAt time.Time
}

// Check says what a replica that does not lead must do next. Call it whenever the Facts have changed, and again after
// the delay that it returns, unless that is zero. So a group that has a leader needs no timer.
func (c *Candidacy) Check(now time.Time, f Facts) (action Action, again time.Duration) {
	members := f.Log.Members()
	switch {
	case c.IsCandidate():
		lost := c.votes.Decided() && !c.votes.Won()
		if lost || f.AnnouncedTerm >= c.term {
			return StepDown, 0
		}
		if now.Sub(c.candidateSince) > Timeout<<c.timeouts {
			c.timeouts = min(c.timeouts+1, maxDoublings)
			return StepDown, 0
		}
		return Wait, time.Second
	case f.HasLeader() || !members.IsVoter(f.Self):
		*c = Candidacy{deferredTo: c.deferredTo, deferredAt: c.deferredAt}
		return Wait, 0
	case members.OnlyVoter(f.Self):
		return Campaign, 0
	case f.Peers(f.Self).Stopping || f.UnfitToLead || f.Disk.Hung && f.HasWithdrawn():
		return Wait, 0
	case f.resumes() && c.deferral(now, f) <= 0:
		*c = Candidacy{}
		return Resume, 0
	}
	if c.leaderlessSince.IsZero() {
		c.leaderlessSince = now
	}
	wait := max(c.deferral(now, f), c.notBefore.Sub(now), c.delay(f)-now.Sub(c.leaderlessSince))
	if wait > 0 {
		return Wait, wait
	}
	c.preVoting = true
	return PreVote, 0
}

// deferral is how much longer the replica expects another to announce that it leads.
func (c *Candidacy) deferral(now time.Time, f Facts) time.Duration {
	if f.Peers.Up(c.deferredTo) {
		return announcementTimeout - now.Sub(c.deferredAt)
	}
	return 0
}

// delay is how long the replica leaves to the live voters that are better placed to lead.
func (c *Candidacy) delay(f Facts) time.Duration {
	if f.NeedsRepair || f.HasWithdrawn() {
		return repairDelay
	}
	if c.campaignNow {
		return 0
	}
	members, step, delay := f.Log.Members(), stagger, time.Duration(0)
	if f.Term == 0 {
		step = firstStagger
	}
	for _, member := range f.Preferred() {
		if !f.Peers.CanLead(member) {
			continue
		}
		if member == f.Self {
			break
		}
		switch {
		case !members.IsVoter(member):
		case f.Idle && f.Peers(member).Backlogged:
			delay += backlogStagger
		case f.Log.Last() == raftlog.FirstNoOp && member == members.Voters[0]:
			delay += firstStagger
		default:
			delay += step
		}
	}
	return delay
}

// PreVoteResult is the outcome of asking for pre-votes.
type PreVoteResult struct {
	Term   uint64 // the replica's when it asked
	Votes  Tally
	Absent []membership.NodeID // the voters that could not be asked
	Jitter float64             // random, from 0 up to 1
}

// EndPreVote reports whether to campaign. Only a replica that would win does, so one that is cut off or behind
// disturbs nobody. Call Check after the delay. A replica that campaigns calls BecomeCandidate or EndCampaign next.
func (c *Candidacy) EndPreVote(now time.Time, f Facts, result PreVoteResult) (campaign bool, again time.Duration) {
	c.pause = min(max(2*c.pause, firstPause), longestPause)
	again = c.pause/2 + time.Duration(result.Jitter*float64(c.pause))
	c.notBefore, c.awaited = now.Add(again), result.Absent
	c.preVoting = result.Votes.Won() && c.MayCampaign(now, f, result.Term)
	return c.preVoting, again
}

// MayCampaign reports whether a pre-vote that was won in a term still stands. Ask again just before the campaign, or a
// replica that was storing its vote meanwhile would depose the candidate that has it.
func (c *Candidacy) MayCampaign(now time.Time, f Facts, term uint64) bool {
	return f.Term == term && !f.HasLeader() && !f.resumes() && c.deferral(now, f) <= 0
}

// AnswerPreVote answers for a replica that does not lead. If check is set, call Check.
func (c *Candidacy) AnswerPreVote(now time.Time, f Facts, from membership.Member, last raftlog.EntryID) (a wire.Answer, check bool) {
	refusal := wire.Vote(false, f.Term, f.Integrity)
	switch {
	case f.HasLeader(), c.IsCandidate(), c.deferral(now, f) > 0 && c.deferredTo != from:
		return refusal, false
	case last.Before(f.Log.Last()):
		if c.campaignNow {
			return refusal, false
		}
		c.campaignNow, c.notBefore = true, time.Time{}
		return refusal, true
	case c.preVoting && last == f.Log.Last() && f.Self.Node < from.Node: // of two that ask at once, one must refuse
		return refusal, false
	}
	c.notBefore = now.Add(stagger)
	if c.preVoting {
		c.DeferTo(now, from)
	}
	return wire.Vote(true, f.Term, f.Integrity), false
}

// Abstains reports whether the replica refuses to be asked for votes and pre-votes. A candidate would wait for a very
// slow disk, so a replica on one takes part only once the others have had time to elect a leader without it.
func (c *Candidacy) Abstains(now time.Time, f Facts) bool {
	needed := !c.leaderlessSince.IsZero() && now.Sub(c.leaderlessSince) >= repairDelay
	return f.HasWithdrawn() && (f.Disk.Hung || !needed)
}

// BecomeCandidate begins the election for the term after f.Term. The caller adds the other voters' answers to the
// Tally, and calls Check once it is decided.
func (c *Candidacy) BecomeCandidate(now time.Time, f Facts) *Tally {
	c.candidateSince, c.term, c.votes, c.preVoting = now, f.Term+1, new(NewTally(f)), false
	return c.votes
}

// EndCampaign makes the replica a follower again.
func (c *Candidacy) EndCampaign() { c.candidateSince, c.votes, c.preVoting = time.Time{}, nil, false }

// Win ends an election that was won, and reports whether the winner may lack committed entries.
func (c *Candidacy) Win() (possibleLoss bool) {
	possibleLoss = !c.votes.CoversCommitted()
	*c = Candidacy{}
	return possibleLoss
}

// DeferTo gives a member that has the replica's vote, or has sent it an append, time to announce that it leads.
func (c *Candidacy) DeferTo(now time.Time, member membership.Member) {
	c.deferredTo, c.deferredAt = member, now
}

// PeerChanged ends the pause after a failed try, since the next may go differently. Call Check.
func (c *Candidacy) PeerChanged() { c.pause, c.notBefore = 0, time.Time{} }

// IsCandidate reports whether an election of the replica's is under way.
func (c *Candidacy) IsCandidate() bool { return !c.candidateSince.IsZero() }

// IsCandidateFor is IsCandidate for one term.
func (c *Candidacy) IsCandidateFor(term uint64) bool { return c.IsCandidate() && c.term == term }

// LeaderlessSince is when Check first found the group without a leader, or zero.
func (c *Candidacy) LeaderlessSince() time.Time { return c.leaderlessSince }

// Awaited are the voters whose absence stopped the last try.
func (c *Candidacy) Awaited() []membership.NodeID { return c.awaited }
