package broker

import (
	"context"
	"time"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/txn"
	"millrace/replication"
)

// syncReply is a leader's answer to one txn.Sync.
type syncReply struct {
	Outcome txn.Outcome `json:"outcome"`
	Epochs  txn.Epochs  `json:"epochs"`
}

// durable reports whether every node is known to have the cluster version at which transactions are synced.
// A coordinator's request for a sync says so too, and may come before the controller's word.
func (c *txnCoordinator) durable() bool {
	return c.askedToSync.Load() || c.topics().view.State.Version >= metadata.DurableVersion
}

// mustSync reports whether a transactional batch that has just been appended needs a sync of its own.
func (c *txnCoordinator) mustSync(r *replication.Replica, producerID int64) bool {
	return c.durable() && partition.MayMissSync(r, producerID)
}

// leaderEpoch is a txn.LeaderEpoch.
func (c *txnCoordinator) leaderEpoch(p txn.Partition) (epoch int32, known bool) {
	t := c.topics().view.Topic(p.Topic)
	if t == nil || int(p.Number) >= len(t.Local) {
		return 0, false
	}
	_, claim := c.broker.node.Mesh().Leader(t.Local[p.Number].Group)
	return int32(claim.Term), claim.Serving
}

// askToSync has a node sync the partitions that it leads, and returns a reply for each.
func (c *txnCoordinator) askToSync(node metadata.NodeID, syncs []txn.Sync) []syncReply {
	b := c.broker
	ctx, cancel := context.WithTimeout(b.ctx, 2*txnCommitTimeout)
	defer cancel()
	replies := make([]syncReply, len(syncs))
	switch node {
	case b.self.Node:
		return c.sync(ctx, syncs)
	case replication.NoNode:
		for i, outcome := range findGone(b, syncs, partitionOfSync) {
			replies[i].Outcome = outcome
		}
	default:
		reply, err := b.askPeer(ctx, node, peerRequest{Syncs: syncs})
		if err == nil && len(reply.Synced) == len(syncs) {
			return reply.Synced
		}
	}
	return replies
}

func partitionOfSync(s txn.Sync) txn.Partition { return s.Partition }

// sync serves a coordinator. It asks for all the syncs before it waits for any.
func (c *txnCoordinator) sync(ctx context.Context, syncs []txn.Sync) []syncReply {
	c.askedToSync.Store(true)
	ctx, cancel := context.WithTimeout(ctx, txnCommitTimeout)
	defer cancel()
	view, now := c.topics().view, time.Now().UnixMilli()
	replies, receipts := make([]syncReply, len(syncs)), map[int]replication.Receipt{}
	for i, s := range syncs {
		r, err := view.Topic(s.Partition.Topic).Replica(s.Partition.Number)
		if err != nil {
			continue
		}
		before := r.Status()
		receipt, err := partition.SyncTransaction(r, s.ProducerID, now)
		if after := r.Status(); err == nil && after.Err == nil && after.Epoch == before.Epoch {
			receipts[i], replies[i].Epochs = receipt, txn.Epochs{Leader: after.Epoch, Loss: after.LossEpoch}
		}
	}
	for i, receipt := range receipts {
		if receipt.Wait(ctx) == nil {
			replies[i].Outcome = txn.Written
		}
	}
	return replies
}

// awaitSync returns once all that a leader has appended is on a majority's disks.
func awaitSync(ctx context.Context, r *replication.Replica) error {
	ctx, cancel := context.WithTimeout(ctx, txnCommitTimeout)
	defer cancel()
	receipt, err := partition.Sync(r)
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}
