package load

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

const (
	// TransactionRecords is the size of a transaction. Its records go to successive partitions.
	TransactionRecords = 2
	// ConcurrentBackoff is far below a client's default, so that a broker is not timed by that pause.
	ConcurrentBackoff = time.Millisecond
)

// Transactors is a set of transactional producers for one topic, which must start empty.
type Transactors struct {
	topic     *Topic
	producers []*transactor
}

// transactor keys each record with its own index, and the number of records that it has committed before.
type transactor struct {
	client    *kgo.Client
	index     uint32
	committed uint32
	value     []byte
	width     uint32 // the topic's partitions
}

// NewTransactors has each producer abort one transaction and commit to every partition, so that a
// run finds them connected and a reader has something to leave out.
func NewTransactors(ctx context.Context, topic *Topic, producers, recordBytes int) (*Transactors, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	w := &Transactors{topic: topic}
	for i := range producers {
		client, err := kgo.NewClient(kgo.SeedBrokers(topic.Addr), kgo.TransactionalID(fmt.Sprint("bench-", i)),
			kgo.DefaultProduceTopic(topic.Name), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
			kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ConcurrentTransactionsBackoff(ConcurrentBackoff),
			kgo.MetadataMinAge(RetryBackoff), kgo.DisableClientMetrics())
		if err != nil {
			w.Close()
			return nil, err
		}
		w.producers = append(w.producers, &transactor{
			client: client, index: uint32(i), value: make([]byte, recordBytes),
			width: uint32(topic.Partitions),
		})
	}
	err := w.each(ctx, func(ctx context.Context, p *transactor) error {
		err := p.transact(ctx, kgo.TryAbort)
		for err == nil && p.committed < p.width {
			err = p.transact(ctx, kgo.TryCommit)
		}
		return err
	})
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close closes the producers.
func (w *Transactors) Close() {
	for _, p := range w.producers {
		p.client.Close()
	}
}

// Run has each producer commit one transaction after another, and at least one. The result has a
// latency for each.
func (w *Transactors) Run(ctx context.Context, duration time.Duration) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, duration+replyTimeout)
	defer cancel()
	latencies, end := make([][]time.Duration, len(w.producers)), time.Now().Add(duration)
	err := w.each(ctx, func(ctx context.Context, p *transactor) error {
		for {
			start := time.Now()
			err := p.transact(ctx, kgo.TryCommit)
			latencies[p.index] = append(latencies[p.index], time.Since(start))
			if err != nil || time.Now().After(end) {
				return err
			}
		}
	})
	return Result{Latencies: slices.Concat(latencies...)}, err
}

func (w *Transactors) each(ctx context.Context, work func(context.Context, *transactor) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range w.producers {
		group.Go(func() error { return work(ctx, p) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("transact in %s: %w", w.topic.Name, err)
	}
	return nil
}

func (p *transactor) transact(ctx context.Context, end kgo.TransactionEndTry) error {
	if err := p.client.BeginTransaction(); err != nil {
		return err
	}
	var records []*kgo.Record
	for n := p.committed; n < p.committed+TransactionRecords; n++ {
		key := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, p.index), n)
		records = append(records, &kgo.Record{Partition: int32(n % p.width), Key: key, Value: p.value})
	}
	if err := p.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	if end == kgo.TryCommit {
		p.committed += TransactionRecords
	}
	return p.client.EndTransaction(ctx, end)
}

// Verify fails unless a read_committed consumer gets each committed record once and in order. An
// aborted record would show as a repeat of the one that took its number.
func (w *Transactors) Verify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(w.topic.Addr), kgo.ConsumeTopics(w.topic.Name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer client.Close()
	missing, seen := 0, map[[2]uint32]uint32{} // by producer and partition
	for _, p := range w.producers {
		missing += int(p.committed)
	}
	for missing > 0 {
		fetches := client.PollFetches(ctx)
		if err := errors.Join(fetches.Err(), ctx.Err()); err != nil {
			return fmt.Errorf("read %s, with %d records to go: %w", w.topic.Name, missing, err)
		}
		for r := range fetches.RecordsAll() {
			producer, n, partition := binary.BigEndian.Uint32(r.Key), binary.BigEndian.Uint32(r.Key[4:]), uint32(r.Partition)
			at := [2]uint32{producer, partition}
			if want := seen[at]*uint32(w.topic.Partitions) + partition; n != want {
				return fmt.Errorf("%s-%d has record %d of producer %d at offset %d, want record %d",
					w.topic.Name, partition, n, producer, r.Offset, want)
			}
			seen[at]++
			missing--
		}
	}
	return nil
}
