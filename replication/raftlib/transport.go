package raftlib

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"millrace/replication/raftlog"
)

var errUnused = errors.New("the replica does this without hashicorp/raft")

// transport is hashicorp/raft's raft.Transport. The Host decides what goes on the wire, and when.
type transport struct{ in *Instance }

func (t transport) Consumer() <-chan raft.RPC     { return t.in.inbox }
func (t transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(t.in.self.String()) }

func (transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

func (transport) DecodePeer(address []byte) raft.ServerAddress { return raft.ServerAddress(address) }

// SetHeartbeatHandler declines the fast path, which changes the term off the main loop, after which a
// deposed leader stores entries under its successor's term.
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// AppendEntries sends nothing, and succeeds. The Host replicates and commits, and ignores what hashicorp/raft has committed.
func (transport) AppendEntries(
	_ raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	response.Term, response.Success = request.Term, true
	return nil
}

func (t transport) RequestVote(
	id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse,
) error {
	select {
	case <-t.in.votes.voted:
	case <-t.in.stopping:
		return raft.ErrRaftShutdown
	}
	last := raftlog.EntryID{Index: request.LastLogIndex, Term: request.LastLogTerm}
	response.Term, response.Granted = t.in.host.RequestVote(t.in, memberOf(id), request.Term, last)
	return nil
}

func (transport) InstallSnapshot(
	raft.ServerID, raft.ServerAddress, *raft.InstallSnapshotRequest, *raft.InstallSnapshotResponse, io.Reader,
) error {
	return errUnused
}

func (transport) TimeoutNow(
	raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse,
) error {
	return errUnused
}
