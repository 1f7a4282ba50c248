package txn

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
)

// protocol is the versions that a client sends, and the error with which its commit is refused after a loss.
type protocol struct {
	produce, end int16
	refusal      *kerr.Error
}

var protocols = []protocol{{11, 4, kerr.UnknownProducerID}, {12, 5, kerr.TransactionAbortable}}

func inBothProtocols(t *testing.T, test func(*harness, protocol, client)) {
	for _, v := range protocols {
		t.Run(fmt.Sprint("EndTxn ", v.end), func(t *testing.T) {
			h := newDurableHarness(t)
			test(h, v, h.start("t"))
		})
	}
}

// write stores a batch in each partition.
func (h *harness) write(v protocol, c client, sequence int32, partitions ...Partition) {
	h.Helper()
	for _, p := range partitions {
		if v.end < 5 {
			h.want(c.add(p), nil)
		}
		_, code := h.produce(v.produce, c.id, p, c.batch(sequence))
		equal(h.T, code, 0)
	}
}

func TestACommitIsDecidedOnlyAfterEverySync(t *testing.T) {
	inBothProtocols(t, func(h *harness, v protocol, c client) {
		h.write(v, c, 0, apples, pears)
		equal(h.T, len(h.log), 3) // the epochs cost no record of their own
		h.slow = true
		first, repeat := h.send(c.end(v.end, true)), h.send(c.end(v.end, true))
		equal(h.T, []any{len(h.syncs), h.Committing(), h.Expects(c.pid, c.epoch, apples)}, []any{2, true, true})
		h.sync(h.syncs[0])
		h.sync(h.syncs[0])
		equal(h.T, []any{h.replies[first], len(h.log), len(h.held)}, []any{nil, 3, 0})
		h.sync(h.syncs[1])
		h.says(h.replies[first], nil)
		h.says(h.replies[repeat], nil)
		equal(h.T, []any{h.stateOf(c), len(h.log), len(h.held)}, []any{"PrepareCommit", 4, 2})
	})
}

func TestNoWriteIsAcceptedDuringTheSyncs(t *testing.T) {
	h := newDurableHarness(t)
	c := h.start("t")
	h.want(c.add(apples), nil)
	h.slow = true
	h.send(c.end(5, true))
	h.want(c.check(11, apples), kerr.TransactionAbortable)
	included, further := h.send(c.check(12, apples)), h.send(c.check(12, pears))
	h.deliver()
	h.says(h.replies[included], kerr.ProducerFenced)
	h.says(h.replies[further], kerr.ProducerFenced)
	equal(t, len(h.held), 1)
}

func TestACommitThatTimedOutTakesNoEffect(t *testing.T) {
	for _, commit := range []bool{false, true} {
		inBothProtocols(t, func(h *harness, v protocol, c client) {
			h.write(v, c, 0, apples)
			h.slow = true
			impatient, failed := h.send(c.end(v.end, true)), h.syncs[0]
			h.syncs = nil
			h.take(h.SyncDone(h.clock, failed, Failed, Epochs{}))
			h.pass(h.config.MaxWait)
			h.says(h.replies[impatient], kerr.ConcurrentTransactions)
			equal(h.T, len(h.syncs), 1)
			h.deliver()
			equal(h.T, []any{h.stateOf(c), h.Committing()}, []any{"Ongoing", false})
			h.want(c.end(v.end, commit), nil)
			equal(h.T, h.held[0].Commit, commit)
		})
	}
}

func TestAnAbortEndsTheWaitForSyncs(t *testing.T) {
	for name, abort := range map[string]func(*harness, client){
		"by the producer":  func(h *harness, c client) { h.want(c.end(5, false), nil) },
		"by its successor": func(h *harness, c client) { h.send(newClient(c.id).init()) },
		"at the timeout":   func(h *harness, _ client) { h.pass(2 * time.Millisecond) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newDurableHarness(t)
			c := h.start("t")
			h.write(protocols[1], c, 0, apples)
			h.pass(time.Minute)
			h.slow = true
			commit := h.send(c.end(5, true))
			abort(h, c)
			h.says(h.replies[commit], kerr.InvalidTxnState)
			h.deliver()
			equal(t, h.replica(apples).Aborted().Contains(c.batch(0)), true)
		})
	}
}

func TestALossRefusesTheCommitAndTheProducerGoesOn(t *testing.T) {
	for _, failover := range []bool{false, true} {
		inBothProtocols(t, func(h *harness, v protocol, c client) {
			h.write(v, c, 0, apples, pears)
			h.replica(pears).cutPower(0)
			if failover {
				h.failover()
			}
			h.produce(v.produce, c.id, pears, c.batch(1)) // its Check must not hide the loss
			h.want(c.end(v.end, true), v.refusal)
			h.want(c.end(v.end, true), v.refusal)
			equal(h.T, h.replica(apples).Aborted().Contains(c.batch(0)), true)
			h.failover()
			h.want(c.end(v.end, true), kerr.InvalidTxnState)
			c = c.after(h.want(c.end(v.end, false), nil))
			if v.end < 5 {
				c = c.after(h.want(c.init(), nil))
			}
			h.write(v, c, 0, apples, pears)
			h.want(c.end(v.end, true), nil)
		})
	}
}

func TestNeitherFailoversNorEarlierLossesAbort(t *testing.T) {
	for _, hidden := range []bool{false, true} {
		inBothProtocols(t, func(h *harness, v protocol, c client) {
			r := h.replica(apples)
			r.cutPower(0)
			r.hidden = hidden
			if v.end < 5 {
				h.want(c.add(apples), nil)
			}
			h.failover()
			r.epochs.Leader++
			h.write(v, c, 0, apples)
			h.failover()
			r.epochs.Leader++
			h.want(c.end(v.end, true), nil)
		})
	}
}

func TestAFormerLeadersSyncDoesNotCount(t *testing.T) {
	h := newDurableHarness(t)
	c := h.start("t")
	h.want(c.add(apples), nil)
	deposed := h.replica(apples).epochs
	h.replica(apples).epochs.Leader++
	h.write(protocols[0], c, 0, apples)
	h.slow = true
	commit := h.send(c.end(4, true))
	h.take(h.SyncDone(h.clock, h.syncs[0], Written, deposed))
	equal(t, h.replies[commit], nil)
	h.pass(maxBackoffMillis * time.Millisecond)
	h.deliver()
	h.says(h.replies[commit], nil)
}

type recreated struct{ topicList }

func (r recreated) ByName(name string) (machine.Topic, bool) {
	topic, ok := r.topicList.ByName(name)
	topic.ID[0]++
	return topic, ok
}

func TestDeletedTopicsDoNotHoldUpACommit(t *testing.T) {
	h := newDurableHarness(t)
	c := h.start("t")
	h.replica(apples).epochs.Leader = 7
	h.write(protocols[1], c, 0, apples, pears)
	h.failover()
	h.TopicsChanged(recreated{topicList{"apples": 1}})
	h.slow = true
	commit := h.send(c.end(5, true))
	h.take(h.SyncDone(h.clock, h.syncs[0], Written, Epochs{Leader: 1}))
	h.take(h.SyncDone(h.clock, h.syncs[1], Gone, Epochs{}))
	h.says(h.replies[commit], nil)
}

func TestATransactionFromBeforeUseSyncsIsRefusedOnlyAfterALoss(t *testing.T) {
	for _, want := range []*kerr.Error{nil, kerr.TransactionAbortable} {
		h := newHarness(t)
		h.firstEpoch = 1
		c := h.start("t")
		h.write(protocols[1], c, 0, apples)
		var stored kmsg.TxnMetadataValue
		equal(t, stored.ReadFrom(h.log[1].Value), nil)
		equal(t, stored.Topics[0].UnknownTags.Len(), 0)
		h.durable = true
		h.failover()
		if want != nil {
			h.replica(apples).cutPower(0)
			h.produce(12, c.id, apples, c.batch(0))
		}
		h.want(c.end(5, true), want)
	}
}

func TestALossAtTheLastEpochWaitsForAnID(t *testing.T) {
	h, c := exhausted(t)
	h.durable = true
	h.failover()
	h.write(protocols[1], c, 0, apples)
	h.replica(apples).cutPower(0)
	h.noIDs = true
	commit := h.send(c.end(5, true))
	h.noIDs = false
	h.pass(maxBackoffMillis * time.Millisecond)
	h.says(h.replies[commit], kerr.TransactionAbortable)
	equal(t, c.after(h.want(c.end(5, false), nil)), client{"t", 1, 0})
}

func FuzzEpochsTag(f *testing.F) {
	f.Add(make([]byte, 24))
	f.Add(make([]byte, 16))
	f.Fuzz(func(t *testing.T, data []byte) {
		topic := kmsg.TxnMetadataValueTopic{Topic: "apples", Partitions: []int32{0, 1}}
		topic.UnknownTags.Set(epochsTag, data)
		again := kmsg.TxnMetadataValueTopic{Topic: topic.Topic, Partitions: topic.Partitions}
		decodeLeaderEpochs([]kmsg.TxnMetadataValueTopic{topic}).encode(&again)
		if len(data) == 24 || again.UnknownTags.Len() > 0 {
			equal(t, tagged(&again.UnknownTags, epochsTag), data)
		}
		var a addition
		a.Topics = append(a.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(topic))
		checked := checkedEpochs(a)
		if len(data) == 16 || len(checked) > 0 {
			equal(t, checked[Partition{"apples", 1}].appendTo(checked[apples].appendTo(nil)), data)
		}
	})
}
