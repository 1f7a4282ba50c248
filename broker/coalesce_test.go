package broker

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/api/produce"
	"millrace/broker/server"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
	"millrace/test/rig"
)

const acksAll = -1

func (r running) dialRaw() net.Conn {
	socket, err := net.Dial("tcp", r.Addr())
	must(r.t, err)
	r.t.Cleanup(func() { _ = socket.Close() })
	must(r.t, socket.SetDeadline(time.Now().Add(time.Minute)))
	return socket
}

func sequenced(value string, sequence int32) batch.Batch {
	const checksumAt, producerAt, sequenceAt = 17, 43, 53
	data, _ := batch.Single([]byte(value), time.Now().UnixMilli())
	clear(data[producerAt:sequenceAt]) // producer 0 in epoch 0
	binary.BigEndian.PutUint32(data[sequenceAt:], uint32(sequence))
	binary.BigEndian.PutUint32(data[checksumAt:], batch.UpdateChecksum(0, data[batch.ChecksumStart:]))
	return data
}

func produceTo(topic string, partitions ...kmsg.ProduceRequestTopicPartition) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 7, Acks: acksAll, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: partitions}}}
}

// countWrites counts those to the segments of topics whose names begin with a prefix.
func countWrites(t *testing.T, prefix string) *atomic.Int64 {
	var count atomic.Int64
	t.Cleanup(vfs.Interpose(func(c vfs.Change, do func() error) error {
		if c.Verb == vfs.OpWrite && strings.Contains(c.Path, "/partitions/"+prefix) && strings.HasSuffix(c.Path, ".log") {
			count.Add(1)
		}
		return do()
	}))
	return &count
}

// faultyRequests has repeats, gaps, damage and an unknown partition among its batches. Kept is what partition 0 must hold.
func faultyRequests(valueBytes int) (requests [][]kmsg.ProduceRequestTopicPartition, kept []string) {
	random, next := rand.New(rand.NewPCG(2, uint64(valueBytes))), [4]int32{}
	for range 300 {
		var request []kmsg.ProduceRequestTopicPartition
		for _, p := range random.Perm(len(next))[:1+random.IntN(3)] {
			value := fmt.Sprintf("%-*d", valueBytes, next[p])
			data := sequenced(value, next[p])
			switch roll := random.IntN(12); {
			case roll == 0 && next[p] > 0:
				data = sequenced(value, next[p]-1)
			case roll == 1 && next[p] > 0:
				data = sequenced(value, next[p]+1)
			case roll == 2:
				data[len(data)-1]++
			default:
				next[p]++
				if p == 0 {
					kept = append(kept, value)
				}
			}
			request = append(request, kmsg.ProduceRequestTopicPartition{Partition: int32(p), Records: data})
		}
		requests = append(requests, request)
	}
	return requests, kept
}

func TestCoalescedRequestsEndAsTheyWouldAlone(t *testing.T) {
	for _, valueBytes := range []int{10, server.PermitBytes} {
		options := testOptions(t.TempDir())
		options.Config.Topic.SegmentBytes = 256 << 10
		r := run(t, options)
		requests, kept := faultyRequests(valueBytes)
		send := func(topic string, together int) (outcomes []string, writes int64) {
			r.create(topic, 3)
			socket, count := r.dialRaw(), countWrites(t, topic)
			for group := range slices.Chunk(requests, together) {
				var b burst
				for _, partitions := range group {
					b.add(t, produceTo(topic, partitions...), func(response kmsg.Response) bool {
						for _, p := range response.(*kmsg.ProduceResponse).Topics[0].Partitions {
							outcomes = append(outcomes, fmt.Sprint(p.Partition, p.ErrorCode, p.BaseOffset, p.LogAppendTime))
						}
						return true
					})
				}
				b.exchange(t, socket, 0)
			}
			r.expect(topic, kept...)
			return outcomes, count.Load()
		}
		alone, singleWrites := send("alone", 1)
		coalesced, sharedWrites := send("coalesced", produce.MaxCoalesced+4)
		if !slices.Equal(coalesced, alone) {
			t.Fatalf("got replies %q, want %q", coalesced, alone)
		}
		if sharedWrites >= singleWrites && runtime.GOOS == "linux" { // elsewhere a socket does not show what has arrived
			t.Fatalf("%d writes for requests that came together, and %d for those that came alone", sharedWrites, singleWrites)
		}
		must(t, r.Close())
		if frames, work := r.server.Memory.Frames.Used(), r.server.Memory.Work.Used(); frames != 0 || work != 0 {
			t.Fatalf("%d bytes of frames and %d of work are still leased", frames, work)
		}
	}
}

func TestCoalescedRequestsAreAnsweredWhateverFollows(t *testing.T) {
	value := strings.Repeat("x", 3*server.PermitBytes)
	one := func(sequence int32) *kmsg.ProduceRequest {
		return produceTo("t", kmsg.ProduceRequestTopicPartition{Records: sequenced(value, sequence)})
	}
	for name, c := range map[string]struct {
		memory int64
		follow func(b *burst) (unsent int)
		closes bool
	}{
		"a part of a request":        {follow: func(b *burst) int { b.add(t, one(3), nil); return 1 }},
		"no room for the next frame": {memory: 16, follow: func(*burst) int { return 0 }},
		"a version that is not served": {closes: true, follow: func(b *burst) int {
			old := one(3)
			old.Version = 2
			b.add(t, old, nil)
			return 0
		}},
		"a malformed request": {closes: true, follow: func(b *burst) int {
			b.frames = append(b.frames, 0, 0, 0, 9, 0, 0, 0, 7, 0, 0, 0, 9, 1)
			return 0
		}},
	} {
		t.Run(name, func(t *testing.T) {
			options := testOptions(t.TempDir())
			if c.memory > 0 {
				options.Config.Limits.RequestMemoryBytes = c.memory
			}
			r := run(t, options)
			r.create("t", 1)
			var b burst
			for i := range int32(3) {
				b.add(t, one(i), func(response kmsg.Response) bool {
					return response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].BaseOffset == int64(i)
				})
			}
			socket := r.dialRaw()
			b.exchange(t, socket, c.follow(&b))
			if c.closes {
				if rest, _ := io.ReadAll(socket); len(rest) > 0 { // the error is a reset, if any
					t.Fatalf("the bad request got the reply %q", rest)
				}
			}
			r.expect("t", value, value, value)
		})
	}
}

// heldConn sends what was written to it only when it is next read, so that all of that arrives at once.
type heldConn struct {
	net.Conn
	held []byte
}

func (c *heldConn) Write(p []byte) (int, error) {
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *heldConn) Read(p []byte) (int, error) {
	if _, err := c.Conn.Write(c.held); err != nil {
		return 0, err
	}
	c.held = nil
	return c.Conn.Read(p)
}

// shortRecords writes TLS records so short that the bytes in the socket outnumber those of the requests by half.
type shortRecords struct{ *tls.Conn }

func (c shortRecords) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, 44) {
		if _, err := c.Conn.Write(part); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestRequestsUnderTLSShareWritesAndDoNotWaitForAnUnfinishedOne(t *testing.T) {
	s := runSecured(t, rig.SecurityOptions{Protocol: "SSL"})
	config, err := s.TLS(rig.Admin)
	must(t, err)
	_, err = kadm.NewClient(s.connect(kgo.DialTLSConfig(config))).CreateTopic(s.ctx, 1, 1, nil, "t")
	must(t, err)
	config = config.Clone()
	config.ServerName = "127.0.0.1"
	socket := shortRecords{tls.Client(&heldConn{Conn: running{t: t, Broker: s.Broker}.dialRaw()}, config)}
	const whole = 3
	var b burst
	for i := range int32(whole) {
		data := sequenced(strings.Repeat("x", server.PermitBytes), i)
		b.add(t, produceTo("t", kmsg.ProduceRequestTopicPartition{Records: data}), func(response kmsg.Response) bool {
			return response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].BaseOffset == int64(i)
		})
	}
	b.add(t, produceTo("t", kmsg.ProduceRequestTopicPartition{Records: sequenced(strings.Repeat("x", 20<<10), whole)}), nil)
	writes := countWrites(t, "t")
	b.exchange(t, socket, 1)
	if writes.Load() >= whole && runtime.GOOS == "linux" {
		t.Errorf("%d requests that came together took %d writes", whole, writes.Load())
	}
}

func TestRecompressedBatchesAreStoredInOrderAndOneAtATime(t *testing.T) {
	options := testOptions(t.TempDir())
	options.Config.Topic.Compression = "uncompressed"
	r := run(t, options)
	r.create("t", 1)
	writes, values := countWrites(t, "t"), padded(6, 100)
	var b burst
	for i, value := range values {
		data := sequenced(value, int32(i))
		if i >= 2 && i < 5 {
			h, err := data.Verify()
			must(t, err)
			data, _, err = data.Recompress(h, batch.Snappy, 0, 1<<20)
			must(t, err)
		}
		b.add(t, produceTo("t", kmsg.ProduceRequestTopicPartition{Records: data}), func(response kmsg.Response) bool {
			return response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].BaseOffset == int64(i)
		})
	}
	b.exchange(t, r.dialRaw(), 0)
	r.expect("t", values...)
	if writes.Load() < 5 { // the first two may share one
		t.Fatalf("got %d writes, so copies were kept for one", writes.Load())
	}
}
