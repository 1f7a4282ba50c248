package wire

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// produced is the outcome of a produce to one partition.
type produced struct {
	Code                         code
	Offset, AppendTime, LogStart int64
}

func accepted(offset int64) produced { return produced{none, offset, -1, 0} }

// refused is an error that carries no offsets.
func refused(why code) produced { return produced{why, -1, -1, -1} }

// refusedByLog is an error that still reports the log start offset, as Kafka's do when they come
// from checking records or sequences.
func refusedByLog(why code) produced { return produced{why, -1, -1, 0} }

func produceRequest(acks int16, p partition, records []byte) *kmsg.ProduceRequest {
	request := kmsg.NewPtrProduceRequest()
	request.Acks = acks
	return alsoProduce(request, p, records)
}

func alsoProduce(request *kmsg.ProduceRequest, p partition, records []byte) *kmsg.ProduceRequest {
	if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.name {
		request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: p.name, TopicID: p.id})
	}
	last := &request.Topics[len(request.Topics)-1]
	last.Partitions = append(last.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p.index, Records: records})
	return request
}

func (c *conn) produce(p partition, records []byte) produced {
	c.t.Helper()
	c.send(produceRequest(-1, p, records))
	return c.receiveProduced()
}

func (c *conn) receiveProduced() produced {
	c.t.Helper()
	return producedOf(only(c.t, only(c.t, receive[*kmsg.ProduceResponse](c).Topics).Partitions))
}

func producedOf(p kmsg.ProduceResponseTopicPartition) produced {
	return produced{code(p.ErrorCode), p.BaseOffset, p.LogAppendTime, p.LogStartOffset}
}

func TestProduceAcks(t *testing.T) {
	begin(t).eachVersion(kmsg.Produce, func(t *testing.T, c *conn, version int16) {
		p, b := c.newPartition(), batchOf(2)
		c.send(produceRequest(0, p, b.bytes()))
		for i, acks := range []int16{1, -1} {
			reply := only(t, call[*kmsg.ProduceResponse](c, produceRequest(acks, p, b.bytes())).Topics)
			equal(t, "topic name", reply.Topic, since(version, 13, "", p.name))
			equal(t, "topic id", reply.TopicID, since(version, 13, p.id, [16]byte{}))
			want := produced{none, int64(2 + 2*i), -1, since[int64](version, 5, 0, -1)}
			equal(t, fmt.Sprint("acks=", acks), producedOf(only(t, reply.Partitions)), want)
		}
		for _, acks := range []int16{2, -2} {
			c.send(produceRequest(acks, p, b.bytes()))
			equal(t, fmt.Sprint("acks=", acks), c.receiveProduced(), refused(invalidRequiredAcks))
		}
		c.expectBounds(p, 0, 6)
	})
}

func TestProduceToUnknownPartition(t *testing.T) {
	c := begin(t)
	tp, data := c.newTopic(1), batchOf(1).bytes()
	c.eachVersion(kmsg.Produce, func(t *testing.T, c *conn, version int16) {
		want := refused(since(version, 13, unknownTopicID, unknownTopicOrPartition))
		equal(t, "unknown topic", c.produce(missingTopic.partition(0), data), want)
		equal(t, "illegal name, zero id", c.produce(topic{name: "../x"}.partition(0), data), want)
		for _, index := range []int32{1, -1} {
			equal(t, fmt.Sprint("partition ", index), c.produce(tp.partition(index), data), refused(unknownTopicOrPartition))
		}
	})
	c.expectNotCreated(missingTopic.name)
}

func TestProduceWithoutAcksClosesOnError(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	for name, request := range map[string]*kmsg.ProduceRequest{
		"unknown topic": produceRequest(0, missingTopic.partition(0), batchOf(1).bytes()),
		"damaged batch": produceRequest(0, p, flipped(batchOf(1).bytes(), crcAt)),
	} {
		c.run(name, func(_ *testing.T, c *conn) {
			c.send(request)
			c.expectClosed()
		})
	}
	c.expectBounds(p, 0, 0)
}

func TestProducePartitionsFailAlone(t *testing.T) {
	c := begin(t)
	a, b, good := c.newTopic(3), c.newTopic(1), batchOf(2).bytes()
	c.fill(b.partition(0), batchOf(5))
	request := produceRequest(-1, a.partition(2), good)
	alsoProduce(request, a.partition(1), flipped(good, crcAt))
	alsoProduce(request, a.partition(3), good)
	alsoProduce(request, missingTopic.partition(0), good)
	alsoProduce(request, b.partition(0), good)

	got := map[partition]produced{}
	for _, tp := range call[*kmsg.ProduceResponse](c, request).Topics {
		for _, p := range tp.Partitions {
			got[topic{id: tp.TopicID}.partition(p.Partition)] = producedOf(p)
		}
	}
	equal(t, "outcomes", got, map[partition]produced{
		topic{id: a.id}.partition(2):            accepted(0),
		topic{id: a.id}.partition(1):            refused(corruptMessage),
		topic{id: a.id}.partition(3):            refused(unknownTopicOrPartition),
		topic{id: missingTopic.id}.partition(0): refused(unknownTopicID),
		topic{id: b.id}.partition(0):            accepted(5),
	})
	for index, end := range []int64{0, 0, 2} {
		c.expectBounds(a.partition(int32(index)), 0, end)
	}
}

func TestProduceNothing(t *testing.T) {
	begin(t).eachVersion(kmsg.Produce, func(t *testing.T, c *conn, _ int16) {
		equal(t, "topics", len(call[*kmsg.ProduceResponse](c, &kmsg.ProduceRequest{Acks: -1}).Topics), 0)
	})
}

func TestMinInSyncReplicasIsCappedAtTheReplicas(t *testing.T) {
	c := begin(t)
	p, data := c.newPartition("min.insync.replicas=2"), batchOf(1).bytes()
	c.send(produceRequest(1, p, data))
	equal(t, "acks=1", c.receiveProduced(), accepted(0))
	equal(t, "acks=all", c.produce(p, data), accepted(1))
}

func TestProducePipelined(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	const count = 120
	acks := []int16{-1, 0, 1}
	var requests []kmsg.Request
	for i := range count {
		requests = append(requests, produceRequest(acks[i%3], tp.partition(int32(i%2)), batchOf(1).bytes()))
	}
	c.send(requests...)
	for i := range count {
		if acks[i%3] != 0 {
			equal(t, fmt.Sprint("request ", i), c.receiveProduced(), accepted(int64(i/2)))
		}
	}
}

// A request sees the effect of those before it on its connection, whatever their API.
func TestProducePipelinedWithOtherAPIs(t *testing.T) {
	c := begin(t)
	p, data := c.newPartition(), batchOf(1).bytes()
	const rounds = 20
	var requests []kmsg.Request
	for i := range int64(rounds) {
		requests = append(requests, produceRequest(-1, p, data), listOffsetsRequest(p, latest),
			produceRequest(-1, missingTopic.partition(0), data), fetchRequest(position{p, i}), metadataRequest(p.name))
	}
	c.send(requests...)
	for i := range int64(rounds) {
		equal(t, "produce", c.receiveProduced(), accepted(i))
		equal(t, "latest offset", c.receiveListed().Offset, i+1)
		equal(t, "failed produce", c.receiveProduced(), refused(unknownTopicID))
		equal(t, "fetch", only(t, c.receiveFetched()), read(0, i+1, i))
		receive[*kmsg.MetadataResponse](c)
	}
}

func TestProduceFromManyConnections(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	const each = 25
	writers := []*conn{c.another(), c.another(), c.another(), c.another()}
	for range each {
		for i, w := range writers {
			w.send(produceRequest(-1, p, batchAt(t0+int64(i)).bytes()))
		}
	}
	acknowledged := map[int64]int64{}
	for i, w := range writers {
		for range each {
			acknowledged[w.receiveProduced().Offset] = t0 + int64(i)
		}
	}
	stored := map[int64]int64{}
	for _, b := range c.splitBatches(c.fetchBytes(p, 0)) {
		stored[b.FirstOffset] = b.FirstTimestamp
	}
	equal(t, "writer of each offset", stored, acknowledged)
	c.expectBounds(p, 0, int64(each*len(writers)))
}

// Versions 0 to 2 are advertised only because librdkafka will not compress otherwise.
func TestProduceBeforeVersion3IsRefused(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	for version := range served[kmsg.Produce].Oldest {
		for _, records := range [][]byte{legacyMessage(1, []byte("old")), batchOf(1).bytes()} {
			old := c.speaking(kmsg.Produce, version)
			old.send(produceRequest(1, p, records))
			old.expectClosed()
		}
	}
	c.expectBounds(p, 0, 0)
}

func TestProduceStoresBatchesUnchanged(t *testing.T) {
	c := begin(t)
	for _, with := range codecs {
		c.run(with.name, func(t *testing.T, c *conn) {
			p, b := c.newPartition(), batchAt(t0+5, t0, t0+9, t0+1).compressed(with)
			b.records[0].Key = nil
			b.records[1].Value = nil
			b.records[2].Key, b.records[2].Value = []byte{}, []byte{}
			b.records[3].Headers = []kmsg.Header{{Key: "h", Value: []byte("v")}, {Key: "h"}, {Key: "", Value: []byte{}}}
			b.PartitionLeaderEpoch = 77 // the broker's to set
			c.fill(p, b, b)
			epoch := c.leaderEpoch(p)
			equal(t, "fetched bytes", c.fetchBytes(p, 0), slices.Concat(b.stored(0, epoch), b.stored(4, epoch)))
		})
	}
}

func TestProduceZstdNeedsVersion7(t *testing.T) {
	c := begin(t)
	p, stored := c.newPartition(), int64(0)
	c.eachVersion(kmsg.Produce, func(t *testing.T, c *conn, version int16) {
		got := c.produce(p, batchOf(1).compressed(zstdCodec).bytes())
		equal(t, "outcome", got, since(version, 7, accepted(stored), refused(unsupportedCompressionType)))
		stored += since[int64](version, 7, 1, 0)
	})
}

func TestProduceSizeLimits(t *testing.T) {
	c := begin(t)
	for name, tc := range map[string]struct {
		settings []string
		limit    int
		want     code
	}{
		"default":           {nil, mebibyte + 12, messageTooLarge},
		"max.message.bytes": {[]string{"max.message.bytes=1000"}, 1000, messageTooLarge},
		"segment.bytes":     {[]string{"max.message.bytes=2000000", smallSegments}, mebibyte, recordListTooLarge},
	} {
		c.run(name, func(t *testing.T, c *conn) {
			p := c.newPartition(tc.settings...)
			equal(t, "one byte over", c.produce(p, batchOf(1).sized(tc.limit+1).bytes()), refused(tc.want))
			equal(t, "at the limit", c.produce(p, batchOf(1).sized(tc.limit).bytes()), accepted(0))
			squeezed := batchOf(1).sized(2 * tc.limit).compressed(gzipCodec)
			equal(t, "over only when decompressed", c.produce(p, squeezed.bytes()), accepted(1))
		})
	}
}

func TestProduceTimestampBounds(t *testing.T) {
	c := begin(t)
	now := time.Now().UnixMilli()
	bounded := []string{fmt.Sprint("message.timestamp.before.max.ms=", 5*hour), fmt.Sprint("message.timestamp.after.max.ms=", 5*hour)}
	for name, tc := range map[string]struct {
		settings   []string
		timestamps []int64
		culprits   []int32
	}{
		"inside the bounds":      {bounded, []int64{now - 4*hour, now + 4*hour}, nil},
		"too old":                {bounded, []int64{now, now - 6*hour, now}, []int32{1}},
		"too new":                {bounded, []int64{now + 6*hour, now, now + 7*hour}, []int32{0, 2}},
		"no timestamp":           {bounded, []int64{-1}, nil},
		"old, by default":        {[]string{"retention.ms=-1"}, []int64{1}, nil},
		"hours ahead by default": {nil, []int64{now + 2*hour}, []int32{0}},
		"under LogAppendTime":    {append([]string{"message.timestamp.type=LogAppendTime"}, bounded...), []int64{1, now + year}, nil},
	} {
		c.run(name, func(t *testing.T, c *conn) {
			p, end := c.newPartition(tc.settings...), int64(0)
			for _, with := range []codec{plainCodec, gzipCodec} {
				request := produceRequest(-1, p, batchAt(tc.timestamps...).compressed(with).bytes())
				reply := only(t, only(t, call[*kmsg.ProduceResponse](c, request).Topics).Partitions)
				if tc.culprits == nil {
					equal(t, with.name, code(reply.ErrorCode), none)
					end += int64(len(tc.timestamps))
					continue
				}
				equal(t, with.name, producedOf(reply), refusedByLog(invalidTimestamp))
				if reply.ErrorMessage == nil {
					t.Error("no error message")
				}
				var culprits []int32
				for _, r := range reply.ErrorRecords {
					culprits = append(culprits, r.RelativeOffset)
				}
				equal(t, "records blamed", culprits, tc.culprits)
			}
			c.expectBounds(p, 0, end)
		})
	}
}

func TestProduceCorrectsMaxTimestamp(t *testing.T) {
	c := begin(t)
	for _, with := range codecs {
		c.run(with.name, func(t *testing.T, c *conn) {
			p := c.newPartition()
			for i, claimed := range []int64{-1, 0, t0 + 1, t0 + 99} {
				b, offset := batchAt(t0, t0+7, t0+3).compressed(with), int64(3*i)
				want := b.stored(offset, c.leaderEpoch(p))
				b.MaxTimestamp = claimed
				c.fill(p, b)
				equal(t, fmt.Sprint("batch that claimed ", claimed), c.fetchBytes(p, offset), want)
			}
		})
	}
}

func TestProduceLogAppendTime(t *testing.T) {
	c := begin(t)
	for _, with := range []codec{plainCodec, lz4Codec} {
		c.run(with.name, func(t *testing.T, c *conn) {
			p, b := c.newPartition("message.timestamp.type=LogAppendTime"), batchAt(t0, t0+1).compressed(with)
			before := time.Now().UnixMilli()
			got := c.produce(p, b.bytes())
			if after := time.Now().UnixMilli(); got.AppendTime < before || got.AppendTime > after {
				t.Errorf("append time %d is outside [%d, %d]", got.AppendTime, before, after)
			}
			b.Attributes, b.MaxTimestamp = logAppendTimeBit, got.AppendTime
			epoch := c.leaderEpoch(p)
			equal(t, "fetched bytes", c.fetchBytes(p, 0), b.stored(0, epoch))
			for _, query := range []int64{t0 + 1, got.AppendTime, maxTimestamp} {
				equal(t, fmt.Sprint("lookup of ", query), c.listOffset(p, query), listed{none, 0, got.AppendTime, epoch})
			}
		})
	}
}
