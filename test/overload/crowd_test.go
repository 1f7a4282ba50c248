//go:build overload

package overload

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	mib      = 1 << 20
	maxFrame = 100 * mib
)

// kind is a number of clients that misbehave in one way, and connect again whenever they are cut off.
type kind struct {
	name    string
	clients int
	act     func(socket net.Conn, done *atomic.Int64)
	done    atomic.Int64
}

func (k *kind) run(ctx context.Context, address string) {
	for ctx.Err() == nil {
		socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return // the healthy client reports a broker that has gone
		}
		stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
		k.act(socket, &k.done)
		stop()
		_ = socket.Close()
	}
}

func frameOf(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
}

func produce(records []byte) []byte {
	return frameOf(&kmsg.ProduceRequest{Version: 7, Acks: 1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "wide", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}})
}

// produceOf has a frame of exactly the given size, with one batch.
func produceOf(size int) []byte {
	return produce(batchOf(0, make([]byte, size+4-len(produce(batchOf(0, nil))))))
}

func batchOf(attributes int16, records []byte) []byte {
	b := kmsg.RecordBatch{
		Length: int32(49 + len(records)), Magic: 2, Attributes: attributes, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: records,
	}
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// inflating is a batch of one record of zeros, which gzip makes a thousand times smaller.
func inflating(size int) []byte {
	head := binary.AppendVarint([]byte{0, 0, 0, 1}, int64(size)) // no key
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, 7) // the level is valid, and a Buffer takes every write
	_, _ = w.Write(append(binary.AppendVarint(nil, int64(len(head)+size+1)), head...))
	for zeros, left := make([]byte, mib), size+1; left > 0; left -= mib {
		_, _ = w.Write(zeros[:min(left, mib)])
	}
	_ = w.Close()
	return batchOf(1, out.Bytes())
}

func receive(socket net.Conn) ([]byte, error) {
	var size uint32
	if err := binary.Read(socket, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	reply := make([]byte, size)
	_, err := io.ReadFull(socket, reply)
	return reply, err
}

// offers counts the replies that have the wanted code.
func offers(frame []byte, want int16) func(net.Conn, *atomic.Int64) {
	return func(socket net.Conn, done *atomic.Int64) {
		for {
			_, _ = socket.Write(frame) // the read fails too
			reply, err := receive(socket)
			response := kmsg.ProduceResponse{Version: 7}
			if err != nil || response.ReadFrom(reply[4:]) != nil {
				return
			}
			if response.Topics[0].Partitions[0].ErrorCode == want {
				done.Add(1)
			}
		}
	}
}

// repeats counts the replies, whatever they say.
func repeats(frame []byte) func(net.Conn, *atomic.Int64) {
	return func(socket net.Conn, done *atomic.Int64) {
		for {
			_, _ = socket.Write(frame) // the read fails too
			if _, err := receive(socket); err != nil {
				return
			}
			done.Add(1)
		}
	}
}

// emptyGroupIDs is a DescribeGroups in which each entry takes one byte.
func emptyGroupIDs(count int) []byte {
	frame := frameOf(&kmsg.DescribeGroupsRequest{Version: 5})
	frame = binary.AppendUvarint(frame[:len(frame)-3], uint64(count+1))
	frame = append(append(frame, bytes.Repeat([]byte{1}, count)...), 0, 0)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func distinctNames(count, length int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%*d", length, i))
	}
	return names
}

// stalls sends data, and counts the times that it is cut off.
func stalls(data []byte) func(net.Conn, *atomic.Int64) {
	return func(socket net.Conn, done *atomic.Int64) {
		_, _ = socket.Write(data) // the read fails too
		_, _ = io.Copy(io.Discard, socket)
		done.Add(1)
	}
}

// neverReads asks until the broker takes no more. It counts its connections.
func neverReads(frame []byte) func(net.Conn, *atomic.Int64) {
	frames := bytes.Repeat(frame, 16)
	return func(socket net.Conn, done *atomic.Int64) {
		done.Add(1)
		tcp := socket.(*net.TCPConn)
		_, _ = tcp.SetReadBuffer(4<<10), tcp.SetWriteBuffer(4<<10) // they only spare the machine
		for err := error(nil); err == nil; {
			_, err = socket.Write(frames)
		}
	}
}

func crowd() []*kind {
	largest, medium, small := produceOf(maxFrame), produceOf(mib), produceOf(60<<10)
	fetch := &kmsg.FetchRequest{Version: 4, ReplicaID: -1, MaxBytes: 50 * mib, Topics: []kmsg.FetchRequestTopic{{Topic: "wide"}}}
	for p := int32(1); p < widePartitions; p++ {
		fetch.Topics[0].Partitions = append(fetch.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: p, PartitionMaxBytes: mib})
	}
	entries := frameOf(&kmsg.MetadataRequest{Version: 1, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("")}}, 1_000_000)})
	hugeEntries := emptyGroupIDs(maxFrame - 100)
	names := frameOf(&kmsg.DeleteGroupsRequest{Groups: distinctNames(1000, 25<<10)})
	tooLarge := kerr.MessageTooLarge.Code
	return []*kind{
		{name: "stall in a 100 MiB frame", clients: 4, act: stalls(largest[:len(largest)-1])},
		{name: "stall in a 1 MiB frame", clients: 200, act: stalls(medium[:len(medium)-1])},
		{name: "stall in a 60 KiB frame", clients: 200, act: stalls(small[:30<<10])},
		{name: "never read their fetches", clients: 200, act: neverReads(frameOf(fetch))},
		{name: "send 100 MiB frames", clients: 4, act: offers(largest, tooLarge)},
		{name: "send a million entries", clients: 2, act: repeats(entries)},
		{name: "send 100 MiB of entries", clients: 1, act: repeats(hugeEntries)},
		{name: "send 25 MiB of names", clients: 1, act: repeats(names)},
		{name: "inflate to 60 MiB", clients: 4, act: offers(produce(inflating(60*mib)), 0)},
		{name: "inflate to 500 MiB", clients: 4, act: offers(produce(inflating(500*mib)), tooLarge)},
	}
}
