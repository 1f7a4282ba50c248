package broker

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"millrace/broker/acl"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/protocol/batch"
)

// parallelTrims lets the partitions of one request share their syncs.
const parallelTrims = 32

// deleteRecords answers once the new start is durable. The files go at the next background sync.
func (c *conn) deleteRecords(request *kmsg.DeleteRecordsRequest, response *kmsg.DeleteRecordsResponse) {
	ctx, cancel := c.within(request.TimeoutMillis)
	defer cancel()
	view := c.partitions.View()
	var all errgroup.Group
	all.SetLimit(parallelTrims)
	for _, asked := range request.Topics {
		replies := make([]kmsg.DeleteRecordsResponseTopicPartition, len(asked.Partitions))
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: replies})
		denial := c.require(topicDelete, asked.Topic)
		for i, p := range asked.Partitions {
			all.Go(func() error {
				start, err := batch.Offset(-1), denial
				if err == nil {
					start, err = trim(ctx, view.Topic(asked.Topic), p)
					c.changed(acl.Topic, asked.Topic, fmt.Sprintf("delete the records of partition %d before offset %d", p.Partition, max(p.Offset, int64(start))), err)
				}
				replies[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: int64(start), ErrorCode: codeOf(err)}
				return nil
			})
		}
	}
	_ = all.Wait() // each reply has its own error
}

func trim(ctx context.Context, t *partition.Topic, asked kmsg.DeleteRecordsRequestTopicPartition) (batch.Offset, error) {
	r, err := t.Replica(asked.Partition)
	if err != nil {
		return -1, err
	}
	if metadata.IsInternal(t.Name) {
		return -1, kerr.InvalidTopicException
	}
	if t.Config.Compact && !t.Config.Delete {
		return -1, kerr.PolicyViolation
	}
	awaitLoneWrites(ctx, r)
	receipt, err := r.Trim(batch.Offset(asked.Offset))
	if err == nil {
		err = receipt.Wait(ctx)
	}
	if err != nil {
		return -1, err
	}
	return r.Status().Start, nil
}
