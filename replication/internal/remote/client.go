// Package remote is how a node's replicas see the other nodes: the requests that they can send, and which members are
// alive. All methods may run concurrently.
package remote

import (
	"errors"
	"sync/atomic"

	"millrace/internal/vfs"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/transport"
)

// The kinds of request. Their numbers are on the wire.
const (
	KindAppend = transport.FirstKind + iota
	KindPreVote
	KindVote
	KindSyncAhead // sync the log ahead of a transfer of leadership; no commit depends on it
	KindTransferLeadership
	KindPropose     // append a command to the controller's log
	KindAsk         // a request of the broker's, which replication only carries
	KindRead        // send batches for a repair
	KindIsUndamaged // are you a leader without damaged batches?
	KindFlush       // the commit rule's sync: put an entry on disk and confirm it; this and the rest exist from cluster version 3 on
	KindWitnessAppend
	KindWitnessPreVote
	KindWitnessVote
)

// witnessKinds are the only requests that a witness takes.
var witnessKinds = map[transport.Kind]transport.Kind{
	KindAppend: KindWitnessAppend, KindPreVote: KindWitnessPreVote, KindVote: KindWitnessVote,
}

// ErrNoReplica answers a request for a group in which the node takes no part.
var ErrNoReplica = errors.New("the node runs no such replica")

// Client is shared by all replicas of a node.
type Client struct {
	Self  membership.Member
	Mesh  *transport.Mesh // the node sets it before it opens a replica
	Peers membership.Peers

	serveLocally              func(transport.Request) ([]byte, error)
	fullPeers, withdrawnPeers atomic.Int32
}

// NewClient takes the function that answers a request to a witness on this same node.
func NewClient(self membership.Member, serveLocally func(transport.Request) ([]byte, error)) *Client {
	c := &Client{Self: self, serveLocally: serveLocally}
	c.Peers = c.peerState
	return c
}

// Call is Mesh.Call for a member, which may be a replica or a witness.
func (c *Client) Call(
	cancel <-chan struct{}, to membership.Member, lane transport.Lane, kind transport.Kind, head []byte, body vfs.Range,
) ([]byte, error) {
	if to.Witness {
		witnessKind, takes := witnessKinds[kind]
		if !takes {
			return nil, ErrNoReplica
		}
		to, kind = to.Host(), witnessKind
		if to == c.Self { // the witness is about to replace this node's replica, or the other way round
			return c.serveLocally(transport.Request{From: c.Self, Kind: kind, Head: head})
		}
	}
	return c.Mesh.Call(cancel, to, lane, kind, head, body)
}

func (c *Client) peerState(m membership.Member) membership.PeerState {
	peer := c.Mesh.Peer(m.Node)
	if !peer.Up || peer.Member != m.Host() {
		return membership.PeerState{}
	}
	return membership.PeerState{
		Up: true, Full: peer.Flags&transport.Full != 0, Stopping: peer.Flags&transport.Stopping != 0,
		Backlogged: peer.Flags&transport.Backlogged != 0, Stalled: peer.Flags&transport.Stalled != 0,
		Withdrawn: peer.Flags&transport.Withdrawn != 0, Answering: peer.Flags&transport.Answering != 0,
	}
}

// FlagsChanged counts the peers that are full or withdrawn, so that an append need not look at each while none is.
func (c *Client) FlagsChanged(before, after transport.Flags) {
	change := func(flag transport.Flags) int32 { return (int32(after&flag) - int32(before&flag)) / int32(flag) }
	c.fullPeers.Add(change(transport.Full))
	c.withdrawnPeers.Add(change(transport.Withdrawn))
}

// AnyFull reports whether some peer's disks are down to the floor of free space.
func (c *Client) AnyFull() bool { return c.fullPeers.Load() > 0 }

// PeersOf is the failure detector for the group with this log: see membership.Peers.Among.
func (c *Client) PeersOf(view raftlog.View) membership.Peers {
	if c.withdrawnPeers.Load() == 0 {
		return c.Peers
	}
	return c.Peers.Among(c.Self, view.Members())
}
