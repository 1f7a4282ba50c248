// Package election decides when a replica campaigns, whom it gives a pre-vote, and whether an election is won. It has
// no I/O, clock, lock or goroutine. hashicorp/raft keeps the term, and decides whether a real vote is granted.
package election

import (
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// Tally counts the votes, or the pre-votes, of one election. A voter grants its vote only to a log at least as
// complete as its own, so the votes must include one from a replica that still holds each committed entry:
//
//   - An entry that committed on a majority's disks is held by one of any majority that is not damaged.
//   - An entry that committed in every voter's memory is held by any intact voter.
//   - Before the durable rule, an entry committed in a majority's memory. Only a majority of intact voters is sure to hold it.
//
// A witness is never damaged and never intact.
//
// Failing that, a majority with every replica's vote will do. The winner then has the best log that is left.
type Tally struct {
	durableRule bool
	voters      int
	replicas    int // the voters that are not witnesses
	answered    int
	granted     int
	byReplicas  int // of those granted
	undamaged   int // of those granted
	intact      int // of those granted
}

// EmptyTally has no vote yet. durableRule says whether the candidate's log holds the change to that rule.
func EmptyTally(members membership.Membership, durableRule bool) Tally {
	return Tally{durableRule: durableRule, voters: len(members.Voters), replicas: members.ReplicaCount()}
}

// NewTally gives a Tally that holds the candidate's own vote.
func NewTally(f Facts) Tally {
	members := f.Log.Members()
	t := EmptyTally(members, f.Log.DurableRule())
	if members.IsVoter(f.Self) {
		t.Add(wire.Vote(true, f.Term, f.Integrity))
	}
	return t
}

// Add counts one voter's answer, once. Silence is the zero Answer. Answers after the decision change nothing.
func (t *Tally) Add(a wire.Answer) {
	if t.Decided() {
		return
	}
	t.answered++
	if !a.Granted {
		return
	}
	t.granted++
	if !a.Witness {
		t.byReplicas++
	}
	if a.Integrity() != raftlog.Damaged || !lostTailRule {
		t.undamaged++
	}
	if a.Integrity() == raftlog.Intact || !lostTailRule {
		t.intact++
	}
}

// CoversCommitted reports whether the votes prove that the candidate holds every committed entry.
func (t *Tally) CoversCommitted() bool {
	if t.durableRule {
		return t.undamaged > t.voters/2 && t.intact > 0
	}
	return t.intact > t.voters/2
}

// Won reports whether the candidate may lead.
func (t *Tally) Won() bool { return t.CoversCommitted() || t.hasBestLog() }

// hasBestLog reports whether a majority with every replica has voted. It also waits for the witness's answer, which may
// yet prove that nothing is lost.
func (t *Tally) hasBestLog() bool {
	return t.byReplicas == t.replicas && t.granted > t.voters/2 && t.answered == t.voters
}

// Decided reports whether no further answer matters.
func (t *Tally) Decided() bool { return t.Won() || t.answered == t.voters }
