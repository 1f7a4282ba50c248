package replication

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"millrace/replication/transport"
)

const (
	// stagger is how long each replica gives the one before it in the placement to get elected.
	stagger = 150 * time.Millisecond
	// firstStagger is longer, because nodes open a new topic's replicas at their own pace.
	firstStagger = 3 * time.Second
	// claimPatience is how long a replica that has voted, or has heard from a leader, waits to see its claim.
	claimPatience = 500 * time.Millisecond
	// electionTimeout gives up on voters who are alive and do not answer.
	electionTimeout = 10 * time.Second
	// A replica that cannot win tries again after twice as long each time, or when a peer changes.
	firstElectionPause, longestElectionPause = 10 * time.Millisecond, 5 * time.Second
)

// candidacy is a replica's state between leaders.
type candidacy struct {
	since      time.Time // when it found itself without one
	notBefore  time.Time
	pause      time.Duration
	urged      bool // a replica with a worse log wants to lead
	canvassing bool
	standing   time.Time // since when the library has been a candidate; zero if it is not
	term       uint64    // for which it stands; the library takes it up a moment later
	ballot     *ballot
	favourite  Member // the last who got its vote, or sent an append
	favouredAt time.Time
	awaited    []NodeID // the voters whose absence stopped the last try
}

func (c *candidacy) deferTo(member Member) { c.favourite, c.favouredAt = member, time.Now() }

// tally counts votes by the rule that makes Raft safe without fsync. A suspect may have lost entries
// that it acknowledged, so its vote says nothing about them. If every voter agrees, the winner has
// the best log that is left.
type tally struct{ voters, answered, granted, strong int }

func (t *tally) add(a answer) {
	if t.answered++; a.Granted {
		t.granted++
		if !a.Suspect || !lostTailRule {
			t.strong++
		}
	}
}

func (t *tally) won() bool     { return t.strong > t.voters/2 || t.granted == t.voters }
func (t *tally) decided() bool { return t.won() || t.answered == t.voters }

func (r *Replica) ownTallyLocked() tally {
	members := r.membersLocked()
	t := tally{voters: len(members.Voters)}
	if members.votes(r.node.self) {
		t.add(answer{Granted: true, Suspect: r.suspectLocked()})
	}
	return t
}

// ballot is the tally of one term's election.
type ballot struct {
	tally
	term   uint64
	closed chan struct{}
}

// ledLocked reports whether a live node claims a term that is not behind.
func (r *Replica) ledLocked() bool {
	leader, claim := r.node.mesh.Leader(r.options.Group)
	return leader != NoNode && claim.Term >= r.mu.Term
}

// deferringLocked is how much longer the replica expects another to claim the group.
func (r *Replica) deferringLocked() time.Duration {
	if c := &r.mu.candidacy; r.node.isUp(c.favourite) {
		return claimPatience - time.Since(c.favouredAt)
	}
	return 0
}

func (r *Replica) reviewFollowerLocked() (act func()) {
	c, e, members := &r.mu.candidacy, r.mu.engine, r.membersLocked()
	if !c.standing.IsZero() {
		_, claim := r.node.mesh.Leader(r.options.Group)
		if claim.Term >= c.term || c.ballot != nil && c.ballot.decided() && !c.ballot.won() || time.Since(c.standing) > electionTimeout {
			return func() { r.stepBack(e) }
		}
		r.attendLocked(time.Second)
		return nil
	}
	switch {
	case r.ledLocked() || !members.votes(r.node.self):
		*c = candidacy{favourite: c.favourite, favouredAt: c.favouredAt}
		return nil
	case members.onlyVoter(r.node.self):
		return func() { r.stand(e) }
	case r.node.has(r.node.self, transport.Stopping), r.unfitToLeadLocked():
		return nil
	case c.since.IsZero():
		c.since = time.Now()
	}
	if wait := max(r.deferringLocked(), time.Until(c.notBefore), r.turnLocked()-time.Since(c.since)); wait > 0 {
		r.attendLocked(wait)
		return nil
	}
	c.canvassing = true
	votes, request := r.ownTallyLocked(), call{Term: r.mu.Term, Last: r.lastLocked()}
	return func() { r.canvass(e, members, votes, request) }
}

// turnLocked is how long the replica leaves to the live voters that are better placed to lead.
func (r *Replica) turnLocked() time.Duration {
	if r.mu.health.damage != nil {
		return damagedTurn
	}
	if r.mu.candidacy.urged {
		return 0
	}
	members, step, ahead := r.membersLocked(), stagger, 0
	if r.mu.Term == 0 {
		step = firstStagger
	}
	for _, member := range r.preferenceLocked() {
		if member == r.node.self && r.node.fit(member) {
			break
		}
		if members.votes(member) && r.node.fit(member) {
			ahead++
		}
	}
	return time.Duration(ahead) * step
}

// preferenceLocked is who should lead, best first.
func (r *Replica) preferenceLocked() []Member {
	if len(r.mu.target.Voters) > 0 {
		return r.mu.target.Voters
	}
	return r.membersLocked().Voters
}

// canvass stands for election only if the voters say that it would be won, so that a replica that
// is cut off or behind disturbs nobody.
func (r *Replica) canvass(e *engine, members Membership, votes tally, request call) {
	ctx, cancel := context.WithTimeout(r.ctx, electionTimeout)
	defer cancel()
	type result struct {
		answer
		node NodeID
		err  error
	}
	results := make(chan result, len(members.Voters))
	for _, voter := range members.Voters {
		if voter != r.node.self {
			r.reviews.Go(func() {
				a, err := r.call(ctx.Done(), voter, kindPreVote, request)
				results <- result{a, voter.Node, err}
			})
		}
	}
	var absent []NodeID
	for !votes.decided() {
		got := <-results
		if votes.add(got.answer); got.err != nil {
			absent = append(absent, got.node)
		}
	}
	slices.Sort(absent)
	r.mu.Lock()
	c := &r.mu.candidacy
	c.pause = min(max(2*c.pause, firstElectionPause), longestElectionPause)
	c.notBefore, c.awaited = time.Now().Add(c.pause/2+rand.N(c.pause)), absent
	r.attendLocked(time.Until(c.notBefore))
	stand := votes.won() && r.mu.Term == request.Term && r.mu.reign == nil && r.deferringLocked() <= 0
	r.mu.Unlock()
	if stand {
		r.stand(e)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c.canvassing = false
}

func (r *Replica) preVote(from Member, request call) (answer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, last := &r.mu.candidacy, r.lastLocked()
	a := answer{Term: r.mu.Term, Suspect: r.suspectLocked()}
	switch g := r.mu.reign; {
	case r.mu.engine == nil || r.mu.trouble != nil:
		return a, errNoReplica
	case g != nil:
		if f := g.follower(from); f != nil { // it may have restarted, or have a later term
			f.probe = true
			signal(f.wake)
		}
	case r.ledLocked(), !c.standing.IsZero(), r.deferringLocked() > 0 && c.favourite != from:
	case request.Last.before(last):
		if !c.urged {
			c.urged, c.notBefore = true, time.Time{}
			r.attendLocked(0)
		}
	case c.canvassing && request.Last == last && r.node.self.Node < from.Node:
	default:
		a.Granted = true
		c.notBefore = time.Now().Add(stagger)
		if c.canvassing {
			c.deferTo(from)
		}
	}
	return a, nil
}

// solicit asks for one vote. The library counts every grant alike, so it sees none until the rule is met.
func (r *Replica) solicit(e *engine, voter Member, term uint64, last mark) (voterTerm uint64, granted bool) {
	r.mu.Lock()
	b := r.mu.candidacy.ballot
	if b == nil || b.term != term {
		b = &ballot{tally: r.ownTallyLocked(), term: term, closed: make(chan struct{})}
		if term == r.mu.Term && !r.mu.candidacy.standing.IsZero() {
			r.mu.candidacy.ballot = b
		} else { // the election is over
			r.mu.Unlock()
			return term, false
		}
	}
	r.mu.Unlock()
	a, _ := r.call(e.stopping, voter, kindVote, call{Term: term, Last: last}) // silence is a refusal
	r.mu.Lock()
	if !b.decided() {
		if b.add(a); b.decided() {
			close(b.closed)
			r.attendLocked(0)
		}
	}
	r.mu.Unlock()
	if !a.Granted {
		return max(a.Term, term), false
	}
	select {
	case <-b.closed:
		return term, b.won()
	case <-e.stopping:
		return term, false
	}
}

func (r *Replica) vote(from Member, request call) (answer, error) {
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	r.mu.Lock()
	term, suspect, leading := r.mu.Term, r.suspectLocked(), r.mu.reign != nil
	if request.Term > term && !request.Last.before(r.lastLocked()) {
		r.mu.candidacy.deferTo(from) // or it might stand itself while the vote is being stored
	}
	r.mu.Unlock()
	if leading && request.Term <= term { // a late request, which must not cost the reign
		return answer{Term: term, Suspect: suspect}, nil
	}
	e := r.informedEngine()
	if e == nil {
		return answer{}, errNoReplica
	}
	// Given no id, the library does not ask whether it knows the candidate for a voter, which it may
	// not yet. Told of a transfer, it does not ask whether it has a leader: it never forgets one.
	header := libraryHeader
	header.Addr = []byte(from.String())
	response, ok := deliver[raft.RequestVoteResponse](e, &raft.RequestVoteRequest{
		RPCHeader: header, Term: request.Term, LastLogIndex: request.Last.Index, LastLogTerm: request.Last.Term, LeadershipTransfer: true,
	})
	if !ok {
		return answer{}, errNoReplica
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if response.Granted {
		r.mu.candidacy.deferTo(from)
	}
	r.attendLocked(0)
	suspect = suspect || r.suspectLocked() // the log may have been replaced while the request waited for the library
	return answer{Granted: response.Granted, Term: response.Term, Suspect: suspect}, nil
}
