package group

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/offsets"
	"millrace/broker/group/record"
)

var newApples = machine.Topic{Name: apples.Name, ID: [16]byte{7}, Partitions: 4}

// failOver loads the log on a node that sees these topics.
func (h *harness) failOver(topics ...machine.Topic) {
	h.known = topics
	h.reload()
}

func (h *harness) confirm() {
	h.Helper()
	equal(h, h.AwaitsConfirmation(), true)
	for _, result := range h.ConfirmTopics() {
		h.take(result, offsets.NoProducer)
	}
}

func (h *harness) fetchAllCode() int16 {
	return ask[*kmsg.OffsetFetchResponse](h, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).ErrorCode
}

func TestOffsetsOfATopicThatWasDeletedUnseenAreDropped(t *testing.T) {
	expiring := commitOf(apples, 1)
	expiring.Version, expiring.RetentionTimeMillis = 2, time.Hour.Milliseconds()
	for name, commit := range map[string]func(*harness){
		"plain":               func(h *harness) { h.send(commitOf(apples, 1)) },
		"with an expiry time": func(h *harness) { h.send(expiring) },
		"in a transaction":    func(h *harness) { h.commitIn(5, 1); h.marker(5, true) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t)
			commit(h)
			h.send(commitOf(pears, 2))
			h.failOver(newApples, pears)
			expect(t, h.fetchAllCode(), kerr.CoordinatorLoadInProgress)
			equal(t, h.fetched(pears, false).Offset, 2)
			h.confirm()
			equal(t, h.offsets(), []int64{-1, 2})
			for seed := range uint64(8) {
				h.log = compacted(rand.New(rand.NewPCG(seed, 0)), h.log)
				h.reload()
				equal(t, h.AwaitsConfirmation(), false)
				equal(t, h.offsets(), []int64{-1, 2})
			}
		})
	}
}

func TestViewThatLagsDropsNoOffsets(t *testing.T) {
	h := newHarness(t)
	h.failOver(newApples, pears)
	h.send(commitOf(newApples, 1))
	h.send(commitOf(pears, 2))
	h.failOver(apples)
	expect(t, h.fetchAllCode(), kerr.CoordinatorLoadInProgress)
	h.setTopics(topicList{newApples, pears}, apples)
	h.confirm()
	equal(t, h.offsets(), []int64{1, 2})
}

func TestPendingOffsetOfADeletedTopicNeverCounts(t *testing.T) {
	for _, markerFirst := range []bool{false, true} {
		h := newHarness(t)
		h.commitIn(5, 1)
		h.failOver(newApples)
		if markerFirst {
			h.marker(5, true)
			expect(t, h.fetchAllCode(), kerr.CoordinatorLoadInProgress)
		}
		h.confirm()
		h.marker(5, true)
		equal(t, h.fetched(apples, true), kmsg.OffsetFetchResponseTopicPartition{Offset: -1, LeaderEpoch: -1, Metadata: new("")})
		h.reload()
		equal(t, h.fetched(apples, true).Offset, -1)
	}
}

func TestDroppingOldOffsetsSparesATransactionInTheRecreatedTopic(t *testing.T) {
	for commit, want := range map[bool]int64{true: 9, false: -1} {
		h := newHarness(t)
		h.send(commitOf(apples, 1))
		h.failOver(newApples)
		h.commitIn(5, 9)
		h.confirm()
		equal(t, h.fetched(apples, false).Offset, -1)
		h.marker(5, commit)
		equal(t, h.fetched(apples, true).Offset, want)
		h.reload()
		if !commit {
			h.confirm()
		}
		equal(t, h.fetched(apples, true).Offset, want)
	}
}

func TestOffsetsThatNameNoTopicIDAreGivenOne(t *testing.T) {
	now := newHarness(t).clock.UnixMilli()
	for _, stored := range []kmsg.OffsetCommitValue{
		{Version: 1, Offset: 7, Metadata: "note", CommitTimestamp: now - 5, ExpireTimestamp: now + 99},
		{Version: 3, Offset: 7, Metadata: "note", CommitTimestamp: now - 5, LeaderEpoch: 4},
	} {
		h := newHarness(t)
		for _, topic := range []string{apples.Name, "deleted"} {
			key := record.Key{Kind: record.KindOffset, Group: "g", Name: topic}
			h.log = append(h.log, entry{Record: machine.Record{Key: key.Encode(), Value: stored.AppendTo(nil)}, ProducerID: offsets.NoProducer})
		}
		h.reload()
		equal(t, h.fetched(apples, false).Offset, 7)
		h.confirm()
		equal(t, len(lastValues(t, h.log)), 1)

		var again kmsg.OffsetCommitValue // as a reader that knows only Kafka's formats sees it
		equal(t, again.ReadFrom(h.log[len(h.log)-1].Value), nil)
		again.Version, again.TopicID = stored.Version, [16]byte{}
		equal(t, again.AppendTo(nil), stored.AppendTo(nil))

		h.failOver(newApples)
		h.confirm()
		equal(t, h.fetched(apples, false).Offset, -1)
	}
}

func TestGivingAnOffsetItsTopicIDOvertakesNoTransaction(t *testing.T) {
	h := newHarness(t)
	key := record.Key{Kind: record.KindOffset, Group: "g", Name: apples.Name}
	h.log = []entry{{Record: machine.Record{
		Key:   key.Encode(),
		Value: (&kmsg.OffsetCommitValue{Version: 3, Offset: 7}).AppendTo(nil),
	}, ProducerID: offsets.NoProducer}}
	h.reload()
	h.commitIn(5, 9)
	h.confirm()
	h.marker(5, true)
	h.reload()
	equal(t, h.fetched(apples, true).Offset, 9)
}

func TestDeletedOffsetsNeedNotShareABatch(t *testing.T) {
	h := newHarness(t)
	h.send(commitOf(apples, 1))
	h.send(commitOf(pears, 2))
	result := h.Handle(machine.Call{Now: h.clock}, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}})
	equal(t, slices.Collect(Units(result.Records)), [][]machine.Record{result.Records[:1], result.Records[1:]})
}
