package replication

import "millrace/replication/membership"

type (
	// NodeID is a broker's id, as clients know it.
	NodeID = membership.NodeID
	// Member is a node together with its data directory.
	Member = membership.Member
	// Membership is who belongs to a Raft group.
	Membership = membership.Membership
)

// NoNode stands for an unknown leader.
const NoNode = membership.NoNode
