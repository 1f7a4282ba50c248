package protocol

import (
	"bytes"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func readFrame(frame []byte, maxEntries int) (Request, error) {
	r := NewReader(bytes.NewReader(frame), len(frame))
	r.MaxEntries = maxEntries
	h, err := r.ReadHeader()
	if err != nil {
		return Request{}, err
	}
	return r.ReadBody(h)
}

func TestNestedArraysCountTogetherAndBytesDoNot(t *testing.T) {
	for _, request := range []kmsg.Request{
		&kmsg.OffsetFetchRequest{Version: 5, Topics: []kmsg.OffsetFetchRequestTopic{{Partitions: make([]int32, 4)}, {Partitions: make([]int32, 4)}}},
		&kmsg.JoinGroupRequest{Version: 9, Protocols: append(make([]kmsg.JoinGroupRequestProtocol, 9), kmsg.JoinGroupRequestProtocol{Metadata: make([]byte, 99)})},
	} {
		for limit, want := range map[int]error{10: nil, 9: errTooManyEntries} {
			r, err := readFrame(frameOf(request), limit)
			if err == nil {
				_, err = r.Decode()
			}
			if !errors.Is(err, want) {
				t.Errorf("%T with a limit of %d: %v", request, limit, err)
			}
		}
	}
}

func FuzzProduceEntriesAreThoseDecoded(f *testing.F) {
	for version := int16(3); version <= 13; version++ {
		topic := kmsg.ProduceRequestTopic{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: []byte("abc")}, {}}}
		f.Add(frameOf(&kmsg.ProduceRequest{Version: version, TransactionID: new("id"), Topics: []kmsg.ProduceRequestTopic{topic, topic}}))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		r, err := readFrame(frame, 100)
		if err != nil || r.Key != kmsg.Produce {
			return
		}
		counted := r.ProduceEntries()
		request, err := r.Decode()
		if err != nil {
			return
		}
		decoded := 0
		for _, topic := range request.(*kmsg.ProduceRequest).Topics {
			decoded += 1 + len(topic.Partitions)
		}
		if counted != decoded {
			t.Errorf("counted %d entries and decoded %d", counted, decoded)
		}
	})
}

func TestCountingProduceEntriesAllocatesNothing(t *testing.T) {
	topic := kmsg.ProduceRequestTopic{Topic: "topic", Partitions: make([]kmsg.ProduceRequestTopicPartition, 2)}
	r, err := readFrame(frameOf(&kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{topic}}), 100)
	if n := testing.AllocsPerRun(10, func() { r.ProduceEntries() }); err != nil || n != 0 {
		t.Errorf("%v allocations, %v", n, err)
	}
}
