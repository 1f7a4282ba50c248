package cluster

import (
	"errors"
	"fmt"
	"slices"

	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/replication"
)

// CheckCaughtUp returns nil once this node has the metadata, its replicas are in sync and its witnesses vote.
func (c *Cluster) CheckCaughtUp() error {
	view, self := c.View(), c.Self.Member
	if len(view.State.Nodes) > 1 && (!c.Controller.Replica().CaughtUp() || view.State != c.State()) {
		return errors.New("the cluster's metadata has not caught up")
	}
	behind, joining := 0, 0
	for t := range view.Topics() {
		for i, p := range t.Partitions {
			r := t.Local[i].Replica
			if c.witnessIsJoining(view.State, p, t.Local[i].Group) {
				joining++
			}
			if t.Local[i].Err != nil && len(c.Dirs.Offline) > 0 {
				continue // it cannot catch up in this run, and the other directories should serve
			}
			if len(p.Replicas) > 1 && slices.Contains(p.Replicas, self) && p.HostedBy(self) && (r == nil || !r.CaughtUp()) {
				behind++
			}
		}
	}
	if behind > 0 {
		return fmt.Errorf("%d replicas have not caught up", behind)
	}
	if joining > 0 {
		return fmt.Errorf("%d witnesses have no vote yet", joining)
	}
	return nil
}

// witnessIsJoining reports whether this node is or will be a partition's witness, and needs only time to get its vote.
func (c *Cluster) witnessIsJoining(state *metadata.State, p metadata.Partition, group string) bool {
	if p.Moving() || !p.NeedsWitness() || p.HasWitness() && !p.WitnessJoining {
		return false
	}
	// With a directory offline, it may be unable to delete an earlier witness of the partition, which must come first.
	if p.Witness != c.Self.Member && (len(c.Dirs.Offline) > 0 || !placement.MayBeChosen(state, p, c.ID(), c.CanTakeReplica)) {
		return false
	}
	_, announced := c.Node.Mesh().Leader(group)
	return announced.Serving && len(c.InSyncNodes(p, announced)) == len(p.Replicas)
}

// CheckLeaders fails if the node can serve no client at all. One that can still serve reads, as with a full disk,
// passes: a load balancer would otherwise drop every node, and with them the way to free the space.
func (c *Cluster) CheckLeaders() error {
	if c.HasLeader(replication.ControllerGroup) || c.anyPartition(c.HasLeader) {
		return nil
	}
	return errors.New("neither the controller nor any partition has a leader")
}
