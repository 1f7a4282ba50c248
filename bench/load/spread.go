package load

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Spread is many partitions in topics of equal size, each with a replica on every node.
type Spread struct {
	Prefix             string // of the topics' names
	Topics, Partitions int    // the latter in each topic
	Addrs              map[int32]string
}

// Partition names one partition.
type Partition struct {
	Topic  string
	Number int32
}

// Size is the number of partitions in all.
func (s Spread) Size() int { return s.Topics * s.Partitions }

func (s Spread) name(topic int) string { return fmt.Sprint(s.Prefix, topic) }

// Sample picks up to n partitions at even distances, from each node's leaders in turn.
func (s Spread) Sample(n int) (sample []Partition) {
	n = min(n, s.Size())
	for i := range n {
		at := i*s.Size()/n + i%min(len(s.Addrs), s.Size()/n)
		sample = append(sample, Partition{s.name(at / s.Partitions), int32(at % s.Partitions)})
	}
	return sample
}

// Create sends one CreateTopics request. The partitions may not serve yet when it returns.
func (s Spread) Create(ctx context.Context, node int32) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Version, request.TimeoutMillis = createTopicsVersion, int32(replyTimeout.Milliseconds()/2)
	for i := range s.Topics {
		request.Topics = append(request.Topics,
			kmsg.CreateTopicsRequestTopic{Topic: s.name(i), NumPartitions: int32(s.Partitions), ReplicationFactor: int16(len(s.Addrs))})
	}
	return s.ask(ctx, node, func(c *conn) error {
		reply, err := call[*kmsg.CreateTopicsResponse](c, request)
		for _, t := range reply.Topics {
			if t.ErrorCode != 0 && t.ErrorCode != kerr.RequestTimedOut.Code {
				return fmt.Errorf("create topic %s: %w", t.Topic, withMessage(t.ErrorCode, t.ErrorMessage))
			}
		}
		return err
	})
}

func withMessage(code int16, message *string) error {
	if message == nil {
		return kerr.ErrorForCode(code)
	}
	return fmt.Errorf("%s: %w", *message, kerr.ErrorForCode(code))
}

func (s Spread) ask(ctx context.Context, node int32, step func(*conn) error) error {
	return new(Topic).once(ctx, s.Addrs[node], step)
}

// Leaders asks one node for the partitions that each node leads, topic by topic. It fails unless every partition has
// one of the live nodes for its leader, and at least inSync replicas in sync.
func (s Spread) Leaders(ctx context.Context, node int32, live []int32, inSync int) (map[int32][]Partition, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Version = metadataVersion
	for i := range s.Topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: new(s.name(i))})
	}
	led := map[int32][]Partition{}
	err := s.ask(ctx, node, func(c *conn) error {
		reply, err := call[*kmsg.MetadataResponse](c, request)
		if err != nil {
			return err
		}
		leaderless, short := s.Size(), 0
		for _, t := range reply.Topics {
			for _, p := range t.Partitions {
				if !slices.Contains(live, p.Leader) {
					continue
				}
				leaderless--
				led[p.Leader] = append(led[p.Leader], Partition{*t.Topic, p.Partition})
				if len(p.ISR) < inSync {
					short++
				}
			}
		}
		if leaderless+short > 0 {
			return fmt.Errorf("node %d sees %d partitions with no leader, and %d more with too few replicas in sync", node, leaderless, short)
		}
		return nil
	})
	return led, err
}

// Fill writes one record to each partition.
func (s Spread) Fill(ctx context.Context, led map[int32][]Partition) error {
	const partitionsPerRequest = 500
	for node, partitions := range led {
		err := s.ask(ctx, node, func(c *conn) error {
			for some := range slices.Chunk(partitions, partitionsPerRequest) {
				if _, err := produceOne(c, some...); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("write to the partitions of node %d: %w", node, err)
		}
	}
	return nil
}

// produceOne writes a small record to each partition with acks=all, and returns the offset of the last.
func produceOne(c *conn, partitions ...Partition) (offset int64, err error) {
	request := kmsg.NewPtrProduceRequest()
	request.Version, request.Acks, request.TimeoutMillis = produceVersion, -1, 30_000
	for _, p := range partitions {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.Topic {
			request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: p.Topic})
		}
		t := &request.Topics[len(request.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p.Number, Records: smallBatch()})
	}
	reply, err := call[*kmsg.ProduceResponse](c, request)
	if err != nil {
		return 0, err
	}
	answered := 0
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				return 0, withMessage(p.ErrorCode, p.ErrorMessage)
			}
			offset, answered = p.BaseOffset, answered+1
		}
	}
	if answered != len(partitions) {
		return 0, errors.New("a Produce reply leaves out partitions")
	}
	return offset, nil
}
