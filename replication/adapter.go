package replication

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

var errUnused = errors.New("the replica does this without the library")

// adapter is the library's transport. The library keeps terms, votes, commits and configurations;
// what goes on the wire, and when, is decided here.
type adapter struct {
	r *Replica
	e *engine
}

func (a adapter) Consumer() <-chan raft.RPC     { return a.e.inbox }
func (a adapter) LocalAddr() raft.ServerAddress { return raft.ServerAddress(a.r.node.self.String()) }

func (adapter) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte { return []byte(address) }
func (adapter) DecodePeer(address []byte) raft.ServerAddress                  { return raft.ServerAddress(address) }

// SetHeartbeatHandler declines the fast path. It changes the term off the main loop, after which a
// deposed leader stores entries under its successor's term.
func (adapter) SetHeartbeatHandler(func(raft.RPC)) {}

func (adapter) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// AppendEntries lends the library's goroutine to the follower's sender, and returns only when there
// is something to tell. The library takes the last entry of a request that succeeded to be matched,
// so the request is rewritten to end with the one that is.
func (a adapter) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if request.PrevLogEntry == 0 { // a heartbeat, which only feeds the frozen lease
		response.Term, response.Success = request.Term, true
		return nil
	}
	reached, err := a.r.replicate(request.Term, memberOf(id))
	response.Term, response.Success = reached.Term, err == nil && reached.Term == request.Term
	request.Entries = []*raft.Log{{Index: reached.Index}}
	return err
}

func (a adapter) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	response.Term, response.Granted = a.r.solicit(a.e, memberOf(id), request.Term, mark{request.LastLogIndex, request.LastLogTerm})
	return nil
}

func (adapter) InstallSnapshot(raft.ServerID, raft.ServerAddress, *raft.InstallSnapshotRequest, *raft.InstallSnapshotResponse, io.Reader) error {
	return errUnused
}

func (adapter) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errUnused
}
