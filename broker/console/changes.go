package console

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/metadata"
	"millrace/protocol/batch"
)

// newTopic takes the broker's default for a number that is left out.
type newTopic struct {
	Name       string            `json:"name"`
	Partitions *int32            `json:"partitions"`
	Replicas   *int16            `json:"replicas"`
	Settings   map[string]string `json:"settings"`
}

type createdReply struct {
	Name       string `json:"name"`
	Partitions int32  `json:"partitions"`
}

func (s *server) createTopic(ctx context.Context, r *http.Request) (reply createdReply, err error) {
	asked, err := body[newTopic](r)
	if err == nil {
		err = checkTopicName(asked.Name)
	}
	if err != nil {
		return reply, err
	}
	if metadata.IsInternal(asked.Name) {
		return reply, failf(http.StatusBadRequest, "%s is internal: brokers create it themselves, with the settings that it needs",
			topicSubject(asked.Name))
	}
	if err := s.checkMinInSync(ctx, asked); err != nil {
		return reply, err
	}
	created, err := s.askToCreate(ctx, asked, false)
	return createdReply{created.Topic, created.NumPartitions}, err
}

// checkMinInSync refuses a min.insync.replicas that the topic could never meet. CreateTopics accepts one, as Kafka's does.
func (s *server) checkMinInSync(ctx context.Context, asked newTopic) error {
	minimum, _ := strconv.Atoi(strings.TrimSpace(asked.Settings["min.insync.replicas"])) // CreateTopics refuses what is no number
	if minimum <= 1 {
		return nil
	}
	planned, err := s.askToCreate(ctx, asked, true)
	if err != nil {
		return err
	}
	replicas := planned.ReplicationFactor // Unknown to a user who may not describe the topic's settings
	if asked.Replicas != nil {
		replicas = max(replicas, *asked.Replicas)
	}
	if replicas == Unknown {
		return failf(http.StatusBadRequest, "give the number of replicas, so that min.insync.replicas can be checked against it")
	}
	return checkReachable(minimum, int(replicas))
}

func checkReachable(minInSync, replicas int) error {
	if minInSync > replicas {
		return failf(http.StatusBadRequest, "min.insync.replicas=%d is above the replication factor of %d, and would count as %[2]d",
			minInSync, replicas)
	}
	return nil
}

func (s *server) askToCreate(ctx context.Context, asked newTopic, validateOnly bool) (created kmsg.CreateTopicsResponseTopic, err error) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: asked.Name, NumPartitions: -1, ReplicationFactor: -1}
	if asked.Partitions != nil {
		topic.NumPartitions = *asked.Partitions
	}
	if asked.Replicas != nil {
		topic.ReplicationFactor = *asked.Replicas
	}
	for name, value := range asked.Settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: writeMillis}
	request.ValidateOnly = validateOnly
	response, err := ask[*kmsg.CreateTopicsResponse](ctx, s, s.Self(), request)
	if err != nil {
		return created, err
	}
	created = response.Topics[0]
	return created, kafkaError(created.ErrorCode, created.ErrorMessage, "cannot create "+topicSubject(asked.Name))
}

// newRecord's bytes are base64 in JSON, or null.
type newRecord struct {
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition"`       // without one it goes where Kafka's producer would send its key
	Producer  *int64 `json:"producer,string"` // from newProducer; with it, the partition stores the record once however often it is sent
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

func (s *server) produce(ctx context.Context, r *http.Request) (reply producedReply, err error) {
	asked, err := body[newRecord](r)
	if err == nil {
		err = s.applySchemas(ctx, &asked)
	}
	if err != nil {
		return reply, err
	}
	to, leader, err := s.route(ctx, asked)
	if err != nil {
		return reply, err
	}
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: writeMillis, Topics: []kmsg.ProduceRequestTopic{{
		Topic: to.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: to.partition, Records: asked.encode(time.Now())}},
	}}}
	response, err := ask[*kmsg.ProduceResponse](ctx, s, leader, request)
	if err != nil {
		return reply, err
	}
	stored := response.Topics[0].Partitions[0]
	return producedReply{to.partition, stored.BaseOffset}, kafkaError(stored.ErrorCode, stored.ErrorMessage, to.String())
}

// route chooses a record's partition, and finds its leader.
func (s *server) route(ctx context.Context, asked newRecord) (to topicPartition, leader int32, err error) {
	t, _, err := s.describeTopic(ctx, asked.Topic)
	if err != nil {
		return to, noLeader, err
	}
	to = topicPartition{asked.Topic, asked.choose(len(t.Partitions))}
	if to.partition < 0 || int(to.partition) >= len(t.Partitions) {
		return to, noLeader, failf(http.StatusNotFound, "%s does not exist", to)
	}
	leader = t.Partitions[to.partition].Leader
	if leader == noLeader {
		return to, noLeader, failf(http.StatusServiceUnavailable, "%s has no leader", to)
	}
	return to, leader, nil
}

type producerReply struct {
	Producer  int64 `json:"producer,string"` // JavaScript's numbers have too few bits
	Partition int32 `json:"partition"`
}

// newProducer gives one record an idempotent producer and a partition. It stores nothing, so the page has both before
// the record can be in doubt, and can send it again.
func (s *server) newProducer(ctx context.Context, r *http.Request) (reply producerReply, err error) {
	asked, err := body[newRecord](r)
	if err == nil {
		err = s.applySchemas(ctx, &asked) // the encoded key chooses the partition
	}
	if err != nil {
		return reply, err
	}
	to, _, err := s.route(ctx, asked)
	if err != nil {
		return reply, err
	}
	response, err := ask[*kmsg.InitProducerIDResponse](ctx, s, s.Self(), kmsg.NewPtrInitProducerIDRequest())
	if err != nil {
		return reply, err
	}
	return producerReply{response.ProducerID, to.partition}, kafkaError(response.ErrorCode, nil, "cannot get a producer id for "+to.String())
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
