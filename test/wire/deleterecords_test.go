package wire

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// trimmed is the outcome of DeleteRecords in one partition.
type trimmed struct {
	Code         code
	LowWatermark int64
}

func (c *conn) tryDeleteRecords(p partition, before int64) trimmed {
	c.t.Helper()
	request := &kmsg.DeleteRecordsRequest{TimeoutMillis: int32(waitTimeout.Milliseconds()), Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: p.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.index, Offset: before}}},
	}}
	reply := only(c.t, only(c.t, call[*kmsg.DeleteRecordsResponse](c, request).Topics).Partitions)
	return trimmed{code(reply.ErrorCode), reply.LowWatermark}
}

func (c *conn) deleteRecords(p partition, before int64) {
	c.t.Helper()
	equal(c.t, "DeleteRecords", c.tryDeleteRecords(p, before), trimmed{none, before})
}

func TestDeleteRecordsMovesTheStart(t *testing.T) {
	begin(t).eachVersion(kmsg.DeleteRecords, func(t *testing.T, c *conn, _ int16) {
		p := c.newPartition()
		equal(t, "empty log", c.tryDeleteRecords(p, -1), trimmed{none, 0})
		c.fill(p, batchOf(3), batchOf(3), batchOf(3))
		for _, tc := range []struct {
			before int64
			want   trimmed
			start  int64
			left   []int64
		}{
			{0, trimmed{none, 0}, 0, []int64{0, 3, 6}},
			{3, trimmed{none, 3}, 3, []int64{3, 6}},
			{4, trimmed{none, 4}, 4, []int64{3, 6}}, // a batch is served whole
			{2, trimmed{none, 4}, 4, []int64{3, 6}},
			{10, trimmed{offsetOutOfRange, -1}, 4, []int64{3, 6}},
			{-2, trimmed{offsetOutOfRange, -1}, 4, []int64{3, 6}},
			{-1, trimmed{none, 9}, 9, nil},
			{9, trimmed{none, 9}, 9, nil},
		} {
			equal(t, fmt.Sprint("delete before ", tc.before), c.tryDeleteRecords(p, tc.before), tc.want)
			c.expectBounds(p, tc.start, 9)
			equal(t, "fetch at the start", c.fetchAt(p, tc.start), read(tc.start, 9, tc.left...))
			equal(t, "fetch below the start", c.fetchAt(p, tc.start-1), unread(offsetOutOfRange))
		}
		equal(t, "time lookup with nothing left", c.listOffset(p, 0), unlisted(none))
		equal(t, "next produce", c.produce(p, batchOf(1).bytes()), produced{none, 9, -1, 9})
		equal(t, "next fetch", c.fetchAt(p, 9), read(9, 10, 9))
	})
}

func TestDeleteRecordsAcrossSegments(t *testing.T) {
	c := begin(t)
	p, b := c.newPartition(smallSegments), batchOf(2).sized(400_000)
	c.fill(p, b, b, b, b, b, b)
	c.deleteRecords(p, 11)
	equal(t, "fetch at the start", c.fetchAt(p, 11), read(11, 12, 10))
	equal(t, "fetch in a deleted segment", c.fetchAt(p, 0), unread(offsetOutOfRange))
}

func TestDeleteRecordsUnknownPartition(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(1)
	for _, p := range []partition{missingTopic.partition(0), tp.partition(1), tp.partition(-1)} {
		equal(t, "outcome", c.tryDeleteRecords(p, 0), trimmed{unknownTopicOrPartition, -1})
	}
}

func TestDeleteRecordsKeepsProducerState(t *testing.T) {
	c := begin(t)
	p, id := c.newPartition(), c.newProducerID()
	c.play(p, id, step{0, 0, 2, accepted(0)})
	c.deleteRecords(p, 2)
	c.play(p, id,
		step{0, 0, 2, produced{none, 0, t0, 2}},
		step{0, 5, 1, produced{outOfOrderSequenceNumber, -1, -1, 2}},
		step{0, 2, 1, produced{none, 2, -1, 2}})
}
