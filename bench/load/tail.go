package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// Tail is Pace with a consumer waiting at the end of the log. Each latency runs from when a batch was
// due to be sent until the consumer has it. It needs one partition and one connection, so that the
// batches arrive in the order of the schedule.
func (w *Writer) Tail(ctx context.Context, requestsPerSecond int, duration time.Duration) (latencies []time.Duration, err error) {
	if w.topic.Partitions != 1 || len(w.producers) != 1 {
		return nil, errors.New("tailing needs one partition and one connection")
	}
	r, err := NewReader(ctx, w, fetchMaxBytes)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	gap, records := time.Second/time.Duration(requestsPerSecond), int64(w.producers[0].template.records)
	first, start := r.written[0].records(), time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := w.paceFrom(ctx, start, gap, duration)
		return err
	})
	group.Go(func() error {
		defer context.AfterFunc(ctx, r.Close)()
		for len(latencies) < max(1, int(duration/gap)) {
			batches, err := r.countFrom(first + int64(len(latencies))*records)
			if err != nil {
				return fmt.Errorf("tail %s: %w", w.topic.Name, err)
			}
			for range batches {
				latencies = append(latencies, time.Since(start)-time.Duration(len(latencies)+1)*gap)
			}
		}
		return nil
	})
	err = group.Wait()
	return latencies, err
}

// countFrom makes one long poll of partition 0, and counts the whole batches that it returns.
func (r *Reader) countFrom(offset int64) (count int, err error) {
	reply, err := call[*kmsg.FetchResponse](r.conns[0], r.request(map[int32]*audit{0: {next: offset}}))
	err = errors.Join(err, kerr.ErrorForCode(reply.ErrorCode))
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
			for rest := p.RecordBatches; len(rest) >= batchHeaderBytes; count++ {
				size := lengthEnd + int(int32At(rest, lengthAt))
				if size < batchHeaderBytes || size > len(rest) {
					break
				}
				rest = rest[size:]
			}
		}
	}
	return count, err
}
