package protocol

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// decodeProduce stands in for kmsg's decoder, which can allocate eighty times a frame's size, and
// Produce frames may be large.
func decodeProduce(request *kmsg.ProduceRequest, fields *kbin.Reader, maxEntries int) error {
	d := produceDecoder{fields, request.IsFlexible(), maxEntries}
	if request.Version >= 3 {
		request.TransactionID = pick(d.flexible, d.CompactNullableString, d.NullableString)
	}
	request.Acks, request.TimeoutMillis = d.Int16(), d.Int32()
	request.Topics = make([]kmsg.ProduceRequestTopic, d.count())
	for i := range request.Topics {
		topic := &request.Topics[i]
		if request.Version >= 13 {
			topic.TopicID = d.Uuid()
		} else {
			topic.Topic = pick(d.flexible, d.CompactString, d.String)
		}
		topic.Partitions = make([]kmsg.ProduceRequestTopicPartition, d.count())
		for j := range topic.Partitions {
			topic.Partitions[j].Partition = d.Int32()
			topic.Partitions[j].Records = pick(d.flexible, d.CompactNullableBytes, d.NullableBytes)
			d.tags()
		}
		d.tags()
	}
	d.tags()
	if d.allowance < 0 {
		return tooManyEntries(maxEntries)
	}
	return d.Complete()
}

type produceDecoder struct {
	*kbin.Reader
	flexible  bool
	allowance int
}

func (d *produceDecoder) count() int {
	n := max(0, int(pick(d.flexible, d.CompactArrayLen, d.ArrayLen)))
	if d.allowance -= n; d.allowance < 0 {
		return 0
	}
	return n
}

func (d *produceDecoder) tags() {
	if d.flexible {
		skipTags(d.Reader)
	}
}

func pick[T any](flexible bool, compact, classic func() T) T {
	if flexible {
		return compact()
	}
	return classic()
}
