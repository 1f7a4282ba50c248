package load

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// The steady producer's timing is well below any client's defaults, so that a gap is the brokers'.
const (
	SteadyInterval = 5 * time.Millisecond
	RetryBackoff   = 10 * time.Millisecond // also the least age of metadata: franz-go allows no less
	MetadataMaxAge = 100 * time.Millisecond
)

// Steady is an idempotent acks=all producer that sends a numbered record to every partition of an
// empty topic each SteadyInterval, and retries without limit.
type Steady struct {
	Topic       *Topic
	Seeds       []string
	RecordBytes int
	Margin      time.Duration // how long it runs before a fault, and after recovering from it
}

// Gaps holds the longest waits between two acknowledgements on one partition.
type Gaps struct {
	Before time.Duration // of those that ended before the fault began
	Around time.Duration // of the rest
}

// Across produces before, during and after fault. It fails unless every record sent is then read
// back, once and in order.
func (s Steady) Across(ctx context.Context, fault func() error) (Gaps, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	client, err := s.connect(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(math.MaxInt32))
	if err != nil {
		return Gaps{}, err
	}
	defer client.Close()
	r := steadyRun{Steady: s, client: client, acks: make([][]time.Time, s.Topic.Partitions)}
	// The first records wait for connections and a producer id, which is no gap.
	if err := r.sendUntil(ctx, time.After(0)); err != nil {
		return Gaps{}, err
	}

	var began time.Time
	over := make(chan time.Time, 1)
	var group errgroup.Group
	group.Go(func() error {
		defer close(over)
		time.Sleep(s.Margin)
		began = time.Now()
		return fault()
	})
	group.Go(func() error { return r.sendUntil(ctx, over) })
	err = group.Wait()
	if err == nil {
		err = r.sendUntil(ctx, time.After(s.Margin))
	}
	if err == nil {
		err = s.readBack(ctx, r.sent)
	}
	if err != nil {
		return Gaps{}, fmt.Errorf("produce to %s across a fault: %w", s.Topic.Name, err)
	}
	return longestGaps(r.acks, began), nil
}

func (s Steady) connect(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(s.Seeds...), kgo.AlwaysRetryEOF(),
		kgo.RetryBackoffFn(func(int) time.Duration { return RetryBackoff }),
		kgo.MetadataMinAge(RetryBackoff), kgo.MetadataMaxAge(MetadataMaxAge))...)
}

type steadyRun struct {
	Steady
	client *kgo.Client
	sent   int64 // to each partition

	mu     sync.Mutex
	acks   [][]time.Time // by partition
	failed error
}

// sendUntil keeps sending until every partition has acknowledged a record sent after stop fired.
// It returns once nothing is outstanding.
func (r *steadyRun) sendUntil(ctx context.Context, stop <-chan time.Time) error {
	ticker := time.NewTicker(SteadyInterval)
	defer ticker.Stop()
	for goal := int64(math.MaxInt64); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-stop:
			goal, stop = r.sent+1, nil
		case <-ticker.C:
			r.send(ctx)
		}
		if acknowledged, err := r.progress(); err != nil || acknowledged >= goal {
			break
		}
	}
	flushErr := r.client.Flush(ctx)
	_, err := r.progress()
	return cmp.Or(err, flushErr)
}

func (r *steadyRun) send(ctx context.Context) {
	value := make([]byte, max(r.RecordBytes, 8))
	binary.BigEndian.PutUint64(value, uint64(r.sent))
	r.sent++
	for p := range int32(r.Topic.Partitions) {
		r.client.Produce(ctx, &kgo.Record{Topic: r.Topic.Name, Partition: p, Value: value}, func(_ *kgo.Record, err error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.acks[p], r.failed = append(r.acks[p], time.Now()), cmp.Or(r.failed, err)
		})
	}
}

// progress counts the acknowledgements of the partition that has the fewest.
func (r *steadyRun) progress() (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return int64(len(slices.MinFunc(r.acks, func(a, b []time.Time) int { return len(a) - len(b) }))), r.failed
}

func longestGaps(acks [][]time.Time, fault time.Time) (gaps Gaps) {
	for _, times := range acks {
		for i := 1; i < len(times); i++ {
			longest := &gaps.Around
			if times[i].Before(fault) {
				longest = &gaps.Before
			}
			*longest = max(*longest, times[i].Sub(times[i-1]))
		}
	}
	return gaps
}

// readBack checks that each partition holds the numbers below sent, at those offsets, and no more.
func (s Steady) readBack(ctx context.Context, sent int64) error {
	client, err := s.connect(kgo.ConsumeTopics(s.Topic.Name), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	if err != nil {
		return err
	}
	defer client.Close()
	next := make([]int64, s.Topic.Partitions)
	for slices.Min(next) < sent {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("having read %v of %d records each: %w", next, sent, err)
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if p.HighWatermark > sent {
				err = fmt.Errorf("partition %d ends at offset %d, but %d records were sent", p.Partition, p.HighWatermark, sent)
			}
			for _, r := range p.Records {
				want := next[p.Partition]
				if r.Offset != want || !bytes.HasPrefix(r.Value, binary.BigEndian.AppendUint64(nil, uint64(want))) {
					err = cmp.Or(err, fmt.Errorf("partition %d has %.8x at offset %d in place of record %d",
						p.Partition, r.Value, r.Offset, want))
				}
				next[p.Partition]++
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
