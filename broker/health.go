package broker

import (
	"errors"
	"fmt"
	"slices"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/replication"
	"millrace/replication/transport"
)

// nodeHealth is what only a node itself knows of its health.
type nodeHealth struct {
	Faults    []string `json:"faults,omitempty"` // each goes on from "node N"
	MinInSync int      `json:"minInSync"`        // of the topics that set none, where this node leads
}

func (b *Broker) ownHealth() *nodeHealth {
	view := b.partitions.View()
	h := &nodeHealth{MinInSync: view.Config.Topic.MinInSyncReplicas}
	fault := func(format string, args ...any) { h.Faults = append(h.Faults, fmt.Sprintf(format, args...)) }
	for _, err := range b.dir.Offline {
		fault("has started without a data directory: %v", err)
	}
	for _, dir := range b.node.Directories() {
		if dir.Lost != nil {
			fault("has lost its data directory %s", dir.Path)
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

// belowMinInSync reports whether a produce with acks=all fails for want of replicas in sync.
func belowMinInSync(p metadata.Partition, inSync, setting int) bool {
	if p.Moving() {
		return inSync < min(setting, len(p.Previous))
	}
	return inSync < min(setting, len(p.Replicas))
}

// writeErr is why a produce with acks=all to a partition of which this node has a replica would fail, or nil.
func (b *Broker) writeErr(t *partition.Topic, number int) error {
	p, local := t.Partitions[number], t.Local[number]
	leader, claim := b.node.Mesh().Leader(local.Group)
	if !claim.Serving {
		return errNoLeader
	}
	if belowMinInSync(p, len(b.inSyncNodes(p, claim)), t.Config.MinInSyncReplicas) {
		return errUnderMinInSync
	}
	if leader == b.self.Node {
		return storageErr(local)
	}
	return nil
}

var (
	errNoLeader       = errors.New("no leader")
	errUnderMinInSync = errors.New("fewer replicas in sync than min.insync.replicas")
)

// checkWrites says why writes fail through this node's own storage, or fail on all its partitions. A partition
// that fails for want of other nodes is not enough, or one topic could take every node from its load balancer.
// The reason is shown to anyone, so it names no topic or path.
func (b *Broker) checkWrites() error {
	if b.node.Mesh().Peer(b.self.Node).Flags&transport.Full != 0 {
		return errors.New("writes fail: the disk is down to disk.min.free.bytes")
	}
	var hosted, failing int
	var reason error
	for t := range b.partitions.View().Topics() {
		for i, local := range t.Local {
			if local.Replica == nil && local.Err == nil {
				continue
			}
			hosted++
			err := b.writeErr(t, i)
			if err == nil {
				continue
			}
			if storageErr(local) != nil {
				return errors.New("writes fail: a data directory is full or offline, or a replica has failed")
			}
			failing, reason = failing+1, err
		}
	}
	switch {
	case hosted > 0 && failing == hosted:
		return fmt.Errorf("writes fail: this node's partitions have %w", reason)
	case hosted == 0 && b.leaderNode(replication.ControllerGroup) == replication.NoNode:
		return errors.New("writes fail: the controller has no leader")
	}
	return nil
}
