package load

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Topic is a topic on a broker that leads all of its partitions.
type Topic struct {
	Addr       string
	Name       string
	Partitions int
}

// Create makes the topic and returns once every partition serves. It waits for a broker that is
// still starting.
func (t Topic) Create(ctx context.Context) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = t.Name, int32(t.Partitions), 1
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Version, request.Topics = createTopicsVersion, []kmsg.CreateTopicsRequestTopic{topic}
	err := whenReady(ctx, t.Addr, func(c *conn) error {
		reply, err := call[*kmsg.CreateTopicsResponse](c, request)
		for _, topic := range reply.Topics {
			err = errors.Join(err, kerr.ErrorForCode(topic.ErrorCode))
		}
		return err
	})
	if err == nil {
		err = whenReady(ctx, t.Addr, t.checkLeaders)
	}
	if err != nil {
		return fmt.Errorf("create topic %s: %w", t.Name, err)
	}
	return nil
}

// checkLeaders asks each partition for its end. Kafka answers CreateTopics, and even Metadata,
// before it has opened the logs.
func (t Topic) checkLeaders(c *conn) error {
	const latest = -1
	topic := kmsg.NewListOffsetsRequestTopic()
	topic.Topic = t.Name
	for i := range int32(t.Partitions) {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = i, latest
		topic.Partitions = append(topic.Partitions, p)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Version, request.Topics = listOffsetsVersion, []kmsg.ListOffsetsRequestTopic{topic}
	reply, err := call[*kmsg.ListOffsetsResponse](c, request)
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				return kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return err
}

// Delete asks for the topic's deletion. The broker may remove the files later.
func (t Topic) Delete(ctx context.Context) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Version, request.TopicNames = deleteTopicsVersion, []string{t.Name}
	err := once(ctx, t.Addr, func(c *conn) error {
		reply, err := call[*kmsg.DeleteTopicsResponse](c, request)
		for _, topic := range reply.Topics {
			err = errors.Join(err, kerr.ErrorForCode(topic.ErrorCode))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("delete topic %s: %w", t.Name, err)
	}
	return nil
}

// once runs step on a connection of its own.
func once(ctx context.Context, addr string, step func(*conn) error) error {
	c, err := dial(ctx, addr)
	if err != nil {
		return err
	}
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	return step(c)
}

// whenReady repeats step for as long as it fails in the way that a starting broker does.
func whenReady(ctx context.Context, addr string, step func(*conn) error) error {
	for start := time.Now(); ; {
		err := once(ctx, addr, step)
		starting := kerr.IsRetriable(err) || errors.Is(err, syscall.ECONNREFUSED) ||
			errors.Is(err, kerr.InvalidReplicationFactor) // Kafka's broker has not yet joined its controller
		if !starting || time.Since(start) > patience {
			return err
		}
		// Pausing for a hundredth of the time so far adds at most 1% to a measured start-up, and
		// takes little CPU from a slow one.
		time.Sleep(max(time.Millisecond, time.Since(start)/100))
	}
}
