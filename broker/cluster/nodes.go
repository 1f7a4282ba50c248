package cluster

import (
	"millrace/broker/metadata"
	"millrace/replication"
	"millrace/replication/transport"
)

// IsUp reports whether a node answers heartbeats.
func (c *Cluster) IsUp(node metadata.NodeID) bool { return c.Node.Mesh().Peer(node).Up }

// IsPresent is IsUp, but false for a node that has come back with another data directory.
func (c *Cluster) IsPresent(m metadata.Member) bool { return c.Partitions.Present(m) }

// IsHealthy reports whether a node is up, with no stalled disk.
func (c *Cluster) IsHealthy(node metadata.NodeID) bool {
	state := c.Node.Mesh().Peer(node)
	return state.Up && state.Flags&transport.Stalled == 0
}

// IsReady reports whether a node says that it should be sent clients.
func (c *Cluster) IsReady(node metadata.NodeID) bool {
	return c.Node.Mesh().Peer(node).Flags&(transport.Ready|transport.Stopping|transport.Stalled) == transport.Ready
}

// CanTakeReplica reports whether a node can be given a replica now.
func (c *Cluster) CanTakeReplica(node metadata.NodeID) bool {
	state := c.Node.Mesh().Peer(node)
	return state.Up && state.Flags&(transport.Full|transport.Stopping|transport.Stalled) == 0
}

// isFenced reports whether clients are told to do without a node that is up, as Kafka's are without a fenced broker.
// That is one whose disk has stalled, so that its metadata falls behind the others', and which leads nothing.
func (c *Cluster) isFenced(node metadata.NodeID) bool {
	mesh := c.Node.Mesh()
	flags, leader := mesh.Peer(node).Flags, c.Leader(replication.ControllerGroup)
	if flags&transport.Withdrawn == 0 {
		return false
	}
	// Clients need a better node to go to: a controller leader that is healthy, or only slow while this node is hung.
	hungWhileLeaderAnswers := flags&transport.Answering == 0 && mesh.Peer(leader).Flags&transport.Answering != 0
	if !c.IsHealthy(leader) && !hungWhileLeaderAnswers {
		return false
	}
	return !c.anyPartition(func(group string) bool { return c.Leader(group) == node })
}

// InMinority reports whether this node sees no more than half of the nodes, and so may be the one that is cut off.
func (c *Cluster) InMinority(state *metadata.State) bool {
	up := 0
	for node := range state.Nodes {
		if c.IsUp(node) {
			up++
		}
	}
	return up <= len(state.Nodes)/2
}

// AdminNode is the node that clients are told is the controller. Any takes admin requests, unless its disk has stalled.
func (c *Cluster) AdminNode() int32 {
	if leader := c.Leader(replication.ControllerGroup); c.Controller.Stalled() && leader != replication.NoNode {
		return int32(leader)
	}
	return c.Config.NodeID
}

// NodeIDs converts a request's list of nodes. It keeps nil apart from empty.
func NodeIDs(wire []int32) []metadata.NodeID {
	if wire == nil {
		return nil
	}
	nodes := make([]metadata.NodeID, len(wire))
	for i, id := range wire {
		nodes[i] = metadata.NodeID(id)
	}
	return nodes
}

// WireNodes lists the members' nodes for a reply.
func WireNodes(members []metadata.Member) []int32 {
	nodes := make([]int32, len(members))
	for i, m := range members {
		nodes[i] = int32(m.Node)
	}
	return nodes
}
