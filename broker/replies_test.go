package broker

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/admin"
	"millrace/broker/server"
	"millrace/protocol/batch"
)

// burst is requests that reach the broker together, and a check for each reply that is due.
type burst struct {
	frames []byte
	next   int32
	checks []func(frame []byte)
}

func (b *burst) add(t *testing.T, request kmsg.Request, check func(kmsg.Response) bool) {
	b.next++
	id := b.next
	b.frames = append(b.frames, kmsg.NewRequestFormatter().AppendRequest(nil, request, id)...)
	if check == nil {
		return
	}
	b.checks = append(b.checks, func(frame []byte) {
		response := request.ResponseKind()
		if got := int32(binary.BigEndian.Uint32(frame)); got != id || response.ReadFrom(frame[4:]) != nil || !check(response) {
			t.Fatalf("reply %d is %+v, where that to request %d was due", got, response, id)
		}
	})
}

func (b *burst) addStatus(t *testing.T) {
	b.next++
	id := b.next
	header := kbin.AppendInt16(kbin.AppendInt32(kbin.AppendInt16(kbin.AppendInt16(nil, int16(admin.Key)), 0), id), -1)
	b.frames = kbin.AppendBytes(b.frames, append(header, `{"status":true}`...))
	b.checks = append(b.checks, func(frame []byte) {
		var reply admin.Reply
		if int32(binary.BigEndian.Uint32(frame)) != id || json.Unmarshal(frame[4:], &reply) != nil || reply.Status == nil {
			t.Fatalf("got %q, where the reply to request %d was due", frame, id)
		}
	})
}

// exchange leaves the last bytes unsent until the replies have come.
func (b *burst) exchange(t *testing.T, socket net.Conn, unsent int) {
	_, err := socket.Write(b.frames[:len(b.frames)-unsent])
	must(t, err)
	for _, check := range b.checks {
		var size uint32
		must(t, binary.Read(socket, binary.BigEndian, &size))
		frame := make([]byte, min(size, 1<<20))
		_, err := io.ReadFull(socket, frame)
		must(t, err)
		check(frame)
	}
	b.frames, b.checks = b.frames[len(b.frames)-unsent:], nil
}

func TestHeldRepliesKeepTheirOrderAndAreNeverStranded(t *testing.T) {
	options := testOptions(t.TempDir())
	options.Config.SyncUnreplicated = false // so that a plain topic commits at once
	r := run(t, options)
	r.create("plain", 1)
	_, err := r.admin.CreateTopic(r.ctx, 1, 1, map[string]*string{"flush.messages": new("1")}, "flushed") // whose replies wait
	must(t, err)
	r.write("plain", "first")
	r.write("flushed", "first")
	socket := r.dialRaw()

	var b burst
	ends := map[string]int64{"plain": 1, "flushed": 1}
	produce := func(topic string, acks int16) {
		data, _ := batch.Single([]byte("value"), time.Now().UnixMilli())
		offset := ends[topic]
		ends[topic]++
		check := func(response kmsg.Response) bool {
			p := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
			return p.ErrorCode == 0 && p.BaseOffset == offset
		}
		if acks == 0 {
			check = nil
		}
		b.add(t, &kmsg.ProduceRequest{Version: 7, Acks: acks, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
			{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}}},
		}}, check)
	}
	fetch := func(from int64) *kmsg.FetchRequest {
		return &kmsg.FetchRequest{Version: 4, ReplicaID: -1, MaxWaitMillis: 600_000, MinBytes: 1, MaxBytes: 1 << 20, Topics: []kmsg.FetchRequestTopic{
			{Topic: "plain", Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: from, PartitionMaxBytes: 1 << 20}}},
		}}
	}
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 40 {
		for range random.IntN(12) {
			switch end := ends["plain"]; random.IntN(8) {
			case 0, 1, 2:
				produce("plain", int16(random.IntN(3)-1))
			case 3, 4:
				produce("flushed", acksAll)
			case 5:
				b.add(t, fetch(0), func(response kmsg.Response) bool {
					p := response.(*kmsg.FetchResponse).Topics[0].Partitions[0]
					return p.HighWatermark == end && len(p.RecordBatches) > 0
				})
			case 6:
				b.add(t, &kmsg.OffsetCommitRequest{Version: 2, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
					{Topic: "plain", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: end}}},
				}}, func(response kmsg.Response) bool { return len(response.(*kmsg.OffsetCommitResponse).Topics) == 1 })
			default:
				b.addStatus(t)
			}
		}
		for i := 0; round == 0 && i < 2*server.MaxPipelined; i++ { // more than the queue or one write takes
			produce("flushed", acksAll)
		}
		produce("plain", 0) // which is not answered, and has come only in part in most rounds
		b.exchange(t, socket, random.IntN(3)*20)
	}
	produce("plain", 1)
	b.add(t, fetch(ends["plain"]), nil) // which waits for records that never come
	b.exchange(t, socket, 0)
}
