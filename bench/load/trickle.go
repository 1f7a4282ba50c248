package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
)

// A trickle's pause after an acknowledgement, and after an error.
const (
	TrickleInterval = 200 * time.Millisecond
	TrickleBackoff  = 50 * time.Millisecond
)

var smallBatch = sync.OnceValue(func() []byte { return newTemplate(-1, -1, Shape{RecordBytes: 100}).bytes })

// Trickle writes single records to some partitions. It finds a leader by trying the nodes in turn, since a Metadata
// reply about a wide topic would cost more than all that is measured.
type Trickle struct {
	cancel  context.CancelFunc
	writers errgroup.Group

	mu struct {
		sync.Mutex
		acknowledged []time.Time // the latest of each partition
		longestGap   time.Duration
	}
}

// StartTrickle returns once each partition has taken a record.
func StartTrickle(ctx context.Context, addrs map[int32]string, partitions []Partition) (*Trickle, error) {
	t := new(Trickle)
	t.mu.acknowledged = make([]time.Time, len(partitions))
	ctx, t.cancel = context.WithCancel(ctx)
	for i, p := range partitions {
		t.writers.Go(func() error { return t.write(ctx, slices.Collect(maps.Values(addrs)), p, i) })
	}
	for start := time.Now(); !t.WroteSince(start); time.Sleep(TrickleBackoff) {
		if ctx.Err() != nil || time.Since(start) > replyTimeout {
			_, err := t.Stop()
			return nil, errors.Join(errors.New("a partition did not take its first record"), err)
		}
	}
	return t, nil
}

func (t *Trickle) write(ctx context.Context, addrs []string, p Partition, slot int) error {
	last := int64(-1)
	for try := 0; ctx.Err() == nil; try++ {
		var fatal error
		// Any other error is one of the connection, and the next node is tried.
		_ = new(Topic).once(ctx, addrs[try%len(addrs)], func(c *conn) error {
			for {
				offset, err := produceOne(c, p)
				if code, ok := errors.AsType[*kerr.Error](err); ok && !code.Retriable {
					fatal = err
				}
				if err != nil {
					return err
				}
				if offset <= last {
					fatal = fmt.Errorf("offset %d was acknowledged after offset %d, so a record was lost", offset, last)
					return fatal
				}
				last = offset
				t.acknowledge(slot)
				time.Sleep(TrickleInterval)
			}
		})
		if fatal != nil {
			return fmt.Errorf("write to %s-%d: %w", p.Topic, p.Number, fatal)
		}
		time.Sleep(TrickleBackoff)
	}
	return nil
}

func (t *Trickle) acknowledge(slot int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if before := t.mu.acknowledged[slot]; !before.IsZero() {
		t.mu.longestGap = max(t.mu.longestGap, time.Since(before))
	}
	t.mu.acknowledged[slot] = time.Now()
}

// WroteSince reports whether every partition has had a record acknowledged since a moment.
func (t *Trickle) WroteSince(moment time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(t.mu.acknowledged, moment.After)
}

// Stop returns the longest gap between two acknowledgements on one partition, counting those that are still open.
func (t *Trickle) Stop() (time.Duration, error) {
	t.mu.Lock()
	longest := max(t.mu.longestGap, time.Since(slices.MinFunc(t.mu.acknowledged, time.Time.Compare)))
	t.mu.Unlock()
	t.cancel()
	return longest, t.writers.Wait()
}
