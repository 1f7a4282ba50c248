package wire

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func int16Bytes(n int16) []byte { return binary.BigEndian.AppendUint16(nil, uint16(n)) }
func int32Bytes(n int32) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

// framed puts the right size before the parts.
func framed(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(int32Bytes(int32(len(body))), body...)
}

// requestHeader has correlation id 1, and stops before the client id.
func requestHeader(key kmsg.Key, version int16) []byte {
	return slices.Concat(int16Bytes(key.Int16()), int16Bytes(version), int32Bytes(1))
}

var nullClientID = int16Bytes(-1)

func TestBadFrameClosesOnlyItsConnection(t *testing.T) {
	c := begin(t)
	p, bystander := c.newPartition(), c.another()
	bystander.send(longPoll(1, position{p, 0}))
	produce := c.another().frame(produceRequest(-1, p, batchOf(1).bytes()))[4:]
	hugeVarint := binary.AppendUvarint(nil, math.MaxInt32)

	for name, data := range map[string][]byte{
		"size negative":             int32Bytes(-1),
		"size zero":                 int32Bytes(0),
		"size over the limit":       int32Bytes(100*mebibyte + 1),
		"size huge":                 int32Bytes(math.MaxInt32),
		"HTTP":                      []byte("GET / HTTP/1.1\r\n\r\n"),
		"TLS":                       []byte("\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"),
		"header cut":                framed(requestHeader(kmsg.Metadata, 1)[:6]),
		"no client id":              framed(requestHeader(kmsg.Metadata, 1)),
		"client id overruns":        framed(requestHeader(kmsg.Metadata, 1), int16Bytes(100), int32Bytes(0)),
		"no body":                   framed(requestHeader(kmsg.Metadata, 1), nullClientID),
		"unknown key":               framed(requestHeader(9999, 0), nullClientID),
		"negative key":              framed(requestHeader(-1, 0), nullClientID),
		"removed key":               framed(requestHeader(kmsg.LeaderAndISR, 0), nullClientID, make([]byte, 16)),
		"negative version":          framed(requestHeader(kmsg.Metadata, -1), nullClientID, int32Bytes(0)),
		"array count lies":          framed(requestHeader(kmsg.Metadata, 1), nullClientID, int32Bytes(math.MaxInt32)),
		"compact array count lies":  framed(requestHeader(kmsg.Metadata, 12), nullClientID, []byte{0}, hugeVarint),
		"string overruns":           framed(requestHeader(kmsg.Metadata, 1), nullClientID, int32Bytes(1), int16Bytes(100), []byte("x")),
		"header tag count lies":     framed(requestHeader(kmsg.Metadata, 12), nullClientID, hugeVarint),
		"endless varint":            framed(requestHeader(kmsg.Metadata, 12), nullClientID, slices.Repeat([]byte{0xff}, 20)),
		"produce cut in the batch":  framed(produce[:len(produce)-20]),
		"produce cut after a batch": framed(produce[:len(produce)-1]),
	} {
		c.run(name, func(_ *testing.T, c *conn) {
			c.write(data)
			c.expectClosed()
		})
	}
	c.run("client leaves inside a frame", func(t *testing.T, c *conn) {
		c.write(framed(produce)[:len(produce)])
		must(t, c.socket.CloseWrite())
		c.expectClosed()
	})

	equal(t, "first stored batch", c.produce(p, batchOf(2).bytes()), accepted(0))
	equal(t, "bystander", only(t, bystander.receiveFetched()), read(0, 2, 0))
}

func TestUnservedVersionClosesTheConnection(t *testing.T) {
	c := begin(t)
	for key, versions := range served {
		for _, version := range []int16{versions.Oldest - 1, versions.Newest + 1} {
			if version < 0 || key == kmsg.ApiVersions { // which answers any version
				continue
			}
			c.run(fmt.Sprint(key.Name(), " v", version), func(_ *testing.T, c *conn) {
				c.versions[key] = version
				c.send(key.Request())
				c.expectClosed()
			})
		}
	}
}

func TestRequestsBeforeABadFrameAreAnswered(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	c.write(slices.Concat(c.frame(produceRequest(-1, p, batchOf(1).bytes())), int32Bytes(-1)))
	equal(t, "produce", c.receiveProduced(), accepted(0))
	c.expectClosed()
}

func TestUnusualFramesAreServed(t *testing.T) {
	c := begin(t)
	unknownTag := []byte{1, 99, 2, 0xab, 0xcd}
	for name, tc := range map[string]struct {
		version int16
		rest    [][]byte
	}{
		"null client id":        {1, [][]byte{nullClientID, int32Bytes(0)}},
		"empty client id":       {1, [][]byte{int16Bytes(0), int32Bytes(0)}},
		"longest client id":     {1, [][]byte{int16Bytes(math.MaxInt16), make([]byte, math.MaxInt16), int32Bytes(0)}},
		"bytes after the body":  {1, [][]byte{nullClientID, int32Bytes(0), {1, 2, 3}}},
		"unknown tag in header": {12, [][]byte{nullClientID, unknownTag, {1, 0, 0, 0}}},
		"unknown tag in body":   {12, [][]byte{nullClientID, {0}, {1, 0, 0}, unknownTag}},
	} {
		c.run(name, func(t *testing.T, c *conn) {
			c.awaited = []awaitedReply{{1, &kmsg.MetadataResponse{Version: tc.version}}}
			c.write(framed(requestHeader(kmsg.Metadata, tc.version), slices.Concat(tc.rest...)))
			equal(t, "brokers", len(receive[*kmsg.MetadataResponse](c).Brokers), 1)
			c.expectOpen()
		})
	}
}

// No client sends these, and Kafka's answers are accidents, so any well-formed reply will do.
func TestSenselessRequestsAreAnswered(t *testing.T) {
	c := begin(t)
	p, data := c.newPartition(), batchOf(1).bytes()
	c.fill(p, batchOf(1))
	fetch := func(edit func(*kmsg.FetchRequest)) kmsg.Request {
		request := fetchRequest(position{p, 0})
		edit(request)
		return request
	}
	list := listOffsetsRequest(p, latest)
	list.IsolationLevel = 2
	for name, request := range map[string]kmsg.Request{
		"produce to a partition twice": alsoProduce(produceRequest(-1, p, data), p, data),
		"fetch from a partition twice": fetchRequest(position{p, 0}, position{p, 1}),
		"session with a partition twice": fetch(func(r *kmsg.FetchRequest) {
			r.SessionEpoch, r.Topics = 0, slices.Repeat(r.Topics, 2)
		}),
		"negative fetch limits": fetch(func(r *kmsg.FetchRequest) {
			r.MaxBytes, r.MinBytes, r.MaxWaitMillis, r.Topics[0].Partitions[0].PartitionMaxBytes = -5, -5, -5, -5
		}),
		"fetch at an unknown isolation level":  fetch(func(r *kmsg.FetchRequest) { r.IsolationLevel = 2 }),
		"lookup at an unknown isolation level": list,
		"metadata of neither name nor id":      &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{}}},
		"creation with a negative timeout": &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topicSpec(freshName(), 1,
			1)}, TimeoutMillis: -5},
	} {
		c.run(name, func(_ *testing.T, c *conn) {
			call[kmsg.Response](c, request)
			c.expectOpen()
		})
	}
}

func TestFrameSentByteByByte(t *testing.T) {
	c := begin(t)
	p, other := c.newPartition(), c.another()
	for _, b := range c.frame(produceRequest(-1, p, batchOf(1).bytes())) {
		other.expectBounds(p, 0, 0) // also lets each byte arrive alone
		c.write([]byte{b})
	}
	equal(t, "produce", c.receiveProduced(), accepted(0))
}
