package benchcmd

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/delivery"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/latency"
)

const (
	// A latency run begins each value with the run's id and the time at which the record was due.
	runIDBytes  = 8
	prefixBytes = runIDBytes + 8
	// valuePoolBytes is how much text the values are taken from: more than a batch, so that compression finds no repeats.
	valuePoolBytes = 4 << 20
)

// A writeRun sends records to a topic until it has sent enough or its time is up.
type writeRun struct {
	open        func(...kgo.Opt) (*client.Client, error)
	admin       *kadm.Client
	topic       string
	duration    time.Duration
	records     int64
	rate        int64 // per second; zero means as fast as they are acknowledged
	recordBytes int
	id          []byte // set if the values are stamped
	delivery    delivery.Watch
}

func (r *writeRun) produce(ctx context.Context, m *meter) error {
	cl, err := r.open()
	if err != nil {
		return err
	}
	defer cl.Close()
	_, err = r.send(ctx, cl, m)
	return err
}

// send returns once every record is acknowledged, or at the first that fails.
func (r *writeRun) send(ctx context.Context, cl *client.Client, m *meter) (sent int64, err error) {
	timer, err := latency.NewTimer()
	if err != nil {
		return 0, err
	}
	defer timer.Close()
	var acknowledged atomic.Int64
	ctx, stopWatching := r.delivery.Start(ctx, cl, r.topic, func() (int64, bool) {
		return acknowledged.Load(), cl.BufferedProduceRecords() > 0
	})
	defer stopWatching()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	noise := make([]byte, (valuePoolBytes+r.recordBytes+1)/2)
	_, _ = rand.Read(noise) // never fails
	text := hex.AppendEncode(nil, noise)
	// Getting a producer id is no part of any record's latency. A failure shows at the first record.
	_, _, _ = cl.ProducerID(ctx)

	for start := m.begin(); sent < r.records && ctx.Err() == nil; sent++ {
		due := time.Since(start)
		if r.rate > 0 {
			due = time.Duration(float64(sent) / float64(r.rate) * float64(time.Second))
		}
		if due >= r.duration && sent > 0 {
			break
		}
		if r.rate > 0 {
			if err := timer.SleepUntil(ctx, start.Add(due)); err != nil {
				fail(err)
			}
		}
		value := text[sent*int64(r.recordBytes)%valuePoolBytes:][:r.recordBytes]
		if r.id != nil {
			value = bytes.Clone(value)
			binary.BigEndian.PutUint64(value[copy(value, r.id):], uint64(due))
		}
		cl.Produce(ctx, &kgo.Record{Topic: r.topic, Value: value}, func(_ *kgo.Record, err error) {
			if err != nil {
				fail(r.explain(err))
				return
			}
			acknowledged.Add(1)
			m.acknowledged(r.recordBytes, due)
		})
	}
	_ = cl.Flush(ctx) // fails only with the context
	return sent, context.Cause(ctx)
}

func (r *writeRun) explain(err error) error {
	switch {
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return errors.New("a batch is too large for the topic; " +
			"lower --record-size or --batch-bytes, or name a topic with a larger max.message.bytes")
	case errors.As(err, new(*net.OpError)):
		return client.Unreachablef("a record got no acknowledgement (%w); "+
			"check that the brokers are running, and that the topic has its min.insync.replicas", client.Cause(err))
	}
	return client.TopicError(r.topic, err, "")
}

// latency produces and also reads its records back, skipping those of other producers. It fails unless all arrive.
func (r *writeRun) latency(ctx context.Context, m *meter) error {
	ends, err := listedOffsets(r.admin.ListEndOffsets(ctx, r.topic))
	if err != nil {
		return client.TopicError(r.topic, err, "")
	}
	cl, err := r.open(kgo.ConsumePartitions(ends.Offsets().KOffsets()), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	if err != nil {
		return err
	}
	defer cl.Close()
	r.id = []byte(rand.Text()[:runIDBytes])
	ctx, stop := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop(nil)
	reader.Go(func() {
		for ctx.Err() == nil {
			fetches := cl.PollFetches(ctx)
			if err := fetchFailure(fetches); err != nil {
				stop(err)
			}
			for record := range fetches.RecordsAll() {
				if len(record.Value) >= prefixBytes && bytes.HasPrefix(record.Value, r.id) {
					m.delivered(time.Duration(binary.BigEndian.Uint64(record.Value[runIDBytes:])))
				}
			}
		}
	})
	sent, err := r.send(ctx, cl, m)
	for flushed := time.Now(); err == nil && m.deliveries() < sent; err = context.Cause(ctx) {
		if time.Since(flushed) > delivery.Timeout {
			return fmt.Errorf("only %d of %s reached the consumer within %v", m.deliveries(), output.Plural(sent, "record"), delivery.Timeout)
		}
		time.Sleep(time.Millisecond)
	}
	return err
}

func fetchFailure(fetches kgo.Fetches) error {
	for _, failed := range fetches.Errors() {
		if !errors.Is(failed.Err, context.Canceled) && !errors.Is(failed.Err, context.DeadlineExceeded) {
			return fmt.Errorf("read partition %d: %w", failed.Partition, client.TopicError(failed.Topic, failed.Err, ""))
		}
	}
	return nil
}

// replay reads what the topic held when it began, or as much of that as the duration allows.
func replay(ctx context.Context, cl *client.Client, topic string, duration time.Duration, m *meter) error {
	starts, startsErr := listedOffsets(cl.Admin.ListStartOffsets(ctx, topic))
	ends, endsErr := listedOffsets(cl.Admin.ListEndOffsets(ctx, topic))
	if err := errors.Join(startsErr, endsErr); err != nil {
		return client.TopicError(topic, err, "")
	}
	unread := map[int32]kgo.Offset{}
	for partition, start := range starts[topic] {
		if start.Offset < ends[topic][partition].Offset {
			unread[partition] = kgo.NewOffset().At(start.Offset)
		}
	}
	if len(unread) == 0 {
		return fmt.Errorf("topic %q is empty; fill it with 'millrace bench produce %s'", topic, topic)
	}
	start := m.begin()
	cl.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: maps.Clone(unread)})
	for len(unread) > 0 && time.Since(start) < duration {
		polling, cancel := context.WithTimeout(ctx, delivery.Timeout)
		fetches := cl.PollFetches(polling)
		cancel()
		if err := fetchFailure(fetches); err != nil {
			return err
		}
		if fetches.Empty() && errors.Is(polling.Err(), context.DeadlineExceeded) || ctx.Err() != nil {
			return client.Unreachablef("no record came for %v, with %s unfinished; check that the broker is running",
				delivery.Timeout, output.Plural(len(unread), "partition"))
		}
		var records, size int64
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			end := ends[topic][p.Partition].Offset
			for _, record := range p.Records {
				if record.Offset < end && !record.Attrs.IsControl() {
					records, size = records+1, size+int64(len(record.Key)+len(record.Value))
				}
			}
			if n := len(p.Records); n > 0 && p.Records[n-1].Offset+1 >= end {
				delete(unread, p.Partition)
				cl.PauseFetchPartitions(map[string][]int32{topic: {p.Partition}})
			}
		})
		m.read(records, size)
	}
	return nil
}
