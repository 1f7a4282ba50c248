// Package follower decides what a replica may accept and acknowledge, and when it is no longer suspect. It has no I/O,
// clock, lock or goroutine.
package follower

import (
	"math"

	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// State is what a replica knows of the last leader that it heard from. It is zero after a start.
type State struct {
	// LeaderStart is where the leader's log starts.
	LeaderStart batch.Offset

	term uint64 // of the last accepted append; a leader's is never zero
	goal uint64 // the leader's last index at the first accepted append of that term

	replaced raftlog.EntryID // the latest end of a log that a snapshot has replaced
}

// Replace forgets the leader and notes where the log ends, before a snapshot replaces that log.
func (s *State) Replace(l raftlog.View) {
	*s = State{replaced: s.replaced}
	if s.replaced.Before(l.Last()) {
		s.replaced = l.Last()
	}
}

// Follows reports whether an append of a term has been accepted.
func (s *State) Follows(term uint64) bool { return s.term != 0 && s.term == term }

// Precheck gives the reply to an append that does not continue the log, with hints that save the leader a walk back.
// Otherwise its result is wire.Accepted. The request's term must not be behind the replica's. With needsSnapshot, the
// replica has damage that only a snapshot can replace.
func (s *State) Precheck(l raftlog.View, request wire.AppendRequest, needsSnapshot bool) wire.AppendReply {
	s.LeaderStart = request.Start
	last, applied, prev := l.LastIndex(), l.Applied.Index, request.Prev
	switch {
	case needsSnapshot: // with this Applied the leader finds no entry to go on from, and sends a snapshot
		return wire.AppendReply{Result: wire.Mismatched, Applied: math.MaxUint64, TermEnds: l.Meta.TermEnds(last, applied)}
	case prev.Index < applied || prev.Index > last || l.Uninitialized() || l.Meta.ID(prev.Index) != prev:
		return wire.AppendReply{Result: wire.Mismatched, Applied: applied, TermEnds: l.Meta.TermEnds(last, applied)}
	}
	return wire.AppendReply{Result: wire.Accepted}
}

// Stored describes a replica that has stored an append.
type Stored struct {
	Reached     uint64 // the request's last entry
	Last        raftlog.EntryID
	Synced      uint64 // the last entry on its disk
	Integrity   raftlog.Integrity
	NeedsRepair bool
}

// Accept gives the reply to a stored append. If the reply is not Suspect, the replica is raftlog.Intact from now on.
//
// To be intact again it must hold all that its leader had at some moment since the loss. Reaching the commit index would
// not do: the leader may still count an acknowledgement from before the loss, for an entry that has yet to commit. That
// acknowledgement may have said "on disk", so a damaged replica must also have synced as far.
func (s *State) Accept(request wire.AppendRequest, stored Stored) wire.AppendReply {
	if s.term != request.Term {
		s.term, s.goal = request.Term, request.Last
	}
	if s.replaced.Term == request.Term { // the request may be older than some that were acknowledged before the snapshot
		s.goal = max(s.goal, s.replaced.Index)
	}
	held := stored.Reached
	if stored.Integrity == raftlog.Damaged {
		held = min(held, stored.Synced)
	}
	caughtUp := held >= s.goal && !stored.NeedsRepair
	reply := wire.AppendReply{
		Result: wire.Accepted, Suspect: stored.Integrity != raftlog.Intact && !caughtUp, Synced: stored.Synced >= stored.Reached,
	}
	if stored.Last.Term == request.Term && stored.Last.Index > request.Last {
		reply.TermEnds = []raftlog.EntryID{stored.Last}
	}
	return reply
}

// HasSynced answers a leader's request for a sync, after the sync: whether the entry that it names is on this disk.
// term is the replica's.
func HasSynced(l raftlog.View, term, synced uint64, request wire.Call) bool {
	entry := request.Last
	return request.Term == term && entry.Index <= synced && !l.Uninitialized() &&
		(entry.Index <= l.Applied.Index || l.Meta.ID(entry.Index) == entry)
}

// Recipient is a replica that is sent a snapshot.
type Recipient struct {
	Self      membership.Member
	Log       raftlog.View
	Term      uint64
	Integrity raftlog.Integrity
	// NeedsSnapshot is as for Precheck.
	NeedsSnapshot bool
}

// WantsSnapshot reports whether a replica takes a snapshot. It refuses a stale one: its log may by now hold entries that
// it has acknowledged, and that the snapshot lacks.
func WantsSnapshot(r Recipient, header wire.SnapshotHeader) bool {
	l, term, needsSnapshot := r.Log, r.Term, r.NeedsSnapshot
	// A new member joins as a learner. A leader that takes it for a voter has missed its removal, and later terms.
	if l.Uninitialized() && term == 0 && r.Integrity != raftlog.Damaged && header.Checkpoint.Members.IsVoter(r.Self) {
		return false
	}
	if l.Last().Term == header.Term && SnapshotDropsEntries(l, header) && !needsSnapshot {
		return false // its damage has been repaired, and the leader may count on its log again
	}
	return term <= header.Term && l.Last() == header.Replaces
}

// SnapshotDropsEntries reports whether a log goes further than the snapshot that replaces it. The replica may have
// acknowledged the rest, so it is raftlog.Damaged from then on.
func SnapshotDropsEntries(l raftlog.View, header wire.SnapshotHeader) bool {
	return raftlog.EntryID{Index: header.Checkpoint.Index, Term: header.Checkpoint.Term}.Before(l.Last())
}
