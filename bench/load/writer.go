package load

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Shape is the form in which records are written.
type Shape struct {
	RecordBytes  int // of a value; there are no keys or headers
	BatchBytes   int // a limit, as the Java client's batch.size is; one record always fits
	RequestBytes int // a request takes a batch per partition up to this limit; one batch always fits
	Connections  int // to each leader
}

// Result is what one run moved, and how long each of its requests took.
type Result struct {
	Bytes     int64 // of whole batches, headers included
	Latencies []time.Duration
}

// Writer is a set of connected producers for one topic, which must start empty. It is not safe for
// concurrent use.
type Writer struct {
	topic     *Topic
	shape     Shape
	producers []*producer
}

// NewWriter connects and builds every request, so that a run has only to send.
func NewWriter(ctx context.Context, topic *Topic, shape Shape) (*Writer, error) {
	w := &Writer{topic: topic, shape: shape}
	for range shape.Connections {
		for _, l := range topic.leaders {
			p, err := newProducer(ctx, topic, l, shape)
			if err != nil {
				w.Close()
				return nil, err
			}
			w.producers = append(w.producers, p)
		}
	}
	return w, nil
}

// Close closes the connections.
func (w *Writer) Close() {
	for _, p := range w.producers {
		p.conn.close()
	}
}

// Flood writes about totalBytes, and at least a request per connection, as fast as the broker
// acknowledges.
func (w *Writer) Flood(ctx context.Context, totalBytes int64) (Result, error) {
	rotationBytes := int64(w.shape.Connections * w.topic.Partitions * len(w.producers[0].template.bytes))
	return w.run(ctx, func(i int) schedule {
		return schedule{requests: max(1, int(totalBytes*int64(len(w.producers[i].requests))/rotationBytes))}
	})
}

// Pace sends evenly spaced requests whether or not the broker keeps up: an open loop. Each latency
// is counted from the time at which its request should have left.
func (w *Writer) Pace(ctx context.Context, requestsPerSecond int, duration time.Duration) (Result, error) {
	gap := time.Second / time.Duration(requestsPerSecond)
	interval := gap * time.Duration(len(w.producers))
	start := time.Now()
	return w.run(ctx, func(i int) schedule {
		first := start.Add(time.Duration(i+1) * gap)
		return schedule{requests: max(1, int(duration/interval)), first: first, interval: interval}
	})
}

func (w *Writer) run(ctx context.Context, scheduleOf func(producer int) schedule) (Result, error) {
	before := w.bytesSent()
	latencies := make([][]time.Duration, len(w.producers))
	group, ctx := errgroup.WithContext(ctx)
	for i, p := range w.producers {
		group.Go(func() (err error) {
			latencies[i], err = p.run(ctx, scheduleOf(i))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, fmt.Errorf("produce to %s: %w", w.topic.Name, err)
	}
	return Result{Bytes: w.bytesSent() - before, Latencies: slices.Concat(latencies...)}, nil
}

func (w *Writer) bytesSent() (sum int64) {
	for _, p := range w.producers {
		for _, records := range p.sequences {
			sum += int64(records/p.template.records) * int64(len(p.template.bytes))
		}
	}
	return sum
}

// Topic is the topic written to.
func (w *Writer) Topic() *Topic { return w.topic }

// PayloadBytes is the size of all the values written, without the framing of records and batches.
func (w *Writer) PayloadBytes() (sum int64) {
	for _, t := range w.written() {
		sum += t.records() * int64(w.shape.RecordBytes)
	}
	return sum
}

// written is what each partition must hold.
func (w *Writer) written() []tally {
	tallies := make([]tally, w.topic.Partitions)
	for i := range tallies {
		tallies[i] = tally{}
		for _, p := range w.producers {
			tallies[i][p.id] = p.sequences[i]
		}
	}
	return tallies
}
