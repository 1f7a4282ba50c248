package wire

import (
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Timestamps with a special meaning.
const (
	latest                int64 = -1
	earliest              int64 = -2
	maxTimestamp          int64 = -3
	earliestLocal         int64 = -4
	latestTiered          int64 = -5
	earliestPendingUpload int64 = -6
)

// listed is the outcome of a lookup in one partition.
type listed struct {
	Code              code
	Offset, Timestamp int64
	LeaderEpoch       int32
}

func unlisted(why code) listed { return listed{why, -1, -1, -1} }

func listOffsetsRequest(p partition, timestamp int64) *kmsg.ListOffsetsRequest {
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
		{Partition: p.index, CurrentLeaderEpoch: -1, Timestamp: timestamp},
	}}}
	return request
}

func (c *conn) listOffset(p partition, timestamp int64) listed {
	c.t.Helper()
	c.send(listOffsetsRequest(p, timestamp))
	return c.receiveListed()
}

func (c *conn) receiveListed() listed {
	c.t.Helper()
	return listedOf(only(c.t, only(c.t, receive[*kmsg.ListOffsetsResponse](c).Topics).Partitions))
}

func listedOf(p kmsg.ListOffsetsResponseTopicPartition) listed {
	return listed{code(p.ErrorCode), p.Offset, p.Timestamp, p.LeaderEpoch}
}

func TestListOffsetsSentinels(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	p, empty := tp.partition(0), tp.partition(1)
	c.fill(p, batchAt(t0, t0+9, t0+1), batchAt(t0+2))
	leaderEpoch := c.leaderEpoch(p)
	c.eachVersion(kmsg.ListOffsets, func(t *testing.T, c *conn, version int16) {
		epoch, nothing := since(version, 4, leaderEpoch, -1), unlisted(none)
		for _, tc := range []struct {
			timestamp    int64
			firstVersion int16
			full, empty  listed
		}{
			{latest, 1, listed{none, 4, -1, epoch}, listed{none, 0, -1, epoch}},
			{earliest, 1, listed{none, 0, -1, epoch}, listed{none, 0, -1, epoch}},
			{0, 1, listed{none, 0, t0, epoch}, nothing},
			{t0 + 10, 1, nothing, nothing},
			{maxTimestamp, 7, listed{none, 1, t0 + 9, epoch}, nothing},
			{earliestLocal, 8, listed{none, 0, -1, epoch}, listed{none, 0, -1, epoch}},
			{latestTiered, 9, nothing, nothing},
			{earliestPendingUpload, 11, nothing, nothing},
			{-7, math.MaxInt16, nothing, nothing},
		} {
			for p, want := range map[partition]listed{p: tc.full, empty: tc.empty} {
				want = since(version, tc.firstVersion, want, unlisted(unsupportedVersion))
				equal(t, fmt.Sprintf("timestamp %d in partition %d", tc.timestamp, p.index), c.listOffset(p, tc.timestamp), want)
			}
		}
		committed := listOffsetsRequest(p, latest)
		committed.IsolationLevel = 1
		c.send(committed)
		equal(t, "latest committed", c.receiveListed(), listed{none, 4, -1, epoch})
	})
}

// expectTimeLookups compares lookups around every timestamp with a scan of the records from start.
func (c *conn) expectTimeLookups(p partition, timestamps []int64, start int, epoch int32) {
	c.t.Helper()
	for _, timestamp := range timestamps {
		for _, query := range []int64{timestamp, timestamp + 1} {
			want := unlisted(none)
			for offset := len(timestamps) - 1; offset >= start; offset-- {
				if timestamps[offset] >= query {
					want = listed{none, int64(offset), timestamps[offset], epoch}
				}
			}
			equal(c.t, fmt.Sprint("lookup of t0+", query-t0), c.listOffset(p, query), want)
		}
	}
}

func TestListOffsetsByTime(t *testing.T) {
	c := begin(t)
	var timestamps []int64
	for _, delta := range []int64{10, 30, 20, 5, 15, 25, 40, 40, 35, 50, 70, 70, 70, 60, 0} {
		timestamps = append(timestamps, t0+delta)
	}
	for _, with := range codecs {
		c.run(with.name, func(t *testing.T, c *conn) {
			p := c.newPartition("index.interval.bytes=100")
			for i := 0; i < len(timestamps); i += 3 {
				c.fill(p, batchAt(timestamps[i:i+3]...).compressed(with))
			}
			epoch := c.leaderEpoch(p)
			for _, start := range []int{0, 2, 7} {
				c.deleteRecords(p, int64(start))
				c.expectTimeLookups(p, timestamps, start, epoch)
				equal(t, "first of the largest timestamps", c.listOffset(p, maxTimestamp), listed{none, 10, t0 + 70, epoch})
			}
		})
	}
}

func TestListOffsetsByTimeAcrossSegments(t *testing.T) {
	c := begin(t)
	p := c.newPartition(smallSegments)
	var timestamps []int64
	for _, delta := range []int64{10, 20, 30, 25, 15, 5, 40, 90, 50, 60, 70, 80, 85} { // three to a segment
		timestamps = append(timestamps, t0+delta)
		c.fill(p, batchAt(t0+delta).sized(300_000))
	}
	epoch := c.leaderEpoch(p)
	c.expectTimeLookups(p, timestamps, 0, epoch)
	equal(t, "largest timestamp", c.listOffset(p, maxTimestamp), listed{none, 7, t0 + 90, epoch})
}

func TestListOffsetsErrors(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	p := tp.partition(0)
	epoch := c.leaderEpoch(p)
	c.eachVersion(kmsg.ListOffsets, func(t *testing.T, c *conn, version int16) {
		for _, unknown := range []partition{missingTopic.partition(0), tp.partition(2), tp.partition(-1)} {
			equal(t, "unknown partition", c.listOffset(unknown, latest), unlisted(unknownTopicOrPartition))
		}
		for current, want := range map[int32]code{epoch: none, epoch + 1: since(version, 4, unknownLeaderEpoch, none)} {
			request := listOffsetsRequest(p, latest)
			request.Topics[0].Partitions[0].CurrentLeaderEpoch = current
			c.send(request)
			equal(t, fmt.Sprint("epoch ", current), c.receiveListed().Code, want)
		}
	})
}

func TestListOffsetsDuplicates(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	request := listOffsetsRequest(tp.partition(0), latest)
	for _, index := range []int32{1, 0} {
		more := listOffsetsRequest(tp.partition(index), earliest).Topics[0].Partitions
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, more...)
	}
	got := map[int32][]code{}
	for _, p := range only(t, call[*kmsg.ListOffsetsResponse](c, request).Topics).Partitions {
		got[p.Partition] = append(got[p.Partition], code(p.ErrorCode))
	}
	equal(t, "codes", got, map[int32][]code{0: {invalidRequest}, 1: {none}})
}
