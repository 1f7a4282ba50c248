package raftlib

import (
	"github.com/hashicorp/raft"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

var rpcHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

// deliver hands hashicorp/raft a request as if it came from a peer, and returns once hashicorp/raft has done with it.
func deliver[Response any](in *Instance, request raft.WithRPCHeader) (*Response, bool) {
	answer := make(chan raft.RPCResponse, 1)
	select {
	case in.inbox <- raft.RPC{Command: request, RespChan: answer}:
	case <-in.stopped:
		return nil, false
	}
	select {
	case a := <-answer:
		response, ok := a.Response.(*Response)
		return response, ok && a.Error == nil
	case <-in.stopped:
		return nil, false
	}
}

// Campaign begins an election now.
func (in *Instance) Campaign() {
	in.votes.voteFollows = true
	deliver[raft.TimeoutNowResponse](in, &raft.TimeoutNowRequest{RPCHeader: rpcHeader})
}

// Vote answers a candidate. ok is false if the Instance has stopped.
func (in *Instance) Vote(candidate membership.Member, term uint64, last raftlog.EntryID) (voterTerm uint64, granted, ok bool) {
	ownTerm := in.raft.CurrentTerm()
	in.host.Inspect(func(l raftlog.View) { in.votes.voteFollows = term > ownTerm && !last.Before(l.Last()) })
	// The request has no id, or hashicorp/raft would refuse a candidate that it does not yet know as a voter. It is
	// marked as a transfer, or hashicorp/raft would refuse because it has a leader: with frozen timers it never forgets one.
	header := rpcHeader
	header.Addr = []byte(candidate.String())
	response, ok := deliver[raft.RequestVoteResponse](in, &raft.RequestVoteRequest{
		RPCHeader: header, Term: term, LastLogIndex: last.Index, LastLogTerm: last.Term, LeadershipTransfer: true,
	})
	if !ok {
		return 0, false, false
	}
	return response.Term, response.Granted, true
}

// Append decides on a leader's request, which brings the entries up to reached. It truncates a conflicting suffix, and
// calls store with the first entry that the log lacks, if there is one.
func (in *Instance) Append(request wire.AppendRequest, reached uint64, store func(from uint64) error) (accepted bool) {
	if request.Prev.Index > in.raft.LastIndex() { // hashicorp/raft would ask GetLog, which finds every entry
		return false
	}
	var entries []*raft.Log
	for i := request.Prev.Index + 1; i <= reached; i++ {
		entry := &raft.Log{Index: i, Term: request.Prev.Term}
		if request.Meta != nil {
			*entry = entryOf(*request.Meta, i)
		}
		entry.Extensions = []byte{} // tells StoreLogs that hashicorp/raft has not made it
		entries = append(entries, entry)
	}
	in.store = store
	// hashicorp/raft would commit up to its own last entry, which may be left from an earlier leader.
	response, ok := deliver[raft.AppendEntriesResponse](in, &raft.AppendEntriesRequest{
		RPCHeader: rpcHeader, Term: request.Term, PrevLogEntry: request.Prev.Index, PrevLogTerm: request.Prev.Term,
		Entries: entries, LeaderCommitIndex: min(request.Commit, reached),
	})
	return ok && response.Success
}
