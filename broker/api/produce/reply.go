package produce

import (
	"errors"
	"runtime"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/cluster"
	"millrace/broker/errcode"
	"millrace/broker/partition"
	"millrace/broker/server"
	"millrace/replication"
)

// uncommitted is an appended batch whose reply waits for its commit.
type uncommitted struct {
	receipt replication.Receipt
	topic   *partition.Topic
	reply   *kmsg.ProduceResponseTopicPartition
}

// recordResult puts the result of an append in the batch's reply, and notes whether that must wait for the commit.
func (h *Handler) recordResult(c *server.Conn, r *request, b *pendingBatch) {
	if b.Err != nil {
		h.refuse(c, r.response, b.topic, b.reply, b.Err)
		r.failure = b.Err
		return
	}
	receipt := b.Receipt
	b.reply.BaseOffset = int64(receipt.Header.BaseOffset)
	if !receipt.Repeat {
		b.topic.Traffic.Appended(b.Header.Size, b.Header.RecordCount)
	}
	if receipt.Repeat || b.Header.LogAppendTime() {
		b.reply.LogAppendTime = receipt.Header.MaxTimestamp
	}
	if r.Acks == acksAll {
		receipt = receipt.Needing(b.minInSync())
	}
	waits := r.Acks == acksAll || b.topic.Config.Flushes()
	if b.Header.Transactional() && h.Transactions.MustSync(b.replica, b.Header.ProducerID) {
		receipt, waits = receipt.OnDisk(), true
	}
	if done, err := receipt.Outcome(); waits && (!done || err != nil) {
		r.uncommitted = append(r.uncommitted, uncommitted{receipt, b.topic, b.reply})
	}
}

// replyWhenCommitted returns the function that waits for a request's commits and sends its reply. That keeps no reference
// to the request's frame, and may run on another goroutine.
func (h *Handler) replyWhenCommitted(client cluster.Client, r *request) func() error {
	batches, response, responder, deadline := r.uncommitted, r.response, r.responder, r.deadline
	return func() error {
		for _, b := range batches {
			done, err := b.receipt.Outcome()
			if !done {
				runtime.Gosched() // partitions that share a sync commit together, and their replies can then share a write
				done, err = b.receipt.Outcome()
			}
			if !done {
				responder.FlushEarlier()
				err = b.receipt.WaitUntil(h.Cluster.Context, deadline)
			}
			if err != nil {
				h.refuse(client, response, b.topic, b.reply, err)
			}
		}
		return responder.Buffer(response)
	}
}

// refuse puts an error in a batch's reply. If the leader has changed, it names the new one to a client that can use that.
func (h *Handler) refuse(client cluster.Client, response *kmsg.ProduceResponse, t *partition.Topic,
	reply *kmsg.ProduceResponseTopicPartition, err error,
) {
	_, reply.ErrorMessage = errcode.Describe(err)
	reply.ErrorCode, reply.BaseOffset, reply.LogAppendTime = errcode.ForOldClient(err, response.Version < 4), -1, -1
	if !errors.Is(err, replication.ErrNotLeader) {
		return
	}
	if r, err := t.Replica(reply.Partition); err == nil {
		r.AwaitSuccessor(h.Cluster.Context)
	}
	if response.Version < 10 {
		return
	}
	if e, epoch, known := h.Cluster.LeaderEndpoint(client, t, reply.Partition); known && e.Node != h.Cluster.Config.NodeID {
		reply.CurrentLeader.LeaderID, reply.CurrentLeader.LeaderEpoch = e.Node, epoch
		if !slices.ContainsFunc(response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == e.Node }) {
			response.Brokers = append(response.Brokers, kmsg.ProduceResponseBroker{NodeID: e.Node, Host: e.Host, Port: e.Port, Rack: e.Rack})
		}
	}
}
