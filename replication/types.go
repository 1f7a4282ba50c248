package replication

import (
	"errors"

	"millrace/replication/internal/base"
	"millrace/replication/internal/leader"
	"millrace/replication/internal/repair"
	"millrace/replication/internal/storage"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/transport"
	"millrace/replication/volume"
)

// The types of the packages below that callers need.
type (
	// NodeID is a broker's id, as clients know it.
	NodeID = membership.NodeID
	// Member is a node together with its data directory.
	Member = membership.Member
	// Membership is who belongs to a Raft group.
	Membership = membership.Membership
	// StateMachine is what a partition derives from its batches.
	StateMachine = raftlog.StateMachine
	// Transactions is a StateMachine that tracks transactions.
	Transactions = raftlog.Transactions
	// Epoch says where a leader's records begin.
	Epoch = raftlog.Epoch
	// Origin is the cluster to which a node belongs.
	Origin = transport.Origin
	// Receipt stands for an entry that the leader has stored, and waits for its commit.
	Receipt = leader.Receipt
	// Flush is a partition's flush.messages and flush.ms.
	Flush = storage.Flush
	// DirectoryState describes a data directory in use.
	DirectoryState = volume.State
)

const (
	// NoNode stands for an unknown leader.
	NoNode = membership.NoNode
	// ControllerGroup is the group that holds the cluster's metadata.
	ControllerGroup = volume.ControllerGroup
)

var (
	// ErrNotLeader reports that this replica does not lead, or stopped leading before the outcome was known.
	ErrNotLeader = base.ErrNotLeader
	// ErrTimeout reports that an entry was not committed in time. It may still be.
	ErrTimeout = base.ErrTimeout
	// ErrTooFewCopies reports that an entry is committed, on fewer replicas than were asked for.
	ErrTooFewCopies = leader.ErrTooFewCopies
	// ErrStorage marks a failure of this node's disk or files.
	ErrStorage = volume.ErrStorage
	// ErrFull refuses a batch because a disk is down to its floor of free space.
	ErrFull = volume.ErrFull
	// ErrHung refuses what would wait for a hung disk. It is worth trying again.
	ErrHung = volume.ErrHung
	// ErrStalled refuses a request that this node's disk would hold up. Another node may take it.
	ErrStalled = errors.New("this node's disk is hung or very slow")
	// ErrNoGoodCopy reports damaged records that no other replica has been able to replace.
	ErrNoGoodCopy = repair.ErrNoGoodCopy
)
