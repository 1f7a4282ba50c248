package operator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"millrace/broker/admin"
	"millrace/broker/cluster"
	"millrace/broker/inspect"
	"millrace/broker/metadata"
	"millrace/broker/peer"
	"millrace/broker/server"
	"millrace/replication"
)

// forcedGroup orders a node to go on with its replica of a group alone.
type forcedGroup struct {
	Group string `json:"group"`
	Term  uint64 `json:"term"` // the highest known
}

type forceRequest struct {
	Groups []forcedGroup `json:"force"`
}

const forceMethod peer.Method[forceRequest, peer.TaskReply] = "force"

// findStuck lists the groups that cannot elect a leader and could be made to, with the term of each.
func (h *Handler) findStuck(ctx context.Context) (stuck []admin.Recovery, terms map[string]uint64, err error) {
	state := h.Cluster.FreshState(ctx)
	var candidates []admin.Recovery
	var groups []string
	hosts := map[string][]metadata.Member{}
	consider := func(r admin.Recovery, members []metadata.Member) {
		if !h.Cluster.HasLeader(r.Group) {
			candidates, groups, hosts[r.Group] = append(candidates, r), append(groups, r.Group), members
		}
	}
	consider(admin.Recovery{Group: replication.ControllerGroup}, inspect.ControllerHosts(state))
	for _, p := range cluster.AllPartitions(state) {
		consider(admin.Recovery{Group: p.Group(), Topic: p.Topic.Name, Partition: p.Number}, p.Hosts())
	}
	found := h.Inspector.All(ctx, groups)
	if len(found.Silent) > 0 && len(groups) > 0 { // such a node may have the best log
		return nil, nil, fmt.Errorf("node %d is up and did not describe its replicas; try again", found.Silent[0])
	}
	terms = map[string]uint64{}
	for _, r := range candidates {
		if d := h.Inspector.Diagnose(hosts[r.Group], found.Reports[r.Group]); d.Best != nil {
			r.Node, r.End, r.Missing = d.Best.Member.Node, int64(d.Best.End), d.Awaited
			r.Empty, r.Suspect = d.Best.LastIndex == 0, d.Best.Suspect
			stuck, terms[r.Group] = append(stuck, r), d.Term
		}
	}
	return stuck, terms, nil
}

// recoverGroups forces those of the accepted groups that are still as the operator saw them, and
// returns them once they have leaders.
//
// Moving partitions go last, after a commit of the controller's. Its log may hold the end of such a move, which would
// otherwise take effect later, and could delete the replica that has been forced.
func (h *Handler) recoverGroups(ctx context.Context, accepted []admin.Recovery) ([]admin.Recovery, error) {
	var notMoving, moving []admin.Recovery
	for _, r := range accepted {
		p, err := cluster.FindPartition(h.Cluster.State(), r.Topic, r.Partition) // it fails for the controller
		if err == nil && p.Moving() {
			moving = append(moving, r)
		} else {
			notMoving = append(notMoving, r)
		}
	}
	recovered, err := h.forceGroups(ctx, notMoving)
	if err != nil || len(moving) == 0 {
		return recovered, err
	}
	barrier, cancel := context.WithTimeout(ctx, inspect.Timeout)
	defer cancel()
	if err := h.Cluster.Barrier(barrier); err != nil {
		return nil, fmt.Errorf("%s is moving, so the controller must have a leader before it can be recovered: %w", moving[0].Name(), err)
	}
	rest, err := h.forceGroups(ctx, moving)
	return append(recovered, rest...), err
}

// forceGroups is one round of recoverGroups.
func (h *Handler) forceGroups(ctx context.Context, accepted []admin.Recovery) ([]admin.Recovery, error) {
	stuck, terms, err := h.findStuck(ctx)
	if err != nil {
		return nil, err
	}
	seen := map[string]admin.Recovery{}
	for _, r := range accepted {
		seen[r.Group] = r
	}
	stuck = slices.DeleteFunc(stuck, func(r admin.Recovery) bool {
		s, found := seen[r.Group]
		return !found || s.Node != r.Node || s.End != r.End || s.Empty != r.Empty || !slices.Equal(s.Missing, r.Missing)
	})
	orders, nodes := make([]forcedGroup, len(stuck)), make([]metadata.NodeID, len(stuck))
	for i, r := range stuck {
		orders[i], nodes[i] = forcedGroup{r.Group, terms[r.Group]}, r.Node
	}
	failures := peer.SendTasks(orders, nodes, func(node metadata.NodeID, own []forcedGroup) (peer.TaskReply, error) {
		return forceMethod.Call(ctx, h.Cluster.Node, node, forceRequest{own})
	})
	deadline := time.Now().Add(server.DefaultTimeout)
	for i, r := range stuck {
		for !h.Cluster.HasLeader(r.Group) {
			if failures[i] != nil {
				return nil, fmt.Errorf("node %d cannot go on with %s: %w", r.Node, r.Name(), failures[i])
			}
			if !cluster.SleepBeforeRetry(ctx, deadline) {
				return nil, fmt.Errorf("node %d was told to go on with %s, and does not lead it yet; see its server output", r.Node, r.Name())
			}
		}
	}
	return stuck, nil
}
