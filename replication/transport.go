package replication

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

var errNoPeers = errors.New("this node has no peers")

// transport is the library's link to the rest of a group.
type transport struct {
	self  Member
	inbox chan raft.RPC
}

func newTransport(self Member) *transport {
	return &transport{self: self, inbox: make(chan raft.RPC, 1)}
}

// campaign starts an election now, by handing the library a leader's request to take over.
func (t *transport) campaign() {
	request := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	select {
	case t.inbox <- raft.RPC{Command: request, RespChan: make(chan raft.RPCResponse, 1)}:
	default:
	}
}

func (t *transport) Consumer() <-chan raft.RPC     { return t.inbox }
func (t *transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(t.self.String()) }

func (*transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}
func (*transport) DecodePeer(address []byte) raft.ServerAddress { return raft.ServerAddress(address) }

// SetHeartbeatHandler declines the fast path. It changes the term off the main loop, after which a
// deposed leader stores entries under its successor's term.
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

func (*transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (*transport) AppendEntries(raft.ServerID, raft.ServerAddress, *raft.AppendEntriesRequest, *raft.AppendEntriesResponse) error {
	return errNoPeers
}

func (*transport) RequestVote(raft.ServerID, raft.ServerAddress, *raft.RequestVoteRequest, *raft.RequestVoteResponse) error {
	return errNoPeers
}

func (*transport) RequestPreVote(raft.ServerID, raft.ServerAddress, *raft.RequestPreVoteRequest, *raft.RequestPreVoteResponse) error {
	return errNoPeers
}

func (*transport) InstallSnapshot(raft.ServerID, raft.ServerAddress, *raft.InstallSnapshotRequest, *raft.InstallSnapshotResponse, io.Reader) error {
	return errNoPeers
}

func (*transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errNoPeers
}
