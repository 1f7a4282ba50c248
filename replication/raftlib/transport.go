package raftlib

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"millrace/replication/raftlog"
)

var errUnused = errors.New("the replica does this without hashicorp/raft")

// transport is the library's raft.Transport. The Host decides what goes on the wire, and when.
type transport struct{ in *Instance }

func (t transport) Consumer() <-chan raft.RPC     { return t.in.inbox }
func (t transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(t.in.self.String()) }

func (transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}
func (transport) DecodePeer(address []byte) raft.ServerAddress { return raft.ServerAddress(address) }

// SetHeartbeatHandler declines the fast path. It changes the term off the main loop, after which a
// deposed leader stores entries under its successor's term.
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// AppendEntries returns only when there is something to tell. The library takes the last entry of a request that
// succeeded to be matched, so the request is rewritten to end with the one that is.
func (t transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if request.PrevLogEntry == 0 { // a heartbeat, which only feeds the frozen lease
		response.Term, response.Success = request.Term, true
		return nil
	}
	reached, err := t.in.host.Replicate(request.Term, memberOf(id))
	response.Term, response.Success = reached.Term, err == nil && reached.Term == request.Term
	request.Entries = []*raft.Log{{Index: reached.Index}}
	return err
}

func (t transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	last := raftlog.EntryID{Index: request.LastLogIndex, Term: request.LastLogTerm}
	response.Term, response.Granted = t.in.host.RequestVote(t.in, memberOf(id), request.Term, last)
	return nil
}

func (transport) InstallSnapshot(raft.ServerID, raft.ServerAddress, *raft.InstallSnapshotRequest, *raft.InstallSnapshotResponse, io.Reader) error {
	return errUnused
}

func (transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errUnused
}
