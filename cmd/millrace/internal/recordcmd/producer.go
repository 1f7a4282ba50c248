package recordcmd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/delivery"
	"millrace/cmd/millrace/internal/output"
	"millrace/cmd/millrace/internal/recordio"
)

// A producer sends lines in order until the first one fails.
//
// franz-go has one limit for both a batch and a record. Raising it would build batches that
// most topics refuse, so a record over the limit goes through a second client, and the broker alone
// decides whether it is too large.
type producer struct {
	batchBytes int
	batched    *client.Client
	oversized  *client.Client

	delivery   delivery.Watch
	oldest     time.Time // of the timestamps that the input gave; zero if none
	blankAtEnd int       // how many of the latest records came from blank lines

	failed chan struct{} // closed at the first failure
	mu     struct {
		sync.Mutex
		pending    map[int64]struct{} // the lines that await an outcome
		written    int64
		failedLine int64
		failure    error // of the earliest line that failed
	}
}

func newProducer(batchBytes int32, open func(...kgo.Opt) (*client.Client, error)) (p *producer, err error) {
	p = &producer{batchBytes: int(batchBytes), failed: make(chan struct{})}
	p.mu.pending = map[int64]struct{}{}
	if p.batched, err = open(kgo.ProducerBatchMaxBytes(batchBytes), kgo.WithHooks(&p.delivery)); err != nil {
		return nil, err
	}
	if p.oversized, err = open(kgo.ProducerBatchMaxBytes(delivery.MaxBatchBytes), kgo.WithHooks(&p.delivery)); err != nil {
		p.batched.Close()
		return nil, err
	}
	return p, nil
}

func (p *producer) written() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mu.written
}

// earliestPending is the producer's position for a delivery.Watch: the earliest unacknowledged line. That line waits
// behind no other, so a stuck partition is noticed even while the others advance.
func (p *producer) earliestPending() (line int64, waiting bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	line = math.MaxInt64
	for number := range p.mu.pending {
		line = min(line, number)
	}
	return line, len(p.mu.pending) > 0
}

func (p *producer) close() {
	p.batched.Close()
	p.oversized.Close()
}

// run sends lines until they end, one fails or a signal comes. It then waits for the outcome of
// every record that it sent.
func (p *producer) run(ctx context.Context, lines <-chan recordio.Line, template recordTemplate, stop <-chan os.Signal) error {
	watched, stopWatching := p.delivery.Start(ctx, p.batched, template.Topic, p.earliestPending)
	defer stopWatching()
	err := cmp.Or(p.feed(watched, lines, template, stop), p.batched.Flush(ctx))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mu.failure != nil {
		err = fmt.Errorf("line %d: %w", p.mu.failedLine, p.explain(watched, template.Topic, p.mu.failure))
	}
	if err != nil {
		err = fmt.Errorf("%w (%s written)", err, output.Plural(p.mu.written, "record"))
	}
	return err
}

func (p *producer) feed(ctx context.Context, lines <-chan recordio.Line, template recordTemplate, stop <-chan os.Signal) error {
	for number := int64(1); !p.hasFailed(); number++ {
		select {
		case <-p.failed:
		case <-stop:
			return errors.New("stopped by a signal before the end of the input")
		case line, more := <-lines:
			if !more {
				return nil
			}
			if err := p.send(ctx, number, line, template); err != nil {
				p.recordResult(number, err)
			}
		}
	}
	return nil
}

// send produces one line. It returns an error only if the line never reached franz-go.
func (p *producer) send(ctx context.Context, number int64, line recordio.Line, template recordTemplate) error {
	if line.Err != nil {
		return line.Err
	}
	record, err := template.fill(line.Text)
	if record == nil {
		return err
	}
	if len(bytes.TrimSpace(line.Text)) == 0 {
		p.blankAtEnd++
	} else {
		p.blankAtEnd = 0
	}
	if given := record.Timestamp; given.UnixMilli() >= 0 && (p.oldest.IsZero() || given.Before(p.oldest)) {
		p.oldest = given
	}
	p.mu.Lock()
	p.mu.pending[number] = struct{}{}
	p.mu.Unlock()
	if recordBytes(record) <= p.batchBytes {
		p.batched.Produce(ctx, record, func(_ *kgo.Record, err error) { p.recordResult(number, err) })
		return nil
	}
	// Earlier lines go first, or this one would overtake them.
	if err := p.batched.Flush(ctx); err != nil || p.hasFailed() {
		return err
	}
	p.recordResult(number, p.oversized.ProduceSync(ctx, record).FirstErr())
	return nil
}

func recordBytes(record *kgo.Record) int {
	size := delivery.BatchOverhead + len(record.Key) + len(record.Value)
	for _, h := range record.Headers {
		size += delivery.HeaderOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// recordResult records that a line was written, or why it was not.
func (p *producer) recordResult(line int64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.mu.pending, line)
	if err == nil {
		p.mu.written++
		return
	}
	if p.mu.failure == nil {
		close(p.failed)
	}
	if p.mu.failure == nil || line < p.mu.failedLine {
		p.mu.failedLine, p.mu.failure = line, err
	}
}

func (p *producer) hasFailed() bool {
	select {
	case <-p.failed:
		return true
	default:
		return false
	}
}

func (p *producer) explain(watched context.Context, topic string, err error) error {
	switch {
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return errors.New("its batch is too large for the topic; raise the topic's max.message.bytes, " +
			"or lower --batch-bytes if the line is short")
	case errors.Is(err, context.Canceled):
		return cmp.Or(context.Cause(watched), err)
	case errors.As(err, new(*net.OpError)):
		return cmp.Or(p.delivery.UnreachableNodes(),
			client.Unreachablef("lost the broker (%w), so it may or may not be stored; check that the broker is running", client.Cause(err)))
	}
	return client.TopicError(topic, err, "")
}
