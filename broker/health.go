package broker

import (
	"errors"
	"fmt"
	"slices"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/replication"
	"millrace/replication/transport"
	"millrace/replication/volume"
)

// nodeHealth is what only a node itself knows of its health.
type nodeHealth struct {
	Faults    []string `json:"faults,omitempty"` // each goes on from "node N"
	MinInSync int      `json:"minInSync"`        // of the topics that set none, where this node leads
	// RefusesACLs says that the node has no authorizer, and so would stop if the cluster had an ACL.
	RefusesACLs bool `json:"refusesAcls,omitempty"`
}

func (b *Broker) ownHealth() *nodeHealth {
	view := b.partitions.View()
	h := &nodeHealth{MinInSync: view.Config.Topic.MinInSyncReplicas, RefusesACLs: refusesACLs(&b.config.Access)}
	fault := func(format string, args ...any) { h.Faults = append(h.Faults, fmt.Sprintf(format, args...)) }
	for _, err := range b.dir.Offline {
		fault("has started without a data directory: %v", err)
	}
	for _, dir := range b.node.Directories() {
		if dir.Lost != nil {
			fault("has lost its data directory %s", dir.Path)
		}
		if dir.Stall.Stalled {
			fault("has a disk that is %s, under %s", volume.Describe(dir.Stall), dir.Path)
		}
	}
	for _, path := range b.node.FullDirectories() {
		fault("has less than disk.min.free.bytes free in %s", path)
	}
	for _, dir := range b.dir.All() {
		if dir.Distrusted() {
			fault("has failed to write or sync in %s; check the disk, and restart the node", dir.Path)
		}
	}
	if b.controller.Replica().StorageErr() != nil {
		fault("cannot store the cluster's metadata")
	}
	failed := 0
	for t := range view.Topics() {
		for _, local := range t.Local {
			if err := storageErr(local); err != nil && !errors.Is(err, replication.ErrFull) {
				failed++
			}
		}
	}
	if failed > 0 {
		fault("cannot write to %d of its replicas", failed)
	}
	return h
}

func storageErr(local partition.Partition) error {
	if local.Replica == nil {
		return local.Err
	}
	return local.Replica.StorageErr()
}

// inSyncNodes are the replicas that a leader counts as in sync, and that this node sees up.
func (b *Broker) inSyncNodes(p metadata.Partition, claim transport.Claim) []metadata.NodeID {
	absent := func(m metadata.Member) bool { return !slices.Contains(claim.InSync, m.Node) || !b.isPresent(m) }
	return metadata.NodesOf(slices.DeleteFunc(p.Hosts(), absent))
}

// checkLeaders says why the node can serve no client at all. One that can still serve reads, as with a full disk,
// stays ready: a load balancer would otherwise drop every node, and with them the way to free the space.
func (b *Broker) checkLeaders() error {
	if b.leaderNode(replication.ControllerGroup) != replication.NoNode {
		return nil
	}
	for t := range b.partitions.View().Topics() {
		for _, local := range t.Local {
			if b.leaderNode(local.Group) != replication.NoNode {
				return nil
			}
		}
	}
	return errors.New("neither the controller nor any partition has a leader")
}
