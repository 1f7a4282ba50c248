package txn

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
)

// ending starts a transaction in two partitions and ends it, with its markers held back.
func (h *harness) ending(c client, version int16, commit bool) client {
	h.want(c.add(apples, pears), nil)
	h.slow = true
	return c.after(h.want(c.end(version, commit), nil))
}

func TestASteadyProducerCostsTwoRecordsATransaction(t *testing.T) {
	h := newHarness(t)
	c := h.start("t")
	for range 10 {
		for sequence := range int32(3) {
			_, code := h.produce(12, c.id, apples, c.batch(sequence))
			equal(t, code, 0)
		}
		h.want(c.check(12, apples), nil)
		c = c.after(h.want(c.end(5, true), nil))
		h.pass(100 * time.Millisecond)
	}
	equal(t, len(h.log), 1+2*10)
	h.pass(time.Second)
	h.failover()
	equal(t, []int{len(h.log), len(h.replica(apples).markers)}, []int{22, 10})
}

func TestRequestsWaitForMarkers(t *testing.T) {
	for name, next := range map[string]func(client) kmsg.Request{
		"add":          func(c client) kmsg.Request { return c.add(apples) },
		"implicit add": func(c client) kmsg.Request { return c.check(12, apples) },
		"empty abort":  func(c client) kmsg.Request { return c.end(5, false) },
		"init":         func(c client) kmsg.Request { return c.init() },
		"offsets": func(c client) kmsg.Request {
			return &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: c.id, ProducerID: c.pid, ProducerEpoch: c.epoch}
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t)
			c := h.ending(h.start("t"), 5, true)
			impatient := h.send(next(c))
			h.pass(h.config.MaxWait - time.Millisecond)
			patient, records := h.send(next(c)), len(h.log)
			equal(t, h.replies[impatient], nil)
			h.pass(time.Millisecond)
			h.says(h.replies[impatient], kerr.ConcurrentTransactions)
			h.take(h.MarkerDone(h.clock, h.held[0], Written))
			equal(t, h.replies[patient], nil)
			equal(t, h.describe(c.id).Topics, []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: "pears", Partitions: []int32{1}}})
			h.take(h.MarkerDone(h.clock, h.held[1], Written))
			h.says(h.replies[patient], nil)
			equal(t, len(h.log), records+1)
		})
	}
}

func TestAnOverdueWaiterChangesNothing(t *testing.T) {
	h := newHarness(t)
	c := h.ending(h.start("t"), 4, true)
	late := h.send(c.add(apples))
	h.clock = h.clock.Add(time.Minute) // with no Tick
	h.deliver()
	h.says(h.replies[late], kerr.ConcurrentTransactions)
	equal(t, h.stateOf(c), "CompleteCommit")
}

func TestLateRequestsStayOutOfTheNextTransaction(t *testing.T) {
	h := newHarness(t)
	c := h.ending(h.start("t"), 4, true)
	next := h.send(c.add(apples))
	h.want(c.end(4, true), nil)
	h.want(c.end(4, false), kerr.InvalidTxnState)
	h.want(c.check(11, apples), kerr.TransactionAbortable)
	h.deliver()
	h.says(h.replies[next], nil)
	equal(t, h.stateOf(c), "Ongoing")

	bumped := h.ending(c, 5, false)
	h.want(c.check(12, apples), kerr.ProducerFenced)
	h.want(c.end(5, true), kerr.InvalidTxnState)
	h.want(bumped.end(5, true), kerr.InvalidTxnState)
	equal(t, c.after(h.want(c.end(5, false), nil)), bumped)
}

func TestOnlyASingleAdditionWaits(t *testing.T) {
	h := newHarness(t)
	idle, busy := h.start("idle"), h.ending(h.start("busy"), 5, true)
	both := busy.check(12, apples).(*kmsg.AddPartitionsToTxnRequest)
	both.Transactions = append(both.Transactions, idle.check(12, apples).(*kmsg.AddPartitionsToTxnRequest).Transactions...)
	h.want(both, kerr.ConcurrentTransactions)
	equal(t, h.stateOf(idle), "Ongoing")
	equal(t, len(Split(both, 1)), 2)
}

func TestANewProducerWaitsForTheAbortThatFencesTheOld(t *testing.T) {
	h := newHarness(t)
	old := h.ending(h.start("t"), 4, true)
	add, init := h.send(old.add(apples)), h.send(newClient("t").init())
	h.deliver()
	h.says(h.replies[add], nil)
	equal(t, h.replies[init], nil)
	h.want(old.end(4, true), kerr.ProducerFenced)
	equal(t, []any{len(h.held), h.held[0].Commit, h.held[0].ProducerEpoch, h.held[0].TransactionVersion}, []any{1, false, int16(1), int8(2)})
	h.deliver()
	equal(t, old.after(h.replies[init]), client{"t", 0, 2})
	h.want(old.init(), kerr.ProducerFenced)
}

func TestAnEndSurvivesFailover(t *testing.T) {
	for _, version := range []int16{4, 5} {
		for _, commit := range []bool{false, true} {
			h := newHarness(t)
			c := h.start("t")
			next, lost := h.ending(c, version, commit), h.held
			h.failover()
			equal(t, c.after(h.want(c.end(version, commit), nil)), next)
			for i, m := range h.held {
				lost[i].CoordinatorEpoch++
				equal(t, fmt.Sprint(m), fmt.Sprint(lost[i]))
				lost[i].CoordinatorEpoch--
				h.take(h.MarkerDone(h.clock, lost[i], Written))
			}
			equal(t, len(h.describe(c.id).Topics), 2)
			h.deliver()
			equal(t, h.mark(lost[0]), kerr.TransactionCoordinatorFenced.Code)
			h.pass(time.Second)
			h.failover()
			equal(t, len(h.held), 0)
			equal(t, c.after(h.want(c.end(version, commit), nil)), next)
			h.want(c.end(version, !commit), kerr.InvalidTxnState)
		}
	}
}

func TestFailedMarkersAreSentAgainUntilWrittenOrGone(t *testing.T) {
	h := newHarness(t)
	c := h.ending(h.start("t"), 5, true)
	first, m := h.held[0], h.held[0]
	underWay := h.held[1]
	for _, millis := range []int{10, 20, 40, 80, 160, 250, 250} {
		pause := time.Duration(millis) * time.Millisecond
		h.held = nil
		h.take(h.MarkerDone(h.clock, m, OutcomeOf(kerr.UnknownTopicOrPartition.Code)))
		equal(t, h.NextDeadline().Sub(h.clock), pause)
		h.pass(pause)
		equal(t, []any{len(h.held), h.held[0].Partition}, []any{1, apples})
		m = h.held[0]
	}
	h.take(h.MarkerDone(h.clock, underWay, OutcomeOf(kerr.InvalidProducerEpoch.Code)))
	h.take(h.MarkerDone(h.clock, first, Written))
	h.TopicsChanged(topicList{"pears": 2})
	h.pass(30 * 24 * time.Hour)
	equal(t, h.stateOf(c), "PrepareCommit")
	h.take(h.MarkerDone(h.clock, m, Gone))
	equal(t, h.stateOf(c), "CompleteCommit")
	h.want(c.add(apples), kerr.UnknownTopicOrPartition)
	equal(t, OutcomeOf(kerr.TransactionCoordinatorFenced.Code), Failed)
}

func TestATimeoutAbortsAndTheProducerRecovers(t *testing.T) {
	h := newHarness(t)
	c := h.start("t")
	h.produce(12, c.id, apples, c.batch(0))
	h.pass(30 * time.Second)
	h.want(c.add(pears), nil)
	h.failover()
	h.pass(30 * time.Second)
	equal(t, h.replica(apples).LastStable(9), 0)
	h.pass(time.Millisecond)
	equal(t, []any{h.stateOf(c), h.replica(apples).Aborted().Contains(c.batch(0))}, []any{"CompleteAbort", true})
	_, code := h.produce(12, c.id, apples, c.batch(1))
	equal(t, code, kerr.InvalidProducerEpoch.Code)
	h.want(c.end(5, true), kerr.InvalidTxnState)
	h.failover()
	equal(t, c.after(h.want(c.init(), nil)), client{"t", 0, 1})
}

func TestIdleIDsExpireInBoundedTicks(t *testing.T) {
	h := newHarness(t)
	for n := range 2500 {
		h.start(fmt.Sprint(n))
	}
	h.pass(h.config.IDExpiration - time.Millisecond)
	kept := h.start("7")
	h.clock = h.clock.Add(time.Millisecond)
	result := h.Tick(h.clock)
	equal(t, len(result.Records), machine.MaxFired)
	h.take(result)
	h.pass(0)
	for range 2 {
		equal(t, []int{len(h.byID), len(h.byProducer), h.timers.Len()}, []int{1, 1, 1})
		h.want(client{"8", 8, 0}.add(apples), kerr.InvalidProducerIDMapping)
		h.failover()
	}
	h.want(kept.add(apples), nil)
}

// exhausted loads a producer that has the last epoch.
func exhausted(t *testing.T) (*harness, client) {
	h := newHarness(t)
	c := h.start("t")
	s := h.byID[c.id].status
	s.epoch, c.epoch = lastEpoch-1, lastEpoch-1
	h.log[0].Value = s.encode()
	h.failover()
	last := c.after(h.want(c.init(), nil))
	equal(t, c.after(h.want(c.init(), nil)), last)
	return h, last
}

func TestExhaustedEpochsBringANewProducerID(t *testing.T) {
	fresh := client{"t", 1, 0}
	for name, request := range map[string]func(client) kmsg.Request{
		"commit": func(c client) kmsg.Request { return c.end(5, true) },
		"abort":  func(c client) kmsg.Request { return c.end(5, false) },
		"init":   func(c client) kmsg.Request { return c.init() },
	} {
		for _, open := range []bool{true, name == "commit"} {
			h, c := exhausted(t)
			if open {
				h.produce(12, c.id, apples, c.batch(0))
			}
			h.noIDs = true
			h.want(request(c), kerr.CoordinatorLoadInProgress)
			h.noIDs = false
			equal(t, c.after(h.want(request(c), nil)), fresh)
			if name != "init" {
				h.failover()
			}
			if name != "init" || !open {
				equal(t, c.after(h.want(request(c), nil)), fresh)
			}
			equal(t, h.replica(apples).Open(), nil)
			h.want(c.add(apples), kerr.InvalidProducerIDMapping)
			h.want(fresh.add(apples), nil)
			equal(t, []bool{h.Expects(0, lastEpoch, apples), h.Expects(1, 0, apples), len(h.byProducer) == 1}, []bool{false, true, true})
		}
	}
}

func TestATimeoutAtTheLastEpochWaitsForAnID(t *testing.T) {
	h, c := exhausted(t)
	h.want(c.add(apples), nil)
	h.noIDs, h.slow = true, true
	h.want(newClient("u").init(), kerr.CoordinatorLoadInProgress)
	h.pass(time.Hour)
	equal(t, h.stateOf(c), "Ongoing")
	h.noIDs = false
	h.pass(time.Second)
	equal(t, []int64{h.held[0].ProducerID, int64(h.held[0].ProducerEpoch)}, []int64{0, math.MaxInt16})
	h.deliver()
	equal(t, c.after(h.want(c.init(), nil)), client{"t", 1, 0})
}

func TestExpectsLastsUntilThePartitionsMarkerIsWritten(t *testing.T) {
	for _, version := range []int16{4, 5} {
		h := newHarness(t)
		c := h.start("t").after(h.want(newClient("t").init(), nil))
		expected := func() []bool {
			return []bool{
				h.Expects(c.pid, c.epoch, apples), h.Expects(c.pid, c.epoch, pears), h.Expects(c.pid, c.epoch+1, apples),
				h.Expects(9, c.epoch, apples),
			}
		}
		equal(t, expected(), []bool{false, false, false, false})
		h.want(c.add(apples), nil)
		equal(t, expected(), []bool{true, false, false, false})
		h.ending(c, version, true)
		h.failover()
		equal(t, expected(), []bool{true, true, false, false})
		h.take(h.MarkerDone(h.clock, h.held[0], Written))
		equal(t, expected(), []bool{false, true, false, false})
		h.deliver()
		equal(t, expected(), []bool{false, false, false, false})
	}
}

func TestListByDuration(t *testing.T) {
	h := newHarness(t)
	h.want(h.start("t").add(apples), nil)
	h.pass(time.Second)
	for millis, want := range map[int64]int{999: 1, 1000: 0} {
		list := h.ask(&kmsg.ListTransactionsRequest{Version: 1, DurationFilterMillis: millis})
		equal(t, len(list.(*kmsg.ListTransactionsResponse).TransactionStates), want)
	}
}

func TestLoadingOddLogs(t *testing.T) {
	h := newHarness(t)
	h.want(newClient(strings.Repeat("x", math.MaxInt16+1)).init(), kerr.InvalidRequest)
	c := h.start("t")
	good := h.log[0]
	value := func(v kmsg.TxnMetadataValue) machine.Record {
		return machine.Record{Key: good.Key, Value: v.AppendTo(nil)}
	}
	for _, bad := range []machine.Record{
		{},
		{Key: []byte{0, 1, 0, 0}},
		{Key: good.Key, Value: good.Value[:20]},
		{Key: good.Key, Value: []byte{}},
		value(kmsg.TxnMetadataValue{Version: 2}), value(kmsg.TxnMetadataValue{State: kmsg.TransactionStateDead}),
	} {
		equal(t, h.load(0, nil).Apply(bad) != nil, true)
	}
	h.log = append(h.log, value(kmsg.TxnMetadataValue{State: prepareCommit})) // version 0, and no partitions
	h.failover()
	equal(t, h.stateOf(c), "CompleteCommit")
	h.want(c.end(3, true), nil)
}

func TestSplitAndMerge(t *testing.T) {
	const partitions = 3
	shards := []*harness{newHarness(t), newHarness(t), nil}
	route := func(request kmsg.Request, otherwise *kerr.Error) kmsg.Response {
		var responses []kmsg.Response
		for _, part := range Split(request, partitions) {
			if h := shards[part.Partition]; h != nil {
				responses = append(responses, h.ask(part.Request))
			} else {
				responses = append(responses, Refuse(part.Request, shards[0].view, otherwise.Code))
			}
		}
		merged := Merge(request, responses)
		equal(t, merged.GetVersion(), request.GetVersion())
		return merged
	}
	ids, elsewhere := []string{"d", "b", "c", "a"}, kerr.NotCoordinator.Code // by Java's hash: 1, 2, 0, 1
	batched := &kmsg.AddPartitionsToTxnRequest{Version: 4}
	for _, id := range ids {
		c := newClient(id).after(route(newClient(id).init(), kerr.NotCoordinator))
		batched.Transactions = append(batched.Transactions, c.check(12, apples).(*kmsg.AddPartitionsToTxnRequest).Transactions...)
	}
	added := route(batched, kerr.NotCoordinator).(*kmsg.AddPartitionsToTxnResponse).Transactions
	states := route(&kmsg.DescribeTransactionsRequest{TransactionalIDs: ids},
		kerr.NotCoordinator).(*kmsg.DescribeTransactionsResponse).TransactionStates
	for i, code := range []int16{0, elsewhere, 0, 0} {
		equal(t, []any{
			added[i].TransactionalID, added[i].Topics[0].Partitions[0].ErrorCode, states[i].TransactionalID,
			states[i].ErrorCode,
		}, []any{ids[i], code, ids[i], code})
	}
	b := client{"b", 0, 0}
	for _, request := range []kmsg.Request{
		b.init(), b.add(apples), b.end(5, true),
		&kmsg.AddOffsetsToTxnRequest{TransactionalID: "b"}, &kmsg.ListTransactionsRequest{},
	} {
		equal(t, firstCode(route(request, kerr.CoordinatorLoadInProgress)), kerr.CoordinatorLoadInProgress.Code)
	}
	list := route(&kmsg.ListTransactionsRequest{StateFilters: []string{"Ongoing", "x"}}, kerr.NotCoordinator).(*kmsg.ListTransactionsResponse)
	equal(t, []int{
		len(list.UnknownStateFilters), len(list.TransactionStates),
		slices.IndexFunc(list.TransactionStates, func(l listed) bool { return l.TransactionalID == "c" }),
	}, []int{1, 3, 1})
}

func TestCheckCodes(t *testing.T) {
	for _, c := range []struct {
		write     kmsg.Key
		version   int16
		got, want *kerr.Error
	}{
		{kmsg.Produce, 12, kerr.ConcurrentTransactions, kerr.ConcurrentTransactions},
		{kmsg.Produce, 11, kerr.ConcurrentTransactions, kerr.NotEnoughReplicas},
		{kmsg.Produce, 12, kerr.NotCoordinator, kerr.NotEnoughReplicas},
		{kmsg.Produce, 10, kerr.TransactionAbortable, kerr.InvalidTxnState},
		{kmsg.TxnOffsetCommit, 3, kerr.TransactionAbortable, kerr.InvalidTxnState},
		{kmsg.TxnOffsetCommit, 4, kerr.TransactionAbortable, kerr.TransactionAbortable},
		{kmsg.TxnOffsetCommit, 5, kerr.NotCoordinator, kerr.CoordinatorNotAvailable},
		{kmsg.TxnOffsetCommit, 5, kerr.UnknownTopicOrPartition, kerr.CoordinatorNotAvailable},
	} {
		response := Refuse(Check(c.write, c.version, "t", 0, 0, FirstWrite{Partition: apples}), topicList{"apples": 1}, c.got.Code)
		equal(t, CheckCode(c.write, c.version, response.(*kmsg.AddPartitionsToTxnResponse), apples), c.want.Code)
	}
	equal(t, CheckCode(kmsg.Produce, 12, nil, apples), kerr.NotEnoughReplicas.Code)
}
