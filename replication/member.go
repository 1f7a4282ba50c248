package replication

import (
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/transport"
)

type (
	// NodeID is a broker's id, as clients know it.
	NodeID = membership.NodeID
	// Member is a node together with its data directory.
	Member = membership.Member
	// Membership is who belongs to a Raft group.
	Membership = membership.Membership
	// StateMachine is what a partition derives from its batches.
	StateMachine = raftlog.StateMachine
	// Transactions is a StateMachine that knows of them.
	Transactions = raftlog.Transactions
	// Origin is the cluster to which a node belongs.
	Origin = transport.Origin
)

// NoNode stands for an unknown leader.
const NoNode = membership.NoNode
