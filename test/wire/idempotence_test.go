package wire

import (
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// step is one batch from an idempotent producer, and its outcome.
type step struct {
	epoch    int16
	sequence int32
	count    int
	want     produced
}

// repeated acknowledges a batch that was already stored. Its append time is the largest timestamp
// of the original, even under CreateTime.
func repeated(offset int64) produced { return produced{none, offset, t0, 0} }

var (
	outOfOrder = refusedByLog(outOfOrderSequenceNumber)
	staleEpoch = refusedByLog(invalidProducerEpoch)
)

func (c *conn) play(p partition, producerID int64, steps ...step) {
	c.t.Helper()
	for i, s := range steps {
		got := c.produce(p, batchOf(s.count).from(producerID, s.epoch, s.sequence).bytes())
		equal(c.t, fmt.Sprintf("step %d (epoch %d, sequence %d)", i, s.epoch, s.sequence), got, s.want)
	}
}

func TestIdempotence(t *testing.T) {
	c := begin(t)
	const top = math.MaxInt32
	for name, tc := range map[string]struct {
		steps []step
		end   int64
	}{
		"the last five repeat, an older one does not": {[]step{
			{0, 0, 2, accepted(0)},
			{0, 2, 2, accepted(2)},
			{0, 4, 2, accepted(4)},
			{0, 6, 2, accepted(6)},
			{0, 8, 2, accepted(8)},
			{0, 10, 2, accepted(10)},
			{0, 10, 2, repeated(10)},
			{0, 2, 2, repeated(2)},
			{0, 6, 2, repeated(6)},
			{0, 4, 2, repeated(4)},
			{0, 8, 2, repeated(8)},
			{0, 0, 2, outOfOrder},
			{0, 12, 1, accepted(12)},
			{0, 2, 2, outOfOrder},
		}, 13},
		"a gap": {[]step{
			{0, 0, 2, accepted(0)}, {0, 3, 1, outOfOrder}, {0, 2, 1, accepted(2)}, {0, 3, 1, accepted(3)},
		}, 4},
		"an overlap is no repeat": {[]step{
			{0, 0, 3, accepted(0)}, {0, 0, 2, outOfOrder}, {0, 0, 4, outOfOrder}, {0, 1, 2, outOfOrder},
		}, 3},
		"a new epoch starts at zero": {[]step{
			{0, 0, 2, accepted(0)},
			{1, 2, 1, outOfOrder},
			{0, 2, 1, accepted(2)},
			{1, 0, 2, accepted(3)},
			{1, 0, 2, repeated(3)},
			{1, 2, 1, accepted(5)},
			{7, 0, 1, accepted(6)},
		}, 7},
		"a stale epoch": {[]step{
			{0, 0, 1, accepted(0)}, {1, 0, 2, accepted(1)}, {0, 1, 1, staleEpoch}, {0, 0, 1, staleEpoch}, {0, 2, 1, staleEpoch},
		}, 3},
		"any first sequence": {[]step{
			{3, 1000, 2, accepted(0)}, {3, 1000, 2, repeated(0)}, {3, 0, 1, outOfOrder}, {3, 1002, 1, accepted(2)},
		}, 3},
		"wrap between batches": {[]step{
			{0, top - 1, 2, accepted(0)}, {0, 1, 1, outOfOrder}, {0, 0, 1, accepted(2)}, {0, top - 1, 2, repeated(0)},
		}, 3},
		"wrap inside a batch": {[]step{
			{0, top - 1, 4, accepted(0)}, {0, top - 1, 4, repeated(0)}, {0, 0, 1, outOfOrder}, {0, 2, 1, accepted(4)},
		}, 5},
	} {
		c.run(name, func(_ *testing.T, c *conn) {
			p := c.newPartition()
			c.play(p, c.newProducerID(), tc.steps...)
			c.expectBounds(p, 0, tc.end)
		})
	}
}

func TestIdempotenceIsPerProducerAndPartition(t *testing.T) {
	c := begin(t)
	tp, first, second := c.newTopic(2), c.newProducerID(), c.newProducerID()
	c.play(tp.partition(0), first, step{4, 0, 2, accepted(0)})
	c.play(tp.partition(0), second, step{0, 0, 2, accepted(2)})
	c.play(tp.partition(1), first, step{0, 0, 2, accepted(0)})
	c.fill(tp.partition(0), batchOf(1), batchOf(1), batchOf(1), batchOf(1), batchOf(1), batchOf(1))
	c.another().play(tp.partition(0), first, step{4, 0, 2, repeated(0)}, step{4, 2, 1, accepted(10)})
}

func TestIdempotenceIgnoresRefusedBatches(t *testing.T) {
	c := begin(t)
	p, id := c.newPartition("max.message.bytes=1000"), c.newProducerID()
	c.play(p, id, step{0, 0, 1, accepted(0)})
	equal(t, "oversized", c.produce(p, batchOf(1).from(id, 0, 1).sized(1001).bytes()).Code, messageTooLarge)
	equal(t, "misdated", c.produce(p, batchAt(t0+year).from(id, 1, 0).bytes()).Code, invalidTimestamp)
	c.play(p, id, step{0, 2, 1, outOfOrder}, step{0, 1, 1, accepted(1)})
}

// Each repeat arrives while its original may still be in flight.
func TestIdempotencePipelined(t *testing.T) {
	c := begin(t)
	p, id := c.newPartition(), c.newProducerID()
	const count = 30
	var requests []kmsg.Request
	for i := range int32(count) {
		for _, sequence := range []int32{i, i, i + 2} {
			requests = append(requests, produceRequest(-1, p, batchOf(1).from(id, 0, sequence).bytes()))
		}
	}
	c.send(requests...)
	for i := range int64(count) {
		equal(t, "original", c.receiveProduced(), accepted(i))
		equal(t, "repeat", c.receiveProduced(), repeated(i))
		equal(t, "gap", c.receiveProduced(), outOfOrder)
	}
	c.expectBounds(p, 0, count)
}

func TestIdempotenceAcrossRacingConnections(t *testing.T) {
	c := begin(t)
	p, id := c.newPartition(), c.newProducerID()
	racers := []*conn{c.another(), c.another(), c.another()}
	const count = 20
	for i := range int32(count) {
		for _, r := range racers {
			r.send(produceRequest(-1, p, batchOf(1).from(id, 0, i).bytes()))
		}
		for _, r := range racers {
			equal(t, "offset", r.receiveProduced().Offset, int64(i))
		}
	}
	c.expectBounds(p, 0, count)
}

func TestIdempotenceRepeatsTheAppendTime(t *testing.T) {
	c := begin(t)
	p := c.newPartition("message.timestamp.type=LogAppendTime")
	data := batchOf(1).from(c.newProducerID(), 0, 0).bytes()
	original := c.produce(p, data)
	eventually(t, "the broker's clock moves", func() bool { return c.produce(p, batchOf(1).bytes()).AppendTime > original.AppendTime })
	equal(t, "repeat", c.produce(p, data), original)
}
