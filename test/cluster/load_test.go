//go:build linux

package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// A load writes a burst to each partition at every tick.
	burst, tick = 5, 15 * time.Millisecond
	// window is how far the producer may be ahead of the consumer, so that retention never passes that.
	window = 100
)

// load is an idempotent acks=all producer and a consumer, which run until finish. Record n of a
// partition names n, so any loss, repeat, swap or hole puts some record at the wrong offset.
type load struct {
	*topic
	recordBytes int
	producer    *kgo.Client
	stopWriting func()
	stopReading func()
	mu          struct {
		sync.Mutex
		histories []partitionHistory
	}
}

// partitionHistory is the history of one partition.
type partitionHistory struct {
	sent, acknowledged int64
	start              int64   // the first offset that must still be there at the end
	epochs             []int32 // by offset, as the consumer saw them; a record that is written again has another
}

func (l partitionHistory) consumed() int64 { return int64(len(l.epochs)) }

func (tp *topic) load() *load { return tp.loadOf(100) }

func (tp *topic) loadOf(recordBytes int, consumerOptions ...kgo.Opt) *load {
	tp.t.Helper()
	l := &load{topic: tp, recordBytes: recordBytes}
	l.mu.histories = make([]partitionHistory, tp.partitions)
	l.producer = tp.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.StopProducerOnDataLossDetected(), kgo.UnknownTopicRetries(-1),
		kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	consumer := l.consumer(consumerOptions...)
	l.stopWriting = l.background(l.write)
	l.stopReading = l.background(func(ctx context.Context) { l.read(ctx, consumer) })
	l.advance()
	return l
}

func (l *load) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(l.t.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	l.t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

func (l *load) consumer(options ...kgo.Opt) *kgo.Client {
	return l.client(append(options, kgo.ConsumeTopics(l.name), kgo.FetchMaxWait(200*time.Millisecond))...)
}

func (l *load) value(partition int32, n int64) []byte {
	return fmt.Appendf(nil, "%-*s", l.recordBytes, fmt.Sprint(partition, "/", n))
}

// historyOf returns a copy.
func (l *load) historyOf(partition int) partitionHistory {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.histories[partition]
}

func (l *load) change(partition int32, do func(*partitionHistory)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do(&l.mu.histories[partition])
}

// report keeps to the first fault, from which the others follow.
func (l *load) report(format string, args ...any) {
	if l.t.Context().Err() == nil && !l.t.Failed() {
		l.t.Errorf(l.name+": "+format, args...)
	}
}

func (l *load) write(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ; ctx.Err() == nil; <-ticker.C {
		for p := range l.partitions {
			for now, i := l.historyOf(p), int64(0); i < burst && now.sent+i < now.consumed()+window; i++ {
				l.send(int32(p), now.sent+i)
			}
		}
	}
}

func (l *load) send(partition int32, n int64) {
	l.change(partition, func(history *partitionHistory) { history.sent++ })
	record := &kgo.Record{Topic: l.name, Partition: partition, Value: l.value(partition, n)}
	l.producer.Produce(context.Background(), record, func(r *kgo.Record, err error) {
		if err != nil || r.Offset != n {
			l.report("record %d of partition %d was given offset %d: %v", n, partition, r.Offset, err)
		}
		l.change(partition, func(history *partitionHistory) { history.acknowledged++ })
	})
}

func (l *load) read(ctx context.Context, consumer *kgo.Client) {
	for ctx.Err() == nil {
		l.poll(ctx, consumer, func(r *kgo.Record) {
			l.change(r.Partition, func(history *partitionHistory) {
				if r.Offset != history.consumed() {
					l.report("the consumer got offset %d of partition %d, where %d was due", r.Offset, r.Partition, history.consumed())
				}
				history.epochs = append(history.epochs, r.LeaderEpoch)
			})
		})
	}
}

func (l *load) poll(ctx context.Context, consumer *kgo.Client, take func(*kgo.Record)) {
	fetches := consumer.PollFetches(ctx)
	fetches.EachError(func(_ string, partition int32, err error) {
		if _, lost := errors.AsType[*kgo.ErrDataLoss](err); lost {
			l.report("partition %d took back what a consumer had seen: %v", partition, err)
		}
	})
	fetches.EachRecord(func(r *kgo.Record) {
		if !bytes.Equal(r.Value, l.value(r.Partition, r.Offset)) {
			l.report("offset %d of partition %d holds record %s", r.Offset, r.Partition, bytes.TrimSpace(r.Value))
		}
		take(r)
	})
}

// advance waits until every partition has acknowledged and served records that are not yet sent.
func (l *load) advance() {
	l.t.Helper()
	goals := make([]int64, l.partitions)
	for p := range goals {
		goals[p] = l.historyOf(p).sent + 4*burst
	}
	for p, goal := range goals {
		l.reach(p, goal)
	}
}

func (l *load) reach(partition int, goal int64) {
	l.t.Helper()
	eventually(l.t, fmt.Sprintf("partition %d reaches offset %d", partition, goal), func() error {
		now := l.historyOf(partition)
		return unless(min(now.acknowledged, now.consumed()) >= goal, "%d are sent, %d acknowledged and %d consumed", now.sent,
			now.acknowledged, now.consumed())
	})
}

// drain ends the load, once all that was sent is acknowledged and consumed.
func (l *load) drain() {
	l.t.Helper()
	l.stopWriting()
	defer l.stopReading()
	for p := range l.partitions {
		l.reach(p, l.historyOf(p).sent)
	}
}

// finish shows that the load still flows, and then checks what is left of it.
func (l *load) finish() {
	l.t.Helper()
	l.advance()
	l.drain()
	l.verify()
}

// verify compares a drained load's history with what a new consumer reads, and with the files.
func (l *load) verify() {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), waitTimeout)
	defer cancel()
	consumer, next := l.consumer(), map[int]int64{}
	for p := range l.partitions {
		for next[p] < l.historyOf(p).sent {
			l.poll(ctx, consumer, func(r *kgo.Record) {
				history := l.historyOf(int(r.Partition))
				due, begun := next[int(r.Partition)]
				if begun && r.Offset != due || !begun && r.Offset > history.start || r.Offset >= history.sent ||
					r.LeaderEpoch != history.epochs[r.Offset] {
					l.t.Fatalf("partition %d now has offset %d in epoch %d; %d was due, of %d sent", r.Partition, r.Offset, r.LeaderEpoch, due,
						history.sent)
				}
				next[int(r.Partition)] = r.Offset + 1
			})
			must(l.t, ctx.Err())
		}
		l.awaitSameReplicas(p, l.historyOf(p).sent)
	}
}
