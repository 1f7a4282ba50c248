package records

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/console/client"
	"millrace/broker/console/webapi"
	"millrace/protocol/batch"
)

// newRecord's bytes are base64 in JSON, or null.
type newRecord struct {
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition"`       // without one it goes where Kafka's producer would send its key
	Producer  *int64 `json:"producer,string"` // from NewProducer; with it, the partition stores the record once however often it is sent
	Key       []byte `json:"key"`
	Value     []byte `json:"value"`
	Headers   []struct {
		Key   string `json:"key"`
		Value []byte `json:"value"`
	} `json:"headers"`
	KeySchema   *encoding `json:"keySchema"`
	ValueSchema *encoding `json:"valueSchema"`
}

type producedReply struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

// Produce stores one record.
func (a API) Produce(ctx context.Context, r *http.Request) (reply producedReply, err error) {
	asked, err := webapi.Body[newRecord](r)
	if err == nil {
		err = a.applySchemas(ctx, &asked)
	}
	if err != nil {
		return reply, err
	}
	to, leader, err := a.route(ctx, asked)
	if err != nil {
		return reply, err
	}
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: client.WriteMillis, Topics: []kmsg.ProduceRequestTopic{{
		Topic: to.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: to.Number, Records: asked.encode(time.Now())}},
	}}}
	response, err := client.Ask[*kmsg.ProduceResponse](ctx, a.Client, leader, request)
	if err != nil {
		return reply, err
	}
	stored := response.Topics[0].Partitions[0]
	return producedReply{to.Number, stored.BaseOffset}, client.KafkaError(stored.ErrorCode, stored.ErrorMessage, to.String())
}

// route chooses a record's partition, and finds its leader.
func (a API) route(ctx context.Context, asked newRecord) (to client.Partition, leader int32, err error) {
	t, _, err := a.DescribeTopic(ctx, asked.Topic)
	if err != nil {
		return to, client.NoLeader, err
	}
	to = client.Partition{Topic: asked.Topic, Number: asked.choose(len(t.Partitions))}
	if to.Number < 0 || int(to.Number) >= len(t.Partitions) {
		return to, client.NoLeader, webapi.Failf(http.StatusNotFound, "%s does not exist", to)
	}
	leader = t.Partitions[to.Number].Leader
	if leader == client.NoLeader {
		return to, client.NoLeader, webapi.Failf(http.StatusServiceUnavailable, "%s has no leader", to)
	}
	return to, leader, nil
}

type producerReply struct {
	Producer  int64 `json:"producer,string"` // JavaScript's numbers have too few bits
	Partition int32 `json:"partition"`
}

// NewProducer gives one record an idempotent producer and a partition. It stores nothing, so the page has both before
// the record can be in doubt, and can send it again.
func (a API) NewProducer(ctx context.Context, r *http.Request) (reply producerReply, err error) {
	asked, err := webapi.Body[newRecord](r)
	if err == nil {
		err = a.applySchemas(ctx, &asked) // the encoded key chooses the partition
	}
	if err != nil {
		return reply, err
	}
	to, _, err := a.route(ctx, asked)
	if err != nil {
		return reply, err
	}
	response, err := client.Ask[*kmsg.InitProducerIDResponse](ctx, a.Client, a.Self(), kmsg.NewPtrInitProducerIDRequest())
	if err != nil {
		return reply, err
	}
	err = client.KafkaError(response.ErrorCode, nil, "cannot get a producer id for "+to.String())
	return producerReply{response.ProducerID, to.Number}, err
}

func (n newRecord) choose(partitions int) int32 {
	switch {
	case n.Partition != nil:
		return *n.Partition
	case n.Key != nil:
		return int32(kgo.StickyKeyPartitioner(nil).ForTopic(n.Topic).Partition(&kgo.Record{Key: n.Key}, partitions))
	}
	return rand.Int32N(int32(partitions))
}

// encode makes a batch by way of kmsg, since batch.Builder knows no headers.
func (n newRecord) encode(now time.Time) []byte {
	record := kmsg.Record{Key: n.Key, Value: n.Value}
	for _, h := range n.Headers {
		record.Headers = append(record.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
	}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // a length of 0 takes one byte
	whole := kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: now.UnixMilli(), MaxTimestamp: now.UnixMilli(),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: record.AppendTo(nil),
	}
	if n.Producer != nil {
		whole.ProducerID, whole.ProducerEpoch, whole.FirstSequence = *n.Producer, 0, 0
	}
	const uncounted = 12 // the base offset and the length itself
	whole.Length = int32(batch.HeaderSize - uncounted + len(whole.Records))
	data := whole.AppendTo(nil)
	binary.BigEndian.PutUint32(data[batch.ChecksumStart-4:], batch.UpdateChecksum(0, data[batch.ChecksumStart:]))
	return data
}
