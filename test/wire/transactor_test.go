package wire

import (
	"cmp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// transactor is a transactional producer, of KIP-890's protocol if isTxnV2 is set.
type transactor struct {
	*conn
	id        string
	isTxnV2   bool
	producer  int64
	epoch     int16
	sequences map[partition]int32
}

func eachProtocol(c *conn, test func(t *testing.T, x *transactor)) {
	for name, isTxnV2 := range map[string]bool{"older": false, "KIP-890": true} {
		c.run(name, func(t *testing.T, c *conn) { test(t, c.newTransactor(isTxnV2)) })
	}
}

func (c *conn) newTransactor(isTxnV2 bool) *transactor {
	x := (&transactor{id: freshName(), isTxnV2: isTxnV2}).on(c)
	equal(c.t, "InitProducerId", x.init(600_000), none)
	return x
}

// on returns a copy that uses another connection. Later changes to either leave the other behind.
func (x *transactor) on(c *conn) *transactor {
	other := *x
	other.conn = c.another()
	if !x.isTxnV2 {
		other.versions = map[kmsg.Key]int16{kmsg.Produce: 11, kmsg.EndTxn: 4, kmsg.TxnOffsetCommit: 4}
	}
	return &other
}

// retrying repeats a request for as long as its error is one that a client would retry.
func (c *conn) retrying(attempt func() int16) (got code) {
	c.t.Helper()
	eventually(c.t, "the coordinator answers", func() bool {
		got = code(attempt())
		return got != coordinatorLoadInProgress && got != coordinatorNotAvailable && got != notCoordinator &&
			got != concurrentTransactions && got != notEnoughReplicas
	})
	return got
}

func (x *transactor) init(timeoutMillis int32) code {
	return x.retrying(func() int16 {
		call[*kmsg.FindCoordinatorResponse](x.conn, &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKeys: []string{x.id}})
		reply := call[*kmsg.InitProducerIDResponse](x.conn, &kmsg.InitProducerIDRequest{
			TransactionalID: &x.id, TransactionTimeoutMillis: timeoutMillis, ProducerID: -1, ProducerEpoch: -1,
		})
		x.producer, x.epoch, x.sequences = reply.ProducerID, reply.ProducerEpoch, map[partition]int32{}
		return reply.ErrorCode
	})
}

func (x *transactor) add(p partition) code {
	return x.retrying(func() int16 {
		reply := call[*kmsg.AddPartitionsToTxnResponse](x.conn, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.name, Partitions: []int32{p.index}}},
		})
		return only(x.t, only(x.t, reply.Topics).Partitions).ErrorCode
	})
}

func (x *transactor) request(sequence func(partition) int32, partitions ...partition) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{TransactionID: &x.id, Acks: -1, TimeoutMillis: int32(waitTimeout.Milliseconds())}
	for _, p := range partitions {
		alsoProduce(request, p, batchOf(1).from(x.producer, x.epoch, sequence(p)).with(func(b *batch) { b.Attributes = transactionalBit }).bytes())
	}
	return request
}

// trySend sends one record, whether or not the partition has been added.
func (x *transactor) trySend(p partition, sequence int32) code {
	return x.retrying(func() int16 {
		x.send(x.request(func(partition) int32 { return sequence }, p))
		return int16(x.receiveProduced().Code)
	})
}

// put writes a record to each partition, in one request.
func (x *transactor) put(partitions ...partition) {
	x.t.Helper()
	for i := 0; !x.isTxnV2 && i < len(partitions); i++ {
		equal(x.t, "AddPartitionsToTxn", x.add(partitions[i]), none)
	}
	equal(x.t, "produce", x.retrying(func() (worst int16) {
		for _, tp := range call[*kmsg.ProduceResponse](x.conn, x.request(func(p partition) int32 { return x.sequences[p] }, partitions...)).Topics {
			for _, p := range tp.Partitions {
				worst = cmp.Or(worst, p.ErrorCode)
			}
		}
		return worst
	}), none)
	for _, p := range partitions {
		x.sequences[p]++
	}
}

func (x *transactor) addOffsets(group string) code {
	return x.retrying(func() int16 {
		request := &kmsg.AddOffsetsToTxnRequest{TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch, Group: group}
		return call[*kmsg.AddOffsetsToTxnResponse](x.conn, request).ErrorCode
	})
}

func (x *transactor) offerOffset(group string, p partition, offset int64) code {
	return x.retrying(func() int16 {
		reply := call[*kmsg.TxnOffsetCommitResponse](x.conn, &kmsg.TxnOffsetCommitRequest{
			TransactionalID: x.id, Group: group, ProducerID: x.producer, ProducerEpoch: x.epoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{
				Topic: p.name, TopicID: p.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{
					Partition: p.index, Offset: offset,
					LeaderEpoch: -1,
				}},
			}},
		})
		return only(x.t, only(x.t, reply.Topics).Partitions).ErrorCode
	})
}

func (x *transactor) putOffset(group string, p partition, offset int64) {
	x.t.Helper()
	if !x.isTxnV2 {
		equal(x.t, "AddOffsetsToTxn", x.addOffsets(group), none)
	}
	equal(x.t, "TxnOffsetCommit", x.offerOffset(group, p, offset), none)
}

func (x *transactor) tryEnd(commit bool) code {
	return x.retrying(func() int16 {
		reply := call[*kmsg.EndTxnResponse](x.conn, &kmsg.EndTxnRequest{
			TransactionalID: x.id, ProducerID: x.producer,
			ProducerEpoch: x.epoch, Commit: commit,
		})
		if reply.ErrorCode == 0 && x.isTxnV2 {
			x.producer, x.epoch, x.sequences = reply.ProducerID, reply.ProducerEpoch, map[partition]int32{}
		}
		return reply.ErrorCode
	})
}

// end also waits for the markers.
func (x *transactor) end(commit bool) {
	x.t.Helper()
	equal(x.t, "EndTxn", x.tryEnd(commit), none)
	eventually(x.t, "the transaction is complete", func() bool { return strings.HasPrefix(x.described().State, "Complete") })
}

func (x *transactor) described() kmsg.DescribeTransactionsResponseTransactionState {
	return only(x.t, call[*kmsg.DescribeTransactionsResponse](x.conn,
		&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.id}}).TransactionStates)
}

// stable is the outcome of a read_committed fetch.
type stable struct {
	End     int64   // the last stable offset
	Batches []int64 // base offsets
	Aborted []int64 // first offsets
}

func committedOnly(request *kmsg.FetchRequest) *kmsg.FetchRequest {
	request.IsolationLevel = 1
	return request
}

func (c *conn) receiveStable() stable {
	p := only(c.t, only(c.t, receive[*kmsg.FetchResponse](c).Topics).Partitions)
	s := stable{End: p.LastStableOffset}
	for _, b := range c.splitBatches(p.RecordBatches) {
		s.Batches = append(s.Batches, b.FirstOffset)
	}
	for _, a := range p.AbortedTransactions {
		s.Aborted = append(s.Aborted, a.FirstOffset)
	}
	return s
}

func (c *conn) stableFrom(p partition, offset int64) stable {
	c.send(committedOnly(fetchRequest(position{p, offset})))
	return c.receiveStable()
}

func (c *conn) stableOffset(group string, p partition) (int64, code) {
	request := fetchOffsetRequest(group, p)
	request.RequireStable = true
	got := only(c.t, only(c.t, only(c.t, call[*kmsg.OffsetFetchResponse](c, request).Groups).Topics).Partitions)
	return got.Offset, code(got.ErrorCode)
}
