package wire

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// position is where a fetch reads from.
type position struct {
	partition
	offset int64
}

// fetched is the outcome of a fetch from one partition.
type fetched struct {
	Partition               int32
	Code                    code
	LogStart, HighWatermark int64
	Batches                 []int64 // base offsets
}

func read(start, end int64, batches ...int64) fetched { return fetched{0, none, start, end, batches} }

func unread(why code) fetched { return fetched{0, why, -1, -1, nil} }

func (f fetched) in(index int32) fetched {
	f.Partition = index
	return f
}

// fetchRequest returns at once, with no session and limits that no test reaches.
func fetchRequest(positions ...position) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.SessionEpoch, request.MaxBytes = -1, -1, math.MaxInt32
	for _, at := range positions {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != at.name {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: at.name, TopicID: at.id})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = at.index, at.offset, math.MaxInt32
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, p)
	}
	return request
}

// longPoll waits far beyond the suite's waitTimeout, so only an early return passes.
func longPoll(minBytes int, positions ...position) *kmsg.FetchRequest {
	request := fetchRequest(positions...)
	request.MinBytes, request.MaxWaitMillis = int32(minBytes), int32(10*waitTimeout.Milliseconds())
	return request
}

func (c *conn) fetch(request *kmsg.FetchRequest) []fetched {
	c.t.Helper()
	c.send(request)
	return c.receiveFetched()
}

func (c *conn) fetchAt(p partition, offset int64) fetched {
	c.t.Helper()
	return only(c.t, c.fetch(fetchRequest(position{p, offset})))
}

func (c *conn) fetchBytes(p partition, offset int64) []byte {
	c.t.Helper()
	reply := call[*kmsg.FetchResponse](c, fetchRequest(position{p, offset}))
	return only(c.t, only(c.t, reply.Topics).Partitions).RecordBatches
}

func (c *conn) receiveFetched() []fetched {
	c.t.Helper()
	reply := receive[*kmsg.FetchResponse](c)
	equal(c.t, "error of the whole fetch", code(reply.ErrorCode), none)
	return c.fetchedOf(reply)
}

// fetchedOf also checks what holds for every partition of every reply.
func (c *conn) fetchedOf(reply *kmsg.FetchResponse) []fetched {
	c.t.Helper()
	var all []fetched
	for _, tp := range reply.Topics {
		for _, p := range tp.Partitions {
			if p.RecordBatches == nil {
				c.t.Errorf("partition %d has a null record set, which librdkafka cannot parse", p.Partition)
			}
			equal(c.t, "last stable offset", p.LastStableOffset, p.HighWatermark)
			equal(c.t, "preferred read replica", p.PreferredReadReplica, -1)
			f := fetched{p.Partition, code(p.ErrorCode), p.LogStartOffset, p.HighWatermark, nil}
			for _, b := range c.splitBatches(p.RecordBatches) {
				f.Batches = append(f.Batches, b.FirstOffset)
			}
			all = append(all, f)
		}
	}
	return all
}

func TestFetchOffsets(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	p := tp.partition(0)
	c.fill(p, batchOf(3), batchOf(3).compressed(gzipCodec), batchOf(1))
	c.eachVersion(kmsg.Fetch, func(t *testing.T, c *conn, version int16) {
		start := since[int64](version, 5, 0, -1)
		for offset, want := range map[int64]fetched{
			0: read(start, 7, 0, 3, 6), 2: read(start, 7, 0, 3, 6), 3: read(start, 7, 3, 6), 4: read(start, 7, 3, 6),
			6: read(start, 7, 6), 7: read(start, 7),
			8: unread(offsetOutOfRange), math.MaxInt64: unread(offsetOutOfRange), -1: unread(offsetOutOfRange),
		} {
			equal(t, fmt.Sprint("offset ", offset), c.fetchAt(p, offset), want)
		}
		equal(t, "empty partition", c.fetchAt(tp.partition(1), 0), read(start, 0).in(1))

		reply := only(t, call[*kmsg.FetchResponse](c, fetchRequest(position{p, 0})).Topics)
		equal(t, "topic name", reply.Topic, since(version, 13, "", p.name))
		equal(t, "topic id", reply.TopicID, since(version, 13, p.id, [16]byte{}))
	})
}

func TestFetchUnknownPartitions(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(1)
	c.fill(tp.partition(0), batchOf(1))
	c.eachVersion(kmsg.Fetch, func(t *testing.T, c *conn, version int16) {
		got := c.fetch(fetchRequest(position{missingTopic.partition(2), 0}, position{tp.partition(1), 0},
			position{tp.partition(0), 0}, position{tp.partition(-1), 0}))
		slices.SortFunc(got, func(a, b fetched) int { return int(a.Partition - b.Partition) })
		equal(t, "outcomes", got, []fetched{
			unread(unknownTopicOrPartition).in(-1),
			read(since[int64](version, 5, 0, -1), 1, 0),
			unread(unknownTopicOrPartition).in(1),
			unread(since(version, 13, unknownTopicID, unknownTopicOrPartition)).in(2),
		})
	})
}

func TestFetchByteLimits(t *testing.T) {
	c := begin(t)
	tp, b := c.newTopic(3), batchOf(1).sized(1000)
	c.fill(tp.partition(1), b, b, b)
	c.fill(tp.partition(2), b, b, b)
	const plenty = mebibyte
	for name, tc := range map[string]struct {
		total, each   int32
		first, second []int64
	}{
		"neither reached":                   {plenty, plenty, []int64{0, 1, 2}, []int64{0, 1, 2}},
		"partition limit met exactly":       {plenty, 2000, []int64{0, 1}, []int64{0, 1}},
		"partition limit inside a batch":    {plenty, 1999, []int64{0}, []int64{0}},
		"partition limit below one batch":   {plenty, 999, []int64{0}, nil},
		"partition limit zero":              {plenty, 0, []int64{0}, nil},
		"total met exactly":                 {4000, plenty, []int64{0, 1, 2}, []int64{0}},
		"total leaves less than one batch":  {3999, plenty, []int64{0, 1, 2}, nil},
		"total below one batch":             {1, plenty, []int64{0}, nil},
		"total zero":                        {0, plenty, []int64{0}, nil},
		"total shared by capped partitions": {3000, 2000, []int64{0, 1}, []int64{0}},
	} {
		c.run(name, func(t *testing.T, c *conn) {
			// The right to one oversized batch goes to the first partition with data, in request order.
			request := fetchRequest(position{tp.partition(0), 0}, position{tp.partition(2), 0}, position{tp.partition(1), 0})
			request.MaxBytes = tc.total
			for i := range request.Topics[0].Partitions {
				request.Topics[0].Partitions[i].PartitionMaxBytes = tc.each
			}
			equal(t, "outcomes", c.fetch(request), []fetched{read(0, 0), read(0, 3, tc.first...).in(2), read(0, 3, tc.second...).in(1)})
		})
	}
}

func TestFetchIsolationLevels(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	c.fill(p, batchOf(2))
	c.eachVersion(kmsg.Fetch, func(t *testing.T, c *conn, version int16) {
		for level, wantNull := range []bool{true, false} {
			request := fetchRequest(position{p, 0})
			request.IsolationLevel = int8(level)
			reply := call[*kmsg.FetchResponse](c, request)
			equal(t, "outcome", only(t, c.fetchedOf(reply)), read(since[int64](version, 5, 0, -1), 2, 0))
			aborted := reply.Topics[0].Partitions[0].AbortedTransactions
			equal(t, "aborted transactions", len(aborted), 0)
			equal(t, fmt.Sprint("aborted transactions are null at level ", level), aborted == nil, wantNull)
		}
	})
}

func TestFetchLeaderEpoch(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	c.fill(p, batchOf(1))
	epoch := c.leaderEpoch(p)
	c.eachVersionFrom(kmsg.Fetch, 9, func(t *testing.T, c *conn, _ int16) {
		for current, want := range map[int32]fetched{epoch: read(0, 1, 0), epoch + 1: unread(unknownLeaderEpoch)} {
			request := fetchRequest(position{p, 0})
			request.Topics[0].Partitions[0].CurrentLeaderEpoch = current
			equal(t, fmt.Sprint("epoch ", current), only(t, c.fetch(request)), want)
		}
	})
}

func TestFetchAfterAnEpochThatNeverWas(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	c.fill(p, batchOf(1))
	request := fetchRequest(position{p, 1})
	request.Topics[0].Partitions[0].LastFetchedEpoch = c.leaderEpoch(p) + 1
	c.eachVersionFrom(kmsg.Fetch, 12, func(t *testing.T, c *conn, _ int16) {
		equal(t, "outcome", only(t, c.fetch(request)), unread(offsetOutOfRange))
	})
}

// Version 10 announced zstd, but a broker does not look inside the batches that it serves.
func TestFetchServesZstdAtEveryVersion(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	c.fill(p, batchOf(1).compressed(zstdCodec))
	c.eachVersion(kmsg.Fetch, func(t *testing.T, c *conn, version int16) {
		equal(t, "outcome", c.fetchAt(p, 0), read(since[int64](version, 5, 0, -1), 1, 0))
	})
}

func TestFetchAcrossSegments(t *testing.T) {
	c := begin(t)
	p := c.newPartition(smallSegments)
	epoch := c.leaderEpoch(p)
	const count = 40 // about four segments
	var stored [][]byte
	for i := range int64(count) {
		b := batchAt(t0+i, t0+i).sized(100_000 + int(i))
		c.fill(p, b)
		stored = append(stored, b.stored(2*i, epoch))
	}
	// A reply may stop at the end of a segment, so it is some whole number of batches, at least one.
	for i := range count {
		data := c.fetchBytes(p, int64(2*i+i%2))
		n := len(c.splitBatches(data))
		if n == 0 || i+n > count || !slices.Equal(data, slices.Concat(stored[i:i+n]...)) {
			t.Errorf("a fetch inside batch %d gave %d batches that are not the next ones of the log", i, n)
		}
	}
}
