package load

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// Shape is the form in which records are written.
type Shape struct {
	RecordBytes  int // of a value; there are no headers
	KeyBytes     int
	BatchBytes   int // a limit, as the Java client's batch.size is; one record always fits
	RequestBytes int // a request takes a batch per partition up to this limit; one batch always fits
	Connections  int // to each leader

	ValuePrefix string // how every value begins

	// UniqueKeys gives every record a key of its own, of UniqueKeyBytes. It does not go with a Compressor.
	UniqueKeys bool

	// With a Compressor the values are text, where otherwise they are random. Sizes, here and in
	// a Result, are always those before compression.
	Compressor kgo.Compressor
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
	retired   []*producer // their records are still in the topic
	marked    []counts    // what readers skip, by partition
}

// NewWriter connects and builds every request, so that a run has only to send.
func NewWriter(ctx context.Context, topic *Topic, shape Shape) (*Writer, error) {
	w := &Writer{topic: topic, marked: make([]counts, topic.Partitions)}
	if err := w.Renew(ctx, shape); err != nil {
		return nil, err
	}
	return w, nil
}

// Renew replaces the producers, for another shape or after a broker's restart.
func (w *Writer) Renew(ctx context.Context, shape Shape) error {
	w.Close()
	w.shape, w.producers, w.retired = shape, nil, append(w.retired, w.producers...)
	for range shape.Connections {
		for _, l := range w.topic.leaders {
			p, err := newProducer(ctx, w.topic, l, shape)
			if err != nil {
				w.Close()
				return err
			}
			p.sent = len(w.producers) // so that they do not all write to one partition at a time
			w.producers = append(w.producers, p)
		}
	}
	return nil
}

// Rotation is how many requests it takes to give each partition of a single broker a batch.
func (w *Writer) Rotation() int { return len(w.producers[0].requests) }

// Cover gives every partition one batch from each connection.
func (w *Writer) Cover(ctx context.Context) error {
	_, err := w.run(ctx, func(i int) schedule { return schedule{requests: len(w.producers[i].requests)} })
	return err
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
	rotationBytes := int64(w.shape.Connections * w.topic.Partitions * w.producers[0].template.plain)
	return w.run(ctx, func(i int) schedule {
		return schedule{requests: max(1, int(totalBytes*int64(len(w.producers[i].requests))/rotationBytes))}
	})
}

// FloodFor writes as fast as the broker acknowledges, and sends nothing after the duration.
func (w *Writer) FloodFor(ctx context.Context, duration time.Duration) (Result, error) {
	until := time.Now().Add(duration)
	return w.run(ctx, func(int) schedule { return schedule{requests: math.MaxInt, until: until} })
}

// Mark makes readers that are opened from now on skip everything written so far.
func (w *Writer) Mark() { w.marked = w.written() }

// Sizes says how many records a batch of the shape holds, and how large it is.
func (s Shape) Sizes() (batchRecords, batchBytes int) {
	t := newTemplate(0, 0, s)
	return int(t.records), t.plain
}

// Pace sends evenly spaced requests whether or not the broker keeps up: an open loop. Each latency
// is counted from the time at which its request should have left.
func (w *Writer) Pace(ctx context.Context, requestsPerSecond int, duration time.Duration) (Result, error) {
	return w.run(ctx, w.paced(time.Now(), requestsPerSecond, duration))
}

func (w *Writer) paced(start time.Time, requestsPerSecond int, duration time.Duration) func(producer int) schedule {
	gap := time.Second / time.Duration(requestsPerSecond)
	interval := gap * time.Duration(len(w.producers))
	return func(i int) schedule {
		first := start.Add(time.Duration(i+1) * gap)
		return schedule{requests: max(1, int(duration/interval)), first: first, interval: interval}
	}
}

func (w *Writer) run(ctx context.Context, scheduleOf func(producer int) schedule) (Result, error) {
	before := w.Bytes()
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
	return Result{Bytes: w.Bytes() - before, Latencies: slices.Concat(latencies...)}, nil
}

// Bytes is the size of all the batches written.
func (w *Writer) Bytes() (sum int64) {
	for _, p := range w.producers {
		for _, records := range p.sequences {
			sum += int64(records/p.template.records) * int64(p.template.plain)
		}
	}
	return sum
}

// BytesOf is the size of the batches that hold so many records.
func (w *Writer) BytesOf(records int64) int64 {
	t := w.producers[0].template
	return records / int64(t.records) * int64(t.plain)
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
func (w *Writer) written() []counts {
	all := make([]counts, w.topic.Partitions)
	producers := slices.Concat(w.retired, w.producers)
	for i := range all {
		all[i] = counts{}
		for _, p := range producers {
			all[i][p.id] = p.sequences[i]
		}
	}
	return all
}
