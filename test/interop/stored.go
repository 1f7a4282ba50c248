package interop

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	codecMask = 0b111 // of a batch's attributes
	// batchPrefixBytes is the base offset and the length, which a batch's length does not count.
	batchPrefixBytes = 12
	// sampleMaxBytes is several times what one partition's samples take.
	sampleMaxBytes = 1 << 20
)

// storedBatches returns a partition's samples, undecoded, as one Fetch gives them.
func storedBatches(ctx context.Context, client *kgo.Client, p Partition) ([]kmsg.RecordBatch, error) {
	id, err := topicID(ctx, client, p.Topic)
	if err != nil {
		return nil, err
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.PartitionMaxBytes = p.Index, sampleMaxBytes
	topic := kmsg.NewFetchRequestTopic()
	topic.Topic, topic.TopicID, topic.Partitions = p.Topic, id, append(topic.Partitions, wanted)
	request := kmsg.NewPtrFetchRequest()
	request.Topics = append(request.Topics, topic)
	reply, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return nil, err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return nil, fmt.Errorf("the reply is not for one partition: %+v", reply)
	}
	fetched := reply.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(fetched.ErrorCode); err != nil {
		return nil, err
	}
	var batches []kmsg.RecordBatch
	for rest := fetched.RecordBatches; len(rest) > 0; {
		batch := kmsg.NewRecordBatch()
		if err := batch.ReadFrom(rest); err != nil {
			return nil, fmt.Errorf("batch %d: %w", len(batches), err)
		}
		batches, rest = append(batches, batch), rest[batchPrefixBytes+batch.Length:]
	}
	return batches, nil
}

func topicID(ctx context.Context, client *kgo.Client, name string) ([16]byte, error) {
	topic := kmsg.NewMetadataRequestTopic()
	topic.Topic = &name
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = append(request.Topics, topic)
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return [16]byte{}, err
	}
	if len(reply.Topics) != 1 {
		return [16]byte{}, fmt.Errorf("metadata for %d topics, want 1", len(reply.Topics))
	}
	return reply.Topics[0].TopicID, kerr.ErrorForCode(reply.Topics[0].ErrorCode)
}
