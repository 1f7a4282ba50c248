// Package witness decides for the third voter of a group with two replicas, which stores no records and never leads.
// It has no I/O, clock, lock or goroutine.
//
// To Raft a witness is a voter whose log ends with the last entry that a leader has named to it. A leader names only
// its no-op and its memberships, and only once they are on its own disk with all that precedes them.
package witness

import (
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// State is all that a witness has. Each method returns the next one, which must be on disk before the answer is sent.
// It is zero until a leader has first named an entry. Such a witness does not vote, since it may have been deleted
// and have forgotten what it had promised.
type State struct {
	Term uint64 `json:"term"`
	// VoteFor is the candidate that has its vote in Term, or that term's leader.
	VoteFor membership.Member `json:"voteFor"`
	Last    raftlog.EntryID   `json:"last"`
}

// Initialized reports whether the witness votes.
func (s State) Initialized() bool { return s.Last.Index > 0 }

// Append takes in the entry that a leader names as the request's Prev. announcedTerm is the latest term in which a live
// node says that it leads, or zero.
func (s State) Append(from membership.Member, request wire.AppendRequest, announcedTerm uint64) (State, wire.AppendReply) {
	switch {
	case request.Term < s.Term:
		return s, wire.AppendReply{Result: wire.StaleTerm, Term: s.Term}
	case !s.Initialized() && request.Term < announcedTerm: // it may have known that term before it was deleted
		return s, wire.AppendReply{Result: wire.Unavailable}
	}
	s.Term, s.VoteFor = request.Term, from
	if s.Last.Before(request.Prev) {
		s.Last = request.Prev
	}
	return s, wire.AppendReply{Result: wire.Accepted, Synced: true}
}

// Vote gives one vote in each term, to a log that holds Last or a later entry. A refusal promises nothing, so it leaves the
// term as it is.
func (s State) Vote(from membership.Member, request wire.Call) (State, wire.Answer) {
	free := request.Term > s.Term || request.Term == s.Term && s.VoteFor == from
	granted := free && s.accepts(request.Last)
	if granted {
		s.Term, s.VoteFor = request.Term, from
	}
	return s, wire.WitnessVote(granted, s.Term)
}

// PreVote is refused while the group has a leader. announcedTerm is as for Append.
func (s State) PreVote(request wire.Call, announcedTerm uint64) wire.Answer {
	return wire.WitnessVote(announcedTerm < s.Term && s.accepts(request.Last), s.Term)
}

func (s State) accepts(last raftlog.EntryID) bool { return s.Initialized() && !last.Before(s.Last) }
