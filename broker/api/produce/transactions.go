package produce

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/authz"
	"millrace/broker/server"
	"millrace/broker/txn"
	"millrace/broker/txncoord"
	"millrace/protocol"
	"millrace/protocol/batch"
)

var errTwoProducers = protocol.Errorf(kerr.InvalidProducerIDMapping,
	"the request's transactional batches are of more than one producer or epoch")

// deniesTransaction reports whether the ACLs refuse a request's transactional id. As in Kafka, an id that none of the
// batches uses is not checked.
func deniesTransaction(c *server.Conn, asked *kmsg.ProduceRequest) bool {
	if asked.TransactionID == nil || c.Has(authz.TxnWrite, *asked.TransactionID) {
		return false
	}
	return slices.ContainsFunc(asked.Topics, func(t kmsg.ProduceRequestTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool {
			header, err := batch.ParseHeader(p.Records)
			return err == nil && header.Transactional()
		})
	}) && !c.Authorize(authz.TxnWrite, *asked.TransactionID)
}

// verifyAndAppend appends the batches that open a transaction, after one call to its coordinator. It blocks
// the connection meanwhile, so that later batches stay behind them.
func (h *Handler) verifyAndAppend(c *server.Conn, r *request, batches []pendingBatch) {
	if len(batches) == 0 {
		return
	}
	_ = c.FlushReplies() // a failure has closed the connection
	first := batches[0].Header
	partitions := make([]txn.FirstWrite, len(batches))
	for i, b := range batches {
		partitions[i] = txncoord.FirstWriteOf(txn.Partition{Topic: b.topic.Name, Number: b.reply.Partition}, b.verified)
	}
	check := txn.Check(kmsg.Produce, r.Version, *r.TransactionID, first.ProducerID, first.ProducerEpoch, partitions...)
	answer := h.Transactions.Verify(check)
	for i := range batches {
		b := &batches[i]
		if b.Header.ProducerID != first.ProducerID || b.Header.ProducerEpoch != first.ProducerEpoch {
			b.Err = errTwoProducers
		} else if code := txn.CheckCode(kmsg.Produce, r.Version, answer, partitions[i].Partition); code != 0 {
			b.reply.LogStartOffset = -1 // Kafka refuses before it looks at the log
			b.Err = protocol.Errorf(kerr.TypedErrorForCode(code),
				"the transaction's coordinator has not confirmed that it includes this partition")
		}
		h.append(c, r, b)
	}
}
