package load

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// tailLead lets the consumers' first fetches reach the broker before the first batch does.
const tailLead = 5 * time.Millisecond

// batchSchedule says when one producer's batches for one partition are due.
type batchSchedule struct {
	schedule
	sequence, records int32 // of the first batch
	request, stride   int   // the request that carries it, and the distance to the next
}

func (t batchSchedule) dueOf(sequence int32) time.Time {
	return t.due(t.request + int((sequence-t.sequence)/t.records)*t.stride)
}

// plan works out what each partition will hold after a paced run, and when each batch is due.
func (w *Writer) plan(scheduleOf func(producer int) schedule) ([]counts, []map[producerID]batchSchedule) {
	written, tables := w.written(), make([]map[producerID]batchSchedule, w.topic.Partitions)
	for i := range tables {
		tables[i] = map[producerID]batchSchedule{}
	}
	for i, p := range w.producers {
		s, stride := scheduleOf(i), len(p.requests)
		for n := range min(stride, s.requests) {
			for _, partition := range p.requests[(p.sent+n)%stride].partitions {
				tables[partition][p.id] = batchSchedule{s, p.sequences[partition], p.template.records, n, stride}
				written[partition][p.id] += int32((s.requests-n+stride-1)/stride) * p.template.records
			}
		}
	}
	return written, tables
}

// Tail is Pace with consumers waiting at the end of the log, each of which reads and checks every
// batch. A latency runs from when a batch was due to be sent until a consumer has it, and the bytes
// are those delivered.
func (w *Writer) Tail(ctx context.Context, requestsPerSecond int, duration time.Duration, consumers int) (Result, error) {
	readers := make([]*Reader, consumers)
	for i := range readers {
		r, err := NewReader(ctx, w, fetchMaxBytes)
		if err != nil {
			return Result{}, err
		}
		defer r.Close()
		readers[i] = r
	}
	scheduleOf := w.paced(time.Now().Add(tailLead), requestsPerSecond, duration)
	written, tables := w.plan(scheduleOf)
	results := make([]Result, consumers)
	group, ctx := errgroup.WithContext(ctx)
	for i, r := range readers {
		group.Go(func() (err error) {
			results[i], err = r.follow(ctx, written, tables)
			return err
		})
	}
	group.Go(func() error {
		_, err := w.run(ctx, scheduleOf)
		return err
	})
	err := group.Wait()
	return sum(results), err
}

// follow reads from the end that the log had when r was opened, until it holds what is given.
func (r *Reader) follow(ctx context.Context, written []counts, tables []map[producerID]batchSchedule) (Result, error) {
	return r.each(ctx, func(c *conn, share []int32, result *Result) error {
		audits := map[int32]*audit{}
		for _, p := range share {
			a := newAudit(written[p], false).skip(r.written[p])
			a.arrived = func(id producerID, sequence int32) {
				result.Latencies = append(result.Latencies, time.Since(tables[p][id].dueOf(sequence)))
			}
			if !a.done() {
				audits[p] = a
			}
		}
		var fetches Result
		err := r.drain(c, audits, &fetches)
		result.Bytes = fetches.Bytes
		return err
	})
}
