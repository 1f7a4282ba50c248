package wire

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestFetchSendsWhatThereIsAtMaxWait(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	c.fill(p, batchOf(1).sized(1000))
	for offset, want := range []fetched{read(0, 1, 0), read(0, 1)} {
		request := longPoll(1001, position{p, int64(offset)})
		request.MaxWaitMillis = 50
		equal(t, "outcome", only(t, c.fetch(request)), want)
	}
}

func TestFetchWokenByProduce(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	waiters := []*conn{c.another(), c.speaking(kmsg.Fetch, 11)}
	for _, w := range waiters {
		w.send(longPoll(1, position{tp.partition(0), 0}, position{tp.partition(1), 0}))
		w.expectSilence()
	}
	c.fill(tp.partition(1), batchOf(2))
	for _, w := range waiters {
		equal(t, "outcomes", w.receiveFetched(), []fetched{read(0, 0), read(0, 2, 0).in(1)})
	}
}

func TestFetchMinBytesAddsUpOverPartitions(t *testing.T) {
	c := begin(t)
	tp, b, waiter := c.newTopic(2), batchOf(1).sized(1000), c.another()
	c.fill(tp.partition(0), b)
	waiter.send(longPoll(3000, position{tp.partition(0), 0}, position{tp.partition(1), 0}))
	for range 2 {
		waiter.expectSilence()
		c.fill(tp.partition(1), b)
	}
	equal(t, "outcomes", waiter.receiveFetched(), []fetched{read(0, 1, 0), read(0, 2, 0, 1).in(1)})
}

func TestFetchLongPollReturnsAtOnce(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	idle, full := position{tp.partition(0), 0}, tp.partition(1)
	c.fill(full, batchOf(1).sized(1000))
	unknown := longPoll(1, idle, position{tp.partition(2), 0})
	if waitsDespiteUnknownPartition {
		unknown.MaxWaitMillis = 50
	}
	for name, tc := range map[string]struct {
		request *kmsg.FetchRequest
		want    []fetched
	}{
		"enough data":       {longPoll(1000, idle, position{full, 0}), []fetched{read(0, 0), read(0, 1, 0).in(1)}},
		"no min bytes":      {longPoll(0, idle), []fetched{read(0, 0)}},
		"no partitions":     {longPoll(1), nil},
		"out of range":      {longPoll(1, idle, position{full, 2}), []fetched{read(0, 0), unread(offsetOutOfRange).in(1)}},
		"unknown partition": {unknown, []fetched{read(0, 0), unread(unknownTopicOrPartition).in(2)}},
		"unknown topic":     {longPoll(1, position{missingTopic.partition(0), 0}), []fetched{unread(unknownTopicID)}},
	} {
		c.run(name, func(t *testing.T, c *conn) { equal(t, "outcomes", c.fetch(tc.request), tc.want) })
	}
}

func TestFetchWokenByTopicDeletion(t *testing.T) {
	c := begin(t)
	p, waiter := c.newPartition(), c.another()
	waiter.send(longPoll(1, position{p, 0}))
	waiter.expectSilence()
	equal(t, "deletion", c.deleteTopic(p.name), none)
	// Which code it is depends on how far the deletion has got. Each makes a client refresh its metadata.
	got := only(t, waiter.receiveFetched())
	if !slices.Contains([]code{unknownTopicOrPartition, unknownTopicID, notLeaderOrFollower}, got.Code) {
		t.Errorf("got %v", got.Code)
	}
	equal(t, "outcome", got, unread(got.Code))
}

func TestFetchHoldsBackLaterReplies(t *testing.T) {
	c := begin(t)
	p, waiter := c.newPartition(), c.another()
	waiter.send(longPoll(1, position{p, 0}), listOffsetsRequest(p, latest))
	waiter.expectSilence()
	c.fill(p, batchOf(1))
	equal(t, "fetch", only(t, waiter.receiveFetched()), read(0, 1, 0))
	equal(t, "latest offset", waiter.receiveListed().Offset, 1)
}

// A reply far larger than the socket's buffers is still being sent when its reader stalls or leaves.
func TestFetchToAStalledReader(t *testing.T) {
	c := begin(t)
	p, b := c.newPartition(), batchOf(1).sized(mebibyte)
	var offsets []int64
	for i := range int64(16) {
		c.fill(p, b)
		offsets = append(offsets, i)
	}
	stalled, leaving := c.another(), c.another()
	stalled.send(fetchRequest(position{p, 0}))
	leaving.send(fetchRequest(position{p, 0}))
	must(t, leaving.readByte(waitTimeout))
	must(t, leaving.socket.Close())

	equal(t, "another reader", c.fetchAt(p, 15), read(0, 16, 15))
	equal(t, "the stalled reader", only(t, stalled.receiveFetched()), read(0, 16, offsets...))
}
