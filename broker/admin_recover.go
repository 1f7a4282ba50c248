package broker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/replication"
)

// forcing orders a node to go on with its replica of a group alone.
type forcing struct {
	Group string `json:"group"`
	Term  uint64 `json:"term"` // the highest known
}

// findStuck lists the groups that cannot elect a leader and could be made to, with the term of each.
func (b *Broker) findStuck(ctx context.Context) (stuck []admin.Recovery, terms map[string]uint64, err error) {
	state := b.freshState(ctx)
	var candidates []admin.Recovery
	var groups []string
	hosts := map[string][]metadata.Member{}
	consider := func(r admin.Recovery, members []metadata.Member) {
		if b.leaderNode(r.Group) == replication.NoNode {
			candidates, groups, hosts[r.Group] = append(candidates, r), append(groups, r.Group), members
		}
	}
	consider(admin.Recovery{Group: replication.ControllerGroup}, controllerHosts(state))
	for _, p := range allPlaced(state) {
		consider(admin.Recovery{Group: p.group(), Topic: p.topic.Name, Partition: p.number}, p.Hosts())
	}
	reports, err := b.gather(ctx, groups)
	if err != nil && len(groups) > 0 {
		return nil, nil, err // the silent node may have the best log
	}
	terms = map[string]uint64{}
	for _, r := range candidates {
		if d := b.diagnose(hosts[r.Group], reports[r.Group]); d.Best != nil {
			r.Node, r.End, r.Empty, r.Suspect, r.Missing = d.Best.Member.Node, int64(d.Best.End), d.Best.LastIndex == 0, d.Best.Suspect, d.Awaited
			stuck, terms[r.Group] = append(stuck, r), d.Term
		}
	}
	return stuck, terms, nil
}

// recoverGroups forces those of the accepted groups that still stand as the operator saw them, and
// returns them once they have leaders.
//
// Moving partitions go last, after a commit of the controller's. Its log may hold the end of such a move, which would
// otherwise take effect later, and could delete the replica that has been forced.
func (b *Broker) recoverGroups(ctx context.Context, accepted []admin.Recovery) ([]admin.Recovery, error) {
	var settled, moving []admin.Recovery
	for _, r := range accepted {
		p, err := findPlaced(b.controller.State(), r.Topic, r.Partition) // it fails for the controller
		if err == nil && p.Moving() {
			moving = append(moving, r)
		} else {
			settled = append(settled, r)
		}
	}
	recovered, err := b.forceGroups(ctx, settled)
	if err != nil || len(moving) == 0 {
		return recovered, err
	}
	barrier, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	if err := b.controller.Propose(barrier, metadata.Command{Barrier: true}); err != nil {
		return nil, fmt.Errorf("%s is moving, so the controller must have a leader before it can be recovered: %w", moving[0].Name(), err)
	}
	rest, err := b.forceGroups(ctx, moving)
	return append(recovered, rest...), err
}

func (b *Broker) forceGroups(ctx context.Context, accepted []admin.Recovery) ([]admin.Recovery, error) {
	stuck, terms, err := b.findStuck(ctx)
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
	orders, nodes := make([]forcing, len(stuck)), make([]metadata.NodeID, len(stuck))
	for i, r := range stuck {
		orders[i], nodes[i] = forcing{r.Group, terms[r.Group]}, r.Node
	}
	failures := delegate(ctx, b, orders, nodes, func(share []forcing) peerRequest { return peerRequest{Force: share} })
	patience := time.Now().Add(defaultTimeout)
	for i, r := range stuck {
		for b.leaderNode(r.Group) == replication.NoNode {
			if failures[i] != nil {
				return nil, fmt.Errorf("node %d cannot go on with %s: %w", r.Node, r.Name(), failures[i])
			}
			if !pause(ctx, patience) {
				return nil, fmt.Errorf("node %d was told to go on with %s, and does not lead it yet; see its server output", r.Node, r.Name())
			}
		}
	}
	return stuck, nil
}
