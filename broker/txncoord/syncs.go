package txncoord

import (
	"context"
	"time"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/peer"
	"millrace/broker/txn"
	"millrace/replication"
)

// syncResult is a leader's answer to one txn.Sync.
type syncResult struct {
	Outcome txn.Outcome `json:"outcome"`
	Epochs  txn.Epochs  `json:"epochs"`
}

type syncRequest struct {
	Syncs []txn.Sync `json:"syncs"`
}

type syncReply struct {
	Synced []syncResult `json:"synced"`
}

const syncMethod peer.Method[syncRequest, syncReply] = "syncs"

// durable reports whether every node is known to have the cluster version at which transactions are synced.
// A coordinator's request for a sync says so too, and may arrive before the controller's command.
func (c *Coordinator) durable() bool {
	return c.askedToSync.Load() || c.cluster.View().State.Version >= metadata.DurableVersion
}

// MustSync reports whether a transactional batch that has just been appended needs a sync of its own.
func (c *Coordinator) MustSync(r *replication.Replica, producerID int64) bool {
	return c.durable() && partition.MayMissSync(r, producerID)
}

// leaderEpoch is that of a partition's leader, if this node knows of one.
func (c *Coordinator) leaderEpoch(p txn.Partition) (epoch int32, known bool) {
	t := c.cluster.View().Topic(p.Topic)
	if t == nil || int(p.Number) >= len(t.Local) {
		return 0, false
	}
	_, announced := c.cluster.Node.Mesh().Leader(t.Local[p.Number].Group)
	return int32(announced.Term), announced.Serving
}

// askToSync has a node sync the partitions that it leads, and returns a reply for each.
func (c *Coordinator) askToSync(node metadata.NodeID, syncs []txn.Sync) []syncResult {
	ctx, cancel := context.WithTimeout(c.cluster.Context, 2*commitTimeout)
	defer cancel()
	replies := make([]syncResult, len(syncs))
	switch node {
	case c.cluster.ID():
		return c.sync(ctx, syncs)
	case replication.NoNode:
		for i, outcome := range findGone(c, syncs, partitionOfSync) {
			replies[i].Outcome = outcome
		}
	default:
		reply, err := syncMethod.Call(ctx, c.cluster.Node, node, syncRequest{syncs})
		if err == nil && len(reply.Synced) == len(syncs) {
			return reply.Synced
		}
	}
	return replies
}

func partitionOfSync(s txn.Sync) txn.Partition { return s.Partition }

// sync serves a coordinator. It asks for all the syncs before it waits for any.
func (c *Coordinator) sync(ctx context.Context, syncs []txn.Sync) []syncResult {
	c.askedToSync.Store(true)
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	view, now := c.cluster.View(), time.Now().UnixMilli()
	replies, receipts := make([]syncResult, len(syncs)), map[int]replication.Receipt{}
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

// AwaitSync returns once all that a leader has appended is on a majority's disks.
func AwaitSync(ctx context.Context, r *replication.Replica) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	receipt, err := partition.Sync(r)
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}
