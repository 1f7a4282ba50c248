// Package tracker is a leader's decisions: what to send each follower, which replicas are in sync, what is committed,
// who must sync, and the next change of members. It has no I/O, clock, lock or goroutine.
//
// # The durable rule
//
// An entry of the leader's term commits when there are at least two voters and every one has it in memory, or when a
// majority has it on disk. The leader tries the first. It asks for syncs at once while a voter is down, behind or
// suspect, and otherwise when a majority has waited SyncGrace for the rest. Whichever completes first commits.
//
// Until a log has the meta entry that switches it to this rule, a majority's memory commits, as cluster version 2 expects.
//
// # Witnesses
//
// A witness holds no batch, so with two replicas a batch needs both. It does count towards the majority that commits
// a no-op or a membership. To go on alone the leader makes the other replica a learner. Once the witness has stored
// that, it refuses the other its vote, and the leader's own disk commits.
//
// After each event the caller calls Advance.
package tracker

import (
	"math"
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// Options are fixed for a term.
type Options struct {
	Group string
	Self  membership.Member
	Term  uint64
	// MayUseReserve says that the group's entries are stored even on a full disk.
	MayUseReserve bool
	// Unthrottled says that catching a follower up is never slowed down.
	Unthrottled bool
	// SkipUnreplicatedSync lets a single voter commit from memory.
	SkipUnreplicatedSync bool
}

// Leader is one term of a replica's leadership. Callers only read its fields.
type Leader struct {
	Options
	First     uint64 // the index of the term's no-op, or of the last entry at Resume
	Committed uint64 // zero until that is committed
	OnDisk    uint64 // the last committed entry that a majority is known to have synced
	Followers []*Progress

	// The leader's own log. Invariant: synced <= counted <= written.
	written uint64
	counted uint64 // its copy counts as in memory up to here
	synced  uint64

	commitBySync uint64    // entries up to here do not wait for every voter
	wantedOnDisk uint64    // entries up to here are synced even if they are committed
	graceIndex   uint64    // what a majority had in memory when the grace began
	graceEnd     time.Time // zero if no entry waits for the other voters

	forWitness uint64 // the entry that witnesses are to store, or zero

	resumed       bool
	inSyncChanged bool // since the last Advance
	probeDue      bool // likewise
}

// New begins a term, whose no-op has yet to be stored.
func New(options Options, l raftlog.View) *Leader {
	leader := &Leader{Options: options, First: l.LastIndex() + 1}
	leader.SetMembers(l)
	return leader
}

// Resume goes on with a term whose entries are all in the log. The last entry takes the place of the no-op: until
// that is committed, the leader does not know that it still leads, nor how far it had committed.
func Resume(options Options, l raftlog.View) *Leader {
	leader := New(options, l)
	leader.First, leader.resumed = l.LastIndex(), true
	return leader
}

// SetMembers makes the followers those of the latest membership, as soon as its entry is in the log.
func (l *Leader) SetMembers(view raftlog.View) {
	members, membersIndex := view.MembersAt()
	l.Followers = slices.DeleteFunc(l.Followers, func(p *Progress) bool { return !members.Has(p.Member) })
	for _, member := range members.All() {
		if member != l.Self && l.Follower(member) == nil {
			l.Followers = append(l.Followers, &Progress{Member: member, next: view.LastIndex() + 1, probe: true})
		}
	}
	for _, p := range l.Followers {
		switch {
		case !members.HasWitness():
			p.electableFrom = 0
		case members.IsVoter(p.Member):
			p.electableFrom = min(p.electableFrom, membersIndex)
		case p.electableFrom != math.MaxUint64:
			p.electableFrom, p.learnerFrom = math.MaxUint64, membersIndex
			l.setInSync(p, false)
		}
	}
}

// Follower returns nil for a member that is no follower.
func (l *Leader) Follower(member membership.Member) *Progress {
	for _, p := range l.Followers {
		if p.Member == member {
			return p
		}
	}
	return nil
}

// Serving reports whether the First entry is committed. Until then the high watermark may be behind what clients have seen.
func (l *Leader) Serving() bool { return l.Committed >= l.First }

// Holding is the number of replicas that have an entry, the leader among them.
func (l *Leader) Holding(raftIndex uint64) int {
	return l.count(func(p *Progress) bool { return p.Match >= raftIndex })
}

func (l *Leader) count(meets func(*Progress) bool) int {
	n := 1
	for _, p := range l.Followers {
		if !p.Witness && meets(p) {
			n++
		}
	}
	return n
}
