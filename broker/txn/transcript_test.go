package txn

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/protocol/batch"
)

// transcriptFile holds what Apache Kafka 4.4.0 answered and wrote. TestRecordKafka makes it.
const transcriptFile = "testdata/kafka-4.4.0.json.gz"

type transcript struct {
	Steps   []step
	Log     []machine.Record
	Markers []batch.Batch // of the partition apples
}

type step struct {
	Key, Version      int16
	Request, Response []byte
}

// play also serves the requests that go to partitions.
func (h *harness) play(request kmsg.Request) kmsg.Response {
	switch r := request.(type) {
	case *kmsg.ProduceRequest:
		asked, answer := r.Topics[0].Partitions[0], kmsg.ProduceResponseTopicPartition{}
		header, _ := batch.ParseHeader(asked.Records)
		offset, code := h.produce(r.Version, *r.TransactionID, Partition{r.Topics[0].Topic, asked.Partition}, header)
		answer.BaseOffset, answer.ErrorCode = int64(offset), code
		return &kmsg.ProduceResponse{
			Version: r.Version,
			Topics:  []kmsg.ProduceResponseTopic{{Partitions: []kmsg.ProduceResponseTopicPartition{answer}}},
		}
	case *kmsg.DescribeProducersRequest:
		answer := kmsg.DescribeProducersResponseTopicPartition{ActiveProducers: h.replica(apples).Describe()()}
		return &kmsg.DescribeProducersResponse{Topics: []kmsg.DescribeProducersResponseTopic{{
			Topic:      apples.Topic,
			Partitions: []kmsg.DescribeProducersResponseTopicPartition{answer},
		}}}
	case *kmsg.FetchRequest:
		p := h.replica(apples)
		answer := kmsg.FetchResponseTopicPartition{HighWatermark: int64(p.end), LastStableOffset: int64(p.LastStable(p.end))}
		for aborted := range p.Aborted().Overlapping(batch.Offset(r.Topics[0].Partitions[0].FetchOffset), p.LastStable(p.end)) {
			answer.AbortedTransactions = append(answer.AbortedTransactions,
				kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: aborted.ProducerID, FirstOffset: int64(aborted.First)})
		}
		return &kmsg.FetchResponse{Version: r.Version, Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{answer}}}}
	}
	return h.ask(request)
}

func unordered[T any]() cmp.Option {
	return cmpopts.SortSlices(func(a, b T) bool { return fmt.Sprint(a) < fmt.Sprint(b) })
}

// alike ignores clock readings, the order of hash tables, and what partitions add to the answers.
var alike = cmp.Options{
	cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(kmsg.Tags{}),
	unordered[string](), unordered[int32](), unordered[listed](), unordered[addedCode](), unordered[addedTopic](),
	unordered[kmsg.AddPartitionsToTxnResponseTopic](), unordered[kmsg.AddPartitionsToTxnResponseTopicPartition](),
	unordered[kmsg.DescribeTransactionsResponseTransactionStateTopic](), unordered[kmsg.DescribeProducersResponseTopicPartitionActiveProducer](),
	cmp.FilterPath(func(p cmp.Path) bool {
		return p.Last().String() == ".StartTimestamp" || p.Last().String() == ".LastTimestamp"
	},
		cmp.Comparer(func(a, b int64) bool { return min(a, 1e12) == min(b, 1e12) })),
	cmp.Transformer("produce", func(t kmsg.ProduceResponseTopic) [2]int64 {
		return [2]int64{int64(t.Partitions[0].ErrorCode), t.Partitions[0].BaseOffset}
	}),
	cmp.Transformer("fetch", func(t kmsg.FetchResponseTopic) []any {
		return []any{t.Partitions[0].HighWatermark, t.Partitions[0].LastStableOffset, t.Partitions[0].AbortedTransactions}
	}),
}

func readTranscript(t *testing.T) (recorded transcript) {
	data, err := os.ReadFile(transcriptFile)
	if err != nil {
		t.Fatal(err)
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	if err := json.NewDecoder(unzipped).Decode(&recorded); err != nil {
		t.Fatal(err)
	}
	return recorded
}

// timeless decodes a log, without the records and fields that only one side needs.
func timeless(t *testing.T, log []machine.Record) map[string][]status {
	all := map[string][]status{}
	for _, r := range log {
		s, err := decode(r.Value)
		if err != nil {
			t.Fatal(err)
		}
		s.leaderEpochs = leaderEpochs{}
		earlier := all[string(r.Key)]
		if n := len(earlier) - 1; n >= 0 && earlier[n].state == completeAbort && s.state == empty {
			earlier = earlier[:n] // an InitProducerID may have passed through it
		}
		s.started, s.updated = min(s.started, 0), 0
		if !s.prepared() || len(s.partitions) > 0 {
			all[string(r.Key)] = append(earlier, s)
		}
	}
	return all
}

func TestRepliesRecordsAndMarkersAreKafkas(t *testing.T) {
	recorded, h := readTranscript(t), newDurableHarness(t)
	h.firstEpoch = 0 // as in the recording
	for i, s := range recorded.Steps {
		request := kmsg.RequestForKey(s.Key)
		request.SetVersion(s.Version)
		if err := request.ReadFrom(s.Request); err != nil {
			t.Fatal(err)
		}
		ours := h.play(request)
		if diff := cmp.Diff(decodeResponse(t, ours, s.Response), ours, alike); diff != "" {
			t.Fatalf("step %d, %+v (-Kafka +ours)\n%s", i, request, diff)
		}
		for _, unsaved := range h.byID { // without letting transactions time out
			if unsaved.unsaved {
				h.save(unsaved, unsaved.status)
				h.take(h.takeResult())
			}
		}
		h.pass(time.Millisecond)
	}
	equal(t, timeless(t, h.log), timeless(t, recorded.Log))
	equal(t, len(h.replica(apples).markers), len(recorded.Markers))
	for i, theirs := range recorded.Markers {
		stored, _ := theirs.Verify()
		header, _ := h.replica(apples).markers[i].Verify()
		m, _, _ := h.replica(apples).markers[i].Marker(header)
		rebuilt, _ := m.Batch(header.ProducerID, header.ProducerEpoch, stored.MaxTimestamp, false)
		rebuilt.Stamp(header.BaseOffset, 0)
		equal(t, rebuilt, theirs)
	}
}

func TestKafkasRecordsEncodeToTheSameBytes(t *testing.T) {
	states := map[kmsg.TransactionState]bool{}
	for _, r := range readTranscript(t).Log {
		if s, _ := decode(r.Value); len(s.partitions) < 2 { // more have no one order
			equal(t, s.encode(), r.Value)
			states[s.state] = true
		}
	}
	equal(t, len(states), 6)
}
