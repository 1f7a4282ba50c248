package protocol

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func produceRequest(version int16, records []byte) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{
		Version: version, TransactionID: new("transaction"), Acks: -1, TimeoutMillis: 1500,
		Topics: []kmsg.ProduceRequestTopic{
			{Topic: "first", TopicID: [16]byte{1}, Partitions: []kmsg.ProduceRequestTopicPartition{
				{Partition: 7, Records: records}, {Partition: 8}, {Partition: 9, Records: []byte{}},
			}},
			{Topic: "second", TopicID: [16]byte{2}, Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)},
		},
	}
	for _, tags := range []*kmsg.Tags{&request.UnknownTags, &request.Topics[0].UnknownTags, &request.Topics[0].Partitions[0].UnknownTags} {
		tags.Set(99, []byte("unknown"))
	}
	return request
}

func TestProduceIsWhatKmsgDecodes(t *testing.T) {
	for version := range new(kmsg.ProduceRequest).MaxVersion() + 1 {
		sent := produceRequest(version, []byte("records"))
		want := &kmsg.ProduceRequest{Version: version}
		must(t, want.ReadFrom(sent.AppendTo(nil)))
		frame := frameOf(sent)
		got, err := decode(frame)
		must(t, err)
		if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(kmsg.Tags{})); diff != "" {
			t.Errorf("v%d: %s", version, diff)
		}
		for size := len(frame) - 1; size >= 4; size-- {
			if _, err := decode(sized(frame[:size])); !errors.Is(err, ErrMalformed) {
				t.Errorf("v%d, cut to %d of %d bytes: %v", version, size, len(frame), err)
			}
		}
	}
}

func TestProduceThatLiesAboutItsTopicsAllocatesLittle(t *testing.T) {
	frame := frameOf(&kmsg.ProduceRequest{Version: 3})
	copy(frame[len(frame)-4:], "\x00\x10\x00\x00")
	frame = sized(append(frame, make([]byte, 1<<20)...))
	var err error
	allocated := allocatedBy(func() { _, err = decode(frame) })
	if !errors.Is(err, ErrMalformed) || allocated > uint64(6*len(frame)) {
		t.Errorf("%d bytes allocated, and the error is %v", allocated, err)
	}
}
