package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/auth"
	"millrace/broker/console/client"
	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
	"millrace/broker/metadata"
	"millrace/broker/meter"
)

type sessionReply struct {
	Principal   auth.Principal `json:"principal"`
	Node        int32          `json:"node"`
	Mode        string         `json:"mode"`
	SeesCluster bool           `json:"seesCluster"` // and its users and ACLs
	SeesQuotas  bool           `json:"seesQuotas"`
}

func (s *server) session(ctx context.Context, r *http.Request) (sessionReply, error) {
	if _, err := s.LiveNodes(ctx); err != nil { // until the node knows its ACLs, everybody would seem to have no rights
		return sessionReply{}, err
	}
	who, _ := auth.From(ctx)
	return sessionReply{
		who.Principal, s.Self(), s.modeFor(r), s.AllowsOnCluster(ctx, acl.Describe), s.AllowsOnCluster(ctx, acl.DescribeConfigs),
	}, nil
}

type nodeRow struct {
	admin.Node
	Disks []stats.Disk `json:"disks"`
}

type clusterReply struct {
	ID              string                       `json:"id"`
	Controller      admin.Leadership             `json:"controller"`
	Nodes           []nodeRow                    `json:"nodes"`
	Partitions      int                          `json:"partitions"`
	Leaderless      int                          `json:"leaderless"`
	UnderReplicated int                          `json:"underReplicated"`
	Attention       webapi.List[admin.Partition] `json:"attention"`
	Errors          readings                     `json:"errors"` // of the nodes that count requests
	Warnings        []string                     `json:"warnings"`
	admin.Health
}

func (s *server) cluster(ctx context.Context, r *http.Request) (reply clusterReply, err error) {
	if err := s.NeedOnCluster(ctx, acl.Describe); err != nil {
		return reply, err
	}
	status := s.node.Status(ctx)
	reply = clusterReply{ID: status.Cluster, Controller: status.Controller, Nodes: []nodeRow{}, Partitions: status.PartitionCount}
	var up []int32
	for _, n := range status.Nodes {
		if n.Up {
			up = append(up, int32(n.ID))
		}
	}
	found, warnings := s.StatsOfNodes(ctx, up, stats.Query{Disks: true, ReplyErrors: true})
	reply.Errors = replyErrors(found)
	for _, n := range status.Nodes {
		reply.Nodes = append(reply.Nodes, nodeRow{n, append([]stats.Disk{}, found[int32(n.ID)].Disks...)})
		for _, warning := range n.Warnings {
			warnings = append(warnings, fmt.Sprintf("node %d %s", n.ID, warning))
		}
	}
	var shown []admin.Partition
	for _, p := range status.Partitions {
		if p.Leader == client.NoLeader {
			reply.Leaderless++
		} else if p.UnderReplicated {
			reply.UnderReplicated++
		}
		if s.Allows(ctx, acl.Describe, acl.Topic, p.Topic) {
			shown = append(shown, p)
		}
	}
	reply.Warnings, reply.Health = warnings, status.Health
	slices.SortStableFunc(shown, func(a, b admin.Partition) int { return cmp.Compare(attentionRank(a), attentionRank(b)) })
	reply.Attention, err = webapi.PageOf(r, shown)
	return reply, err
}

// attentionRank puts users' topics before the internal ones, which have enough partitions to fill a page.
// Within each kind, partitions without a leader come first.
func attentionRank(p admin.Partition) (rank int) {
	if metadata.IsInternal(p.Topic) {
		rank += 2
	}
	if p.Leader != client.NoLeader {
		rank++
	}
	return rank
}

type trafficReply struct {
	Nodes  map[int32]*stats.Traffic `json:"nodes"`  // those that count requests
	Bounds []float64                `json:"bounds"` // of the latency buckets, in seconds
}

func (s *server) traffic(ctx context.Context, _ *http.Request) (reply trafficReply, err error) {
	if err := s.NeedOnCluster(ctx, acl.Describe); err != nil {
		return reply, err
	}
	nodes, err := s.LiveNodes(ctx)
	if err != nil {
		return reply, err
	}
	found, _ := s.StatsOfNodes(ctx, nodes, stats.Query{Traffic: true}) // the page of nodes reports a silent one
	reply.Nodes = map[int32]*stats.Traffic{}
	for node, f := range found {
		if f.Traffic != nil {
			reply.Nodes[node] = f.Traffic
		}
	}
	for i := range meter.Buckets - 1 {
		reply.Bounds = append(reply.Bounds, meter.Bound(i).Seconds())
	}
	return reply, nil
}
