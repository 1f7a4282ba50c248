//go:build compat

package txn

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/protocol/batch"
	"millrace/test/rig"
)

var histories = flag.Int("record", 0, "record this many histories from the real Kafka into "+transcriptFile)

type recorder struct {
	*harness
	*rand.Rand
	conn net.Conn
}

// TestRecordKafka drives Kafka and a harness side by side, and stops at the first difference.
//
//	go test -tags compat -run RecordKafka ./broker/txn -record 40
func TestRecordKafka(t *testing.T) {
	if *histories == 0 {
		t.Skip("needs -record")
	}
	kafka, err := rig.Start(rig.Options{Kind: rig.Kafka, Dir: t.TempDir(), JVMFlags: []string{"-XX:TieredStopAtLevel=1"}, Settings: map[string]string{
		"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "1", "group.coordinator.append.linger.ms": "0",
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer kafka.Kill()
	r := &recorder{harness: newHarness(t), Rand: rand.New(rand.NewPCG(1, 1))}
	if r.conn, err = net.Dial("tcp", kafka.Addr); err != nil {
		t.Fatal(err)
	}
	defer r.conn.Close()
	r.prepare()
	var recorded transcript
	for n := range *histories {
		recorded.Steps = append(recorded.Steps, r.history(newClient(fmt.Sprint("t", n)), n%3)...)
	}
	r.read(filepath.Join(kafka.DataDir, "__transaction_state-0"), func(b batch.Batch, h batch.Header) error {
		return b.EachRecord(h, 0, func(stored batch.Record) error {
			recorded.Log = append(recorded.Log, machine.Record{Key: stored.Key, Value: stored.Value})
			return nil
		})
	})
	r.read(filepath.Join(kafka.DataDir, "apples-0"), func(b batch.Batch, h batch.Header) error {
		if h.Control() {
			recorded.Markers = append(recorded.Markers, b)
		}
		return nil
	})
	var file bytes.Buffer
	zipped := gzip.NewWriter(&file)
	if err := errors.Join(json.NewEncoder(zipped).Encode(recorded), zipped.Close(), os.WriteFile(transcriptFile, file.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func (r *recorder) read(dir string, visit func(batch.Batch, batch.Header) error) {
	data, err := os.ReadFile(filepath.Join(dir, "00000000000000000000.log"))
	for err == nil && len(data) > 0 {
		var h batch.Header
		if h, err = batch.ParseHeader(data); err == nil {
			err, data = visit(data[:h.Size], h), data[h.Size:]
		}
	}
	if err != nil {
		r.Fatal(err)
	}
}

// retry repeats a request to Kafka until its response will do.
func retry[R kmsg.Response](r *recorder, request kmsg.Request, done func(R) bool) R {
	for range 10_000 {
		header := make([]byte, 8, 9)
		if request.IsFlexible() {
			header = header[:9]
		}
		_, sent := r.conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 0))
		if _, err := io.ReadFull(r.conn, header); err != nil || sent != nil {
			r.Fatalf("%+v: %v", request, errors.Join(sent, err))
		}
		body, _ := io.ReadAll(io.LimitReader(r.conn, int64(binary.BigEndian.Uint32(header))+4-int64(len(header))))
		if response := decodeResponse(r.T, request.ResponseKind(), body).(R); done(response) {
			return response
		}
		time.Sleep(2 * time.Millisecond) //nolint:forbidigo // Kafka runs on the real clock
	}
	panic(fmt.Sprintf("Kafka keeps refusing %+v", request))
}

func (r *recorder) prepare() {
	for _, name := range []string{"apples", "pears"} {
		create := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000}
		create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 2, ReplicationFactor: 1}}
		retry(r, create, func(c *kmsg.CreateTopicsResponse) bool { return c.Topics[0].ErrorCode == 0 })
	}
	for kind := range int8(2) {
		find := &kmsg.FindCoordinatorRequest{Version: 1, CoordinatorKey: "g", CoordinatorType: kind}
		retry(r, find, func(f *kmsg.FindCoordinatorResponse) bool { return f.ErrorCode == 0 })
	}
	retry(r, &kmsg.ListGroupsRequest{}, func(l *kmsg.ListGroupsResponse) bool { return l.ErrorCode == 0 })
}

// history mixes the two protocols if protocol is 2.
func (r *recorder) history(c client, protocol int) (steps []step) {
	past := []client{c}
	for range 70 {
		sender := c
		if r.IntN(5) == 0 {
			sender = pick(r, past[max(0, len(past)-3):]...)
		} else if r.IntN(20) == 0 {
			sender = pick(r, client{c.id, c.pid + 900, c.epoch}, client{c.id, c.pid, none}, client{"", c.pid, c.epoch}, newClient(c.id))
		}
		request := r.request(sender, protocol == 1 || protocol == 2 && r.IntN(2) == 0)
		theirs := retry(r, request, func(response kmsg.Response) bool {
			init, ok := response.(*kmsg.InitProducerIDResponse)
			return !ok || init.ErrorCode != kerr.ConcurrentTransactions.Code && !kerr.IsRetriable(kerr.ErrorForCode(init.ErrorCode))
		})
		retry(r, &kmsg.ListTransactionsRequest{StateFilters: []string{"PrepareCommit", "PrepareAbort"}},
			func(l *kmsg.ListTransactionsResponse) bool { return len(l.TransactionStates) == 0 })
		if fetch, ok := theirs.(*kmsg.FetchResponse); ok {
			fetch.Topics[0].Partitions[0].RecordBatches = nil
		}
		if diff := cmp.Diff(theirs, r.play(request), alike); diff != "" {
			r.Fatalf("%+v, as %+v: after %T%+v (-Kafka +ours)\n%s", r.byID[c.id], sender, request, request, diff)
		}
		steps = append(steps, step{request.Key(), request.GetVersion(), request.AppendTo(nil), theirs.AppendTo(nil)})
		if next := sender.after(theirs); next != sender {
			c, past = next, append(past, next)
		}
		r.pass(time.Millisecond)
	}
	// An open transaction would hold back every later fetch.
	last := newClient(c.id).init()
	theirs := retry(r, last, func(i *kmsg.InitProducerIDResponse) bool { return i.ErrorCode == 0 })
	r.play(last)
	return append(steps, step{last.Key(), last.Version, last.AppendTo(nil), theirs.AppendTo(nil)})
}

func pick[T any](r *recorder, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r *recorder) request(c client, isV2 bool) kmsg.Request {
	version := func(n int) int16 { return int16(r.IntN(n)) }
	switch n := r.IntN(24); {
	case n < 2 || c.pid == none:
		init := pick(r, c, c, newClient(c.id)).init()
		init.Version, init.TransactionTimeoutMillis = version(6), pick[int32](r, 800_000, 900_000, 900_000, 900_000, 900_000, 900_001, 0)
		return init
	case n < 6 || n < 8 && !isV2:
		return r.addition(c, isV2)
	case n < 9:
		return &kmsg.AddOffsetsToTxnRequest{
			Version: version(5), TransactionalID: c.id, ProducerID: c.pid, ProducerEpoch: c.epoch,
			Group: pick(r, "g", "h"),
		}
	case n < 13 && isV2:
		return c.end(5, r.IntN(2) == 0)
	case n < 13:
		return c.end(version(5), r.IntN(2) == 0)
	case n < 20 && c.id != "" && c.epoch != none:
		return r.write(c, isV2)
	case n == 20:
		return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{c.id, "nobody"}}
	case n == 21 && r.IntN(3) == 0:
		return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: apples.Topic, Partitions: []int32{0}}}}
	case n == 22 && r.replica(apples).LastStable(r.replica(apples).end) > 0:
		from := max(0, int64(r.replica(apples).LastStable(r.replica(apples).end))-1-r.Int64N(10))
		at := kmsg.FetchRequestTopicPartition{FetchOffset: from, PartitionMaxBytes: 1 << 20}
		return &kmsg.FetchRequest{
			Version: 4, ReplicaID: -1, MaxBytes: 1 << 20, IsolationLevel: 1,
			Topics: []kmsg.FetchRequestTopic{{Topic: apples.Topic, Partitions: []kmsg.FetchRequestTopicPartition{at}}},
		}
	}
	return &kmsg.ListTransactionsRequest{
		Version: 2, StateFilters: pick(r, nil, []string{"Ongoing", "Dead", "ongoing", "ongoing"}, []string{"CompleteAbort", "Empty"}, []string{"x"}),
		ProducerIDFilters: pick(r, nil, []int64{c.pid, c.pid, 1}), DurationFilterMillis: pick[int64](r, -1, -1, 1e9),
		TransactionalIDPattern: pick(r, nil, new(""), new("t1|t1."), new("t"), new("("), new(c.id)),
	}
}

func (r *recorder) addition(c client, isV2 bool) kmsg.Request {
	add := c.add(pick(r, []Partition{apples}, []Partition{apples}, []Partition{apples},
		[]Partition{apples, {"apples", 1}, pears}, []Partition{pears, pears},
		pick(r, nil, []Partition{apples, apples, {"pears", 2}}, []Partition{{"plums", 0}}, []Partition{{offsetsTopic, 0}, apples}))...)
	add.Version = int16(r.IntN(4))
	if verify := r.IntN(4) == 0; verify || isV2 {
		a := addition{TransactionalID: c.id, ProducerID: c.pid, ProducerEpoch: c.epoch, VerifyOnly: verify}
		for _, t := range add.Topics {
			a.Topics = append(a.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
		}
		return &kmsg.AddPartitionsToTxnRequest{Version: pick[int16](r, 4, 5), Transactions: []addition{a}}
	}
	return add
}

func (r *recorder) write(c client, isV2 bool) kmsg.Request {
	var sequence int32
	for _, d := range r.replica(apples).Describe()() {
		if d.ProducerID == c.pid && d.ProducerEpoch == int32(c.epoch) {
			sequence = d.LastSequence + 1
		}
	}
	data, _ := batch.Single(nil, 1)
	var b kmsg.RecordBatch
	_ = b.ReadFrom(data) // it was just written
	b.ProducerID, b.ProducerEpoch, b.Attributes = c.pid, c.epoch, pick[int16](r, 0x10, 0x10, 0x10, 0x10, 0x10, 0x10, 0x10, 0)
	b.FirstSequence = max(0, sequence+pick[int32](r, 0, 0, 0, 0, 0, 0, -1, 1))
	b.CRC = int32(batch.UpdateChecksum(0, b.AppendTo(nil)[batch.ChecksumStart:]))
	produce := &kmsg.ProduceRequest{Version: pick[int16](r, 9, 11), TransactionID: &c.id, Acks: -1, TimeoutMillis: 30_000}
	produce.Topics = []kmsg.ProduceRequestTopic{{Topic: apples.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.AppendTo(nil)}}}}
	if isV2 {
		produce.Version = 12
	}
	return produce
}
