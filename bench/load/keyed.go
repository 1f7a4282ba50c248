package load

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// KeyedBytes is the size of a Keyed record's key, and of its value.
const KeyedBytes = 16

// Keyed is a topic of one partition in which every key is written twice, so that compaction removes half.
type Keyed struct {
	*Topic
	Keys int64
}

// Configure changes settings of the topic, each given as NAME=VALUE.
func (t *Topic) Configure(ctx context.Context, settings ...string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(t.Addr))
	if err != nil {
		return err
	}
	defer client.Close()
	var changes []kadm.AlterConfig
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	replies, err := kadm.NewClient(client).AlterTopicConfigs(ctx, changes, t.Name)
	reply, missing := replies.On(t.Name, nil)
	return cmp.Or(err, missing, reply.Err)
}

func keyedRecord(key, offset int64) *kgo.Record {
	data := make([]byte, 2*KeyedBytes)
	binary.BigEndian.PutUint64(data, uint64(key))
	binary.BigEndian.PutUint64(data[KeyedBytes:], uint64(offset))
	return &kgo.Record{Key: data[:KeyedBytes], Value: data[KeyedBytes:]}
}

// Fill writes all keys but the last in two rounds, and then the last twice, so that the last record
// that compaction removes is at the end. One more record then begins a new segment.
func (k Keyed) Fill(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Addr), kgo.DefaultProduceTopic(k.Name),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(200_000))
	if err != nil {
		return err
	}
	defer client.Close()
	failure := kgo.AbortingFirstErrPromise(client)
	for offset := range k.lastStale() {
		client.Produce(ctx, keyedRecord(offset%(k.Keys-1), offset), failure.Promise())
	}
	err = cmp.Or(client.Flush(ctx), failure.Err())
	for offset := k.lastStale(); err == nil && offset < 2*k.Keys; offset++ {
		err = client.ProduceSync(ctx, keyedRecord(k.Keys-1, offset)).FirstErr()
	}
	if err := cmp.Or(err, k.Configure(ctx, "segment.ms=1")); err != nil {
		return err
	}
	time.Sleep(time.Second) // Kafka puts a setting into force after its reply, and gives no sign
	return client.ProduceSync(ctx, keyedRecord(k.Keys, 2*k.Keys)).FirstErr()
}

func (k Keyed) lastStale() int64 { return 2 * (k.Keys - 1) }

// Compacted reports whether the first and the last of the stale records have gone.
func (k Keyed) Compacted(ctx context.Context) (done bool, err error) {
	err = k.once(ctx, k.Addr, func(c *conn) error {
		first, err := k.firstFrom(c, 0)
		if err != nil || first == 0 {
			return err
		}
		last, err := k.firstFrom(c, k.lastStale())
		done = last != k.lastStale()
		return err
	})
	return done, err
}

// firstFrom is the base offset of the batch at an offset, or -1 if compaction has taken records from it.
func (k Keyed) firstFrom(c *conn, offset int64) (int64, error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID = fetchVersion, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: k.Name, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	reply, err := call[*kmsg.FetchResponse](c, request)
	if err != nil {
		return 0, err
	}
	fetched := reply.Topics[0].Partitions[0]
	if fetched.ErrorCode == kerr.OffsetOutOfRange.Code && fetched.LogStartOffset != 0 {
		return -1, nil
	}
	data := fetched.RecordBatches
	if len(data) < batchHeaderBytes {
		return offset, kerr.ErrorForCode(fetched.ErrorCode)
	}
	if binary.BigEndian.Uint32(data[recordCountAt:]) <= binary.BigEndian.Uint32(data[lastOffsetDeltaAt:]) {
		return -1, nil
	}
	return int64(binary.BigEndian.Uint64(data)), nil
}

// Verify reads the compacted topic, which must hold each key's last value at its offset, and no other.
func (k Keyed) Verify(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Addr), kgo.ConsumeTopics(k.Name), kgo.FetchMaxPartitionBytes(8<<20))
	if err != nil {
		return err
	}
	defer client.Close()
	for key := int64(0); key <= k.Keys; {
		polling, cancel := context.WithTimeout(ctx, replyTimeout)
		fetches := client.PollFetches(polling)
		cancel()
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			offset := k.Keys - 1 + key
			if key >= k.Keys-1 {
				offset++
			}
			want := keyedRecord(key, offset)
			if r.Offset != offset || string(r.Key) != string(want.Key) || string(r.Value) != string(want.Value) {
				return fmt.Errorf("after compaction, offset %d has key %x, where key %d at offset %d was due", r.Offset, r.Key, key, offset)
			}
			key++
		}
	}
	return nil
}
