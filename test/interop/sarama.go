package interop

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

// Sarama is IBM/sarama at its default protocol level, that of Kafka 2.8. It leaves a batch's
// maximum timestamp for the broker to fill in.
var Sarama = Client{
	Name: "sarama", Codecs: AllCodecs, Write: eachLoad(saramaWrite), Read: saramaRead,
	Join: saramaJoin, Protocols: []Protocol{Classic},
}

func saramaWrite(_ context.Context, addr string, load Load) (err error) {
	config := sarama.NewConfig()
	config.Producer.Compression = sarama.CompressionCodec(load.Codec.number())
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	// sarama has no flush. It compresses even the smallest batch, so it may cut them where it likes.
	config.Producer.Flush.Frequency = 5 * time.Millisecond
	producer, err := sarama.NewSyncProducer([]string{addr}, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, producer.Close()) }()
	for _, batch := range load.Batches {
		var messages []*sarama.ProducerMessage
		for _, r := range batch {
			m := &sarama.ProducerMessage{
				Topic: load.Topic, Partition: load.Index, Timestamp: time.UnixMilli(r.TimestampMillis),
				Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value),
			}
			for _, h := range r.Headers {
				m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
			}
			messages = append(messages, m)
		}
		if err := producer.SendMessages(messages); err != nil {
			return err
		}
	}
	return nil
}

func saramaRead(ctx context.Context, addr string, partitions []Partition) (fetched []Fetched, err error) {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	config.Consumer.MaxWaitTime = 10 * time.Millisecond // closing a partition waits out its last fetch
	client, err := sarama.NewClient([]string{addr}, config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	for _, p := range partitions {
		some, err := saramaReadPartition(ctx, client, p)
		if err != nil {
			return nil, fmt.Errorf("%v: %w", p, err)
		}
		fetched = append(fetched, some...)
	}
	return fetched, nil
}

func saramaReadPartition(ctx context.Context, client sarama.Client, p Partition) (fetched []Fetched, err error) {
	end, err := client.GetOffset(p.Topic, p.Index, sarama.OffsetNewest)
	if err != nil {
		return nil, err
	}
	consumer, err := sarama.NewConsumerFromClient(client)
	if err != nil {
		return nil, err
	}
	stream, err := consumer.ConsumePartition(p.Topic, p.Index, sarama.OffsetOldest)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stream.Close(), consumer.Close()) }()
	for next := int64(0); next < end; {
		select {
		case m, open := <-stream.Messages():
			if !open {
				return nil, fmt.Errorf("the consumer stopped at offset %d", next)
			}
			record := Record{Key: m.Key, Value: m.Value, TimestampMillis: m.Timestamp.UnixMilli()}
			for _, h := range m.Headers {
				record.Headers = append(record.Headers, Header{string(h.Key), h.Value})
			}
			fetched, next = append(fetched, Fetched{p, m.Offset, record}), m.Offset+1
		case failure := <-stream.Errors():
			return nil, fmt.Errorf("at offset %d: %w", next, failure)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return fetched, nil
}

func saramaJoin(ctx context.Context, m Membership, got func(int32, int64)) (err error) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial, config.Consumer.Offsets.AutoCommit.Interval = sarama.OffsetOldest, commitInterval
	config.Consumer.Group.Session.Timeout, config.Consumer.Group.Heartbeat.Interval = sessionTimeout, heartbeatInterval
	config.Consumer.Group.Rebalance.Retry.Backoff, config.Consumer.Retry.Backoff = heartbeatInterval, heartbeatInterval
	member, err := sarama.NewConsumerGroup(m.Seeds, m.Group, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, member.Close()) }()
	for ctx.Err() == nil {
		_ = member.Consume(ctx, []string{m.Topic}, saramaHandler(got)) // it returns at each rebalance or failure
	}
	return nil
}

type saramaHandler func(int32, int64)

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error { return nil }

func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (got saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		got(message.Partition, message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}
