package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestReadCommitted(t *testing.T) {
	eachProtocol(begin(t), func(t *testing.T, x *transactor) {
		p, other := x.newPartition(), x.newPartition()
		x.put(p, other)
		x.put(p)
		x.end(false)
		x.put(p)
		x.fill(p, batchOf(1))
		equal(t, "while open", x.stableFrom(p, 0), stable{3, []int64{0, 1, 2}, []int64{0}})
		equal(t, "inside the aborted", x.stableFrom(p, 1), stable{3, []int64{1, 2}, []int64{0}})
		equal(t, "the other partition", x.stableFrom(other, 0), stable{2, []int64{0, 1}, []int64{0}})
		listing := listOffsetsRequest(p, latest)
		listing.IsolationLevel = 1
		x.send(listing)
		equal(t, "stable end", x.receiveListed().Offset, 3)
		x.expectBounds(p, 0, 5)

		reader := x.another()
		reader.send(committedOnly(longPoll(1, position{p, 3})))
		reader.expectSilence()
		x.end(true)
		equal(t, "woken by the commit", reader.receiveStable(), stable{6, []int64{3, 4, 5}, nil})
	})
}

func TestTransactionalOffsets(t *testing.T) {
	eachProtocol(begin(t), func(t *testing.T, x *transactor) {
		p, group := x.newPartition(), x.newGroup()
		x.commit(group, p, 1)
		for _, step := range []struct {
			offset, want int64
			commit       bool
		}{{2, 1, false}, {3, 3, true}} {
			x.putOffset(group, p, step.offset)
			_, why := x.stableOffset(group, p)
			equal(t, "while open", why, unstableOffsetCommit)
			x.end(step.commit)
			got, _ := x.stableOffset(group, p)
			equal(t, "offset", got, step.want)
		}
	})
}

func TestFencedProducer(t *testing.T) {
	eachProtocol(begin(t), func(t *testing.T, x *transactor) {
		p, untouched, group := x.newPartition(), x.newPartition(), x.newGroup()
		x.put(p)
		equal(t, "successor", x.on(x.conn).init(60_000), none)
		equal(t, "produce", x.trySend(p, 1), invalidProducerEpoch)
		equal(t, "produce elsewhere", x.trySend(untouched, 0), invalidProducerEpoch)
		equal(t, "AddPartitionsToTxn", x.add(p), producerFenced)
		equal(t, "AddOffsetsToTxn", x.addOffsets(group), producerFenced)
		equal(t, "TxnOffsetCommit", x.offerOffset(group, p, 1), invalidProducerEpoch)
		equal(t, "EndTxn", x.tryEnd(true), producerFenced)
		equal(t, "records", x.stableFrom(p, 0), stable{2, []int64{0, 1}, []int64{0}})
		x.expectBounds(untouched, 0, 0)
		equal(t, "offset", x.committed(group, p), -1)
	})
}

func TestTransactionalBadInput(t *testing.T) {
	eachProtocol(begin(t), func(t *testing.T, x *transactor) {
		p := x.newPartition()
		equal(t, "timeout above the maximum", x.on(x.conn).init(900_001), invalidTransactionTimeout)
		equal(t, "commit of nothing", x.tryEnd(true), invalidTxnState)
		x.put(p)
		equal(t, "repeat", x.trySend(p, 0), none)
		equal(t, "sequence gap", x.trySend(p, 2), outOfOrderSequenceNumber)
		equal(t, "batch outside the transaction", x.produce(p, batchOf(1).from(x.producer, x.epoch, 1).bytes()).Code, invalidTxnState)
		forged := produceRequest(-1, p, batchOf(1).from(x.producer, x.epoch,
			1).with(func(b *batch) { b.Attributes = transactionalBit | controlBit }).bytes())
		forged.TransactionID = &x.id
		x.send(forged)
		equal(t, "control batch", x.receiveProduced().Code, invalidRecord)
		equal(t, "while open", x.stableFrom(p, 0), stable{})

		before := x.on(x.conn)
		x.end(true)
		equal(t, "abort after the commit", before.tryEnd(false), invalidTxnState)
		equal(t, "repeated commit", before.tryEnd(true), none)
		x.expectBounds(p, 0, 2)
	})
}

func TestLateWrite(t *testing.T) {
	eachProtocol(begin(t), func(t *testing.T, x *transactor) {
		p, group := x.newPartition(), x.newGroup()
		x.put(p)
		late, want := x.on(x.conn), transactionAbortable
		x.end(false)
		if x.isTxnV2 {
			want = invalidProducerEpoch
		}
		equal(t, "produce", late.trySend(p, 1), want)
		equal(t, "TxnOffsetCommit", late.offerOffset(group, p, 1), want)
		equal(t, "records", x.stableFrom(p, 0), stable{2, []int64{0, 1}, []int64{0}})
	})
}

func TestTransactionsOutliveTheStartOfTheLog(t *testing.T) {
	x := begin(t).newTransactor(true)
	p := x.newPartition()
	x.put(p)
	x.put(p)
	x.deleteRecords(p, 1)
	equal(t, "while open", x.stableFrom(p, 1), stable{End: 1})
	x.end(false)
	equal(t, "once aborted", x.stableFrom(p, 1).Batches, []int64{1, 2})
	equal(t, "aborted transactions", len(x.stableFrom(p, 1).Aborted), 1)
}

func TestTransactionEndsThoughItsTopicIsDeleted(t *testing.T) {
	x := begin(t).newTransactor(true)
	p, deleted := x.newPartition(), x.newPartition()
	x.put(p, deleted)
	call[*kmsg.DeleteTopicsResponse](x.conn, &kmsg.DeleteTopicsRequest{
		Topics:        []kmsg.DeleteTopicsRequestTopic{{Topic: &deleted.name}},
		TimeoutMillis: 30_000,
	})
	x.end(true)
	equal(t, "records", x.stableFrom(p, 0), stable{2, []int64{0, 1}, nil})
}

func TestOperatorAbortsATransaction(t *testing.T) {
	x := begin(t).newTransactor(false)
	p := x.newPartition()
	x.put(p)
	listed := call[*kmsg.ListTransactionsResponse](x.conn,
		&kmsg.ListTransactionsRequest{ProducerIDFilters: []int64{x.producer}, DurationFilterMillis: -1})
	equal(t, "listed", only(t, listed.TransactionStates),
		kmsg.ListTransactionsResponseTransactionState{TransactionalID: x.id, ProducerID: x.producer, TransactionState: "Ongoing"})
	equal(t, "topic", only(t, x.described().Topics).Topic, p.name)
	described := only(t, call[*kmsg.DescribeProducersResponse](x.conn, &kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: p.name, Partitions: []int32{0}}},
	}).Topics)
	open := only(t, only(t, described.Partitions).ActiveProducers)
	equal(t, "producer and first offset", [2]int64{open.ProducerID, open.CurrentTxnStartOffset}, [2]int64{x.producer, 0})
	for index, want := range []code{none, unknownTopicOrPartition} {
		reply := call[*kmsg.WriteTxnMarkersResponse](x.conn, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: x.producer, ProducerEpoch: x.epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{
				Topic:      p.name,
				Partitions: []int32{int32(index)},
			}},
		}}})
		equal(t, "marker", code(only(t, only(t, only(t, reply.Markers).Topics).Partitions).ErrorCode), want)
	}
	equal(t, "records", x.stableFrom(p, 0), stable{2, []int64{0, 1}, []int64{0}})
}

// Without verification, a write can open a transaction of which the coordinator knows nothing.
func TestHangingTransactionIsAborted(t *testing.T) {
	t.Parallel()
	if !abortsHangingTransactions {
		t.Skip("this broker leaves that to its operator")
	}
	c := dial(t, startBroker(t, map[string]string{
		"transaction.partition.verification.enable": "false",
		"transaction.state.log.num.partitions":      "3",
	}).Addr)
	slow, lost, p, group := c.newTransactor(true), c.newTransactor(false), c.newPartition(), c.newGroup()
	equal(t, "produce", lost.trySend(p, 0), none)
	slow.put(p)
	equal(t, "TxnOffsetCommit", lost.offerOffset(group, p, 1), none)
	eventually(t, "both are aborted", func() bool {
		_, why := c.stableOffset(group, p)
		return why == none && c.stableFrom(p, 0).End == 1
	})
	slow.end(true)
	equal(t, "records", c.stableFrom(p, 0), stable{4, []int64{0, 1, 2, 3}, []int64{0}})
	equal(t, "offset", c.committed(group, p), -1)
}

func transactionsSurvive(c *conn) func(*testing.T, *conn) {
	x, p, group := c.newTransactor(true), c.newPartition(), c.newGroup()
	for offset, commit := range []bool{true, false} {
		x.put(p)
		x.putOffset(group, p, int64(offset))
		x.end(commit)
	}
	x.put(p)
	x.putOffset(group, p, 2)
	return func(t *testing.T, c *conn) {
		c.awaitCoordinator(group)
		equal(t, "while open", c.stableFrom(p, 0), stable{4, []int64{0, 1, 2, 3}, []int64{2}})
		equal(t, "offset while open", c.committed(group, p), 0)
		x.on(c).end(true)
		equal(t, "stable end", c.stableFrom(p, 0).End > 5, true) // a new coordinator may repeat markers
		equal(t, "offset", c.committed(group, p), 2)
	}
}
