package interop

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
)

// KafkaGo is segmentio/kafka-go, through its Writer and Reader. The Reader sends the oldest
// request versions of any client here.
var KafkaGo = Client{
	Name: "kafka-go", Codecs: AllCodecs, Write: eachLoad(kafkaGoWrite), Read: kafkaGoRead,
	Join: kafkaGoJoin, Protocols: []Protocol{Classic},
	ReadLimits: []Limit{EmptyIsNull},
}

func kafkaGoWrite(ctx context.Context, addr string, load Load) (err error) {
	transport := &kafka.Transport{} // the default one keeps its connections and metadata for good
	defer transport.CloseIdleConnections()
	writer := &kafka.Writer{
		Addr: kafka.TCP(addr), Transport: transport, Topic: load.Topic,
		Balancer:     kafka.BalancerFunc(func(kafka.Message, ...int) int { return int(load.Index) }),
		Compression:  kafka.Compression(load.Codec.number()),
		RequiredAcks: kafka.RequireAll,
		BatchSize:    1000, BatchTimeout: time.Millisecond,
	}
	defer func() { err = errors.Join(err, writer.Close()) }()
	for _, batch := range load.Batches {
		var messages []kafka.Message
		for _, r := range batch {
			m := kafka.Message{Key: r.Key, Value: r.Value, Time: time.UnixMilli(r.TimestampMillis)}
			for _, h := range r.Headers {
				m.Headers = append(m.Headers, kafka.Header(h))
			}
			messages = append(messages, m)
		}
		if err := writer.WriteMessages(ctx, messages...); err != nil {
			return err
		}
	}
	return nil
}

func kafkaGoRead(ctx context.Context, addr string, partitions []Partition) ([]Fetched, error) {
	var fetched []Fetched
	for _, p := range partitions {
		some, err := kafkaGoReadPartition(ctx, addr, p)
		if err != nil {
			return nil, fmt.Errorf("%v: %w", p, err)
		}
		fetched = append(fetched, some...)
	}
	return fetched, nil
}

func kafkaGoReadPartition(ctx context.Context, addr string, p Partition) (fetched []Fetched, err error) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{addr}, Topic: p.Topic, Partition: int(p.Index),
		ReadLagInterval: -1,
		MaxWait:         50 * time.Millisecond, // Close waits out the last fetch
	})
	defer func() { err = errors.Join(err, reader.Close()) }()
	unread, err := reader.ReadLag(ctx)
	if err != nil {
		return nil, err
	}
	for range unread {
		m, err := reader.ReadMessage(ctx)
		if err != nil {
			return nil, err
		}
		record := Record{Key: m.Key, Value: m.Value, TimestampMillis: m.Time.UnixMilli()}
		for _, h := range m.Headers {
			record.Headers = append(record.Headers, Header(h))
		}
		fetched = append(fetched, Fetched{p, m.Offset, record})
	}
	return fetched, nil
}

func kafkaGoJoin(ctx context.Context, m Membership, got func(int32, int64)) (err error) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: m.Seeds, GroupID: m.Group, Topic: m.Topic, MaxWait: heartbeatInterval, JoinGroupBackoff: heartbeatInterval,
		SessionTimeout: sessionTimeout, RebalanceTimeout: sessionTimeout, HeartbeatInterval: heartbeatInterval, CommitInterval: commitInterval,
	})
	defer func() { err = errors.Join(err, reader.Close()) }()
	for ctx.Err() == nil {
		if message, err := reader.FetchMessage(ctx); err == nil { // after an error it joins again by itself
			got(int32(message.Partition), message.Offset)
			_ = reader.CommitMessages(ctx, message) // it only queues, until ctx ends
		}
	}
	return nil
}
