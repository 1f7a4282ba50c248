// Package topicadmin creates, grows, deletes and reassigns topics: it checks a request, has package placement choose the
// replicas, and commits the command to the controller. It checks no ACL. Everything is safe for concurrent use.
package topicadmin

import (
	"context"

	"millrace/broker/cluster"
	"millrace/broker/metadata"
	"millrace/broker/peer"
	"millrace/broker/placement"
	"millrace/internal/vfs"
)

// AutoCreateMillis is how long a request waits for a topic that it creates on first use.
const AutoCreateMillis = 2000

// Admin changes the cluster's topics through this node.
type Admin struct {
	cluster *cluster.Cluster
	limit   *partitionLimit
	loads   placement.Loads
}

type limitRequest struct {
	Asked bool `json:"partitionLimit"`
}

type limitReply struct {
	Limit int `json:"partitionLimit"`
}

const limitMethod peer.Method[limitRequest, limitReply] = "partitionLimit"

// New returns an Admin that also answers other nodes' questions about max.partitions.
func New(c *cluster.Cluster, peers *peer.Registry) *Admin {
	a := &Admin{cluster: c}
	a.limit = &partitionLimit{own: c.Config.PartitionLimit(vfs.Memory()), isSet: c.Config.MaxPartitions > 0, ask: a.MaxPartitionsOf}
	limitMethod.Handle(peers, func(context.Context, limitRequest) (limitReply, error) { return limitReply{a.MaxPartitions()}, nil })
	return a
}

// MaxPartitions is max.partitions by this node's own setting and memory.
func (a *Admin) MaxPartitions() int { return a.limit.own }

// MaxPartitionsOf asks a node for its MaxPartitions.
func (a *Admin) MaxPartitionsOf(node metadata.NodeID) (int, error) {
	ctx, cancel := context.WithTimeout(a.cluster.Context, peerLimitTimeout)
	defer cancel()
	reply, err := limitMethod.Call(ctx, a.cluster.Node, node, limitRequest{true})
	return reply.Limit, err
}
