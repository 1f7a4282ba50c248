package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// minBatchBytes is the library's limit. maxBatchBytes is the default limit on a request.
	minBatchBytes = 512
	maxBatchBytes = 100 << 20
	// defaultBatchBytes is just under a topic's default max.message.bytes.
	defaultBatchBytes = 1_000_000

	// These are at least the bytes that framing adds to a batch of one record, and to each header.
	batchOverhead  = 128
	headerOverhead = 10

	// deliveryTimeout is how long a record is retried: enough for a failover or a restart.
	deliveryTimeout = 15 * time.Second
)

// A producer sends lines in order until the first one fails.
//
// The library has one limit for both a batch and a record. Raising it would build batches that
// most topics refuse, so a record over the limit goes through a second client, and the broker alone
// decides whether it is too large.
type producer struct {
	batchBytes int
	batched    *client
	alone      *client

	failed chan struct{} // closed at the first failure
	mu     struct {
		sync.Mutex
		written    int64
		failedLine int64
		failure    error // of the earliest line that failed
	}
}

func newProducer(batchBytes int32, open func(batching kgo.Opt) (*client, error)) (*producer, error) {
	batched, err := open(kgo.ProducerBatchMaxBytes(batchBytes))
	if err != nil {
		return nil, err
	}
	alone, err := open(kgo.ProducerBatchMaxBytes(maxBatchBytes))
	if err != nil {
		batched.Close()
		return nil, err
	}
	return &producer{batchBytes: int(batchBytes), batched: batched, alone: alone, failed: make(chan struct{})}, nil
}

func (p *producer) close() {
	p.batched.Close()
	p.alone.Close()
}

// run sends lines until they end, one fails or a signal comes. It then waits for the outcome of
// every record that it sent, and returns how many were acknowledged.
func (p *producer) run(ctx context.Context, lines <-chan inputLine, template recordTemplate, stop <-chan os.Signal) (int64, error) {
	err := cmp.Or(p.feed(ctx, lines, template, stop), p.batched.Flush(ctx))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mu.failure != nil {
		err = fmt.Errorf("line %d: %w", p.mu.failedLine, explainProduce(template.Topic, p.mu.failure))
	}
	if err != nil {
		err = fmt.Errorf("%w (%s written)", err, plural(p.mu.written, "record"))
	}
	return p.mu.written, err
}

func (p *producer) feed(ctx context.Context, lines <-chan inputLine, template recordTemplate, stop <-chan os.Signal) error {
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
				p.settle(number, err)
			}
		}
	}
	return nil
}

// send returns an error only for a line that never reached the library.
func (p *producer) send(ctx context.Context, number int64, line inputLine, template recordTemplate) error {
	if line.err != nil {
		return line.err
	}
	record, err := template.fill(line.text)
	if err != nil {
		return err
	}
	if recordBytes(record) <= p.batchBytes {
		p.batched.Produce(ctx, record, func(_ *kgo.Record, err error) { p.settle(number, err) })
		return nil
	}
	// Earlier lines go first, or this one would overtake them.
	if err := p.batched.Flush(ctx); err != nil || p.hasFailed() {
		return err
	}
	p.settle(number, p.alone.ProduceSync(ctx, record).FirstErr())
	return nil
}

func recordBytes(record *kgo.Record) int {
	size := batchOverhead + len(record.Key) + len(record.Value)
	for _, h := range record.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// settle notes the outcome of one line.
func (p *producer) settle(line int64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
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

func explainProduce(topic string, err error) error {
	_, unreachable := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return errors.New("its batch is too large for the topic; raise the topic's max.message.bytes, " +
			"or lower --batch-bytes if the line is short")
	case errors.Is(err, kgo.ErrRecordTimeout):
		// The library does not say which refusal, if any, it was retrying.
		return fmt.Errorf("no acknowledgement in %v, so it may or may not be stored; "+
			"check that the broker is running, and that the topic has its min.insync.replicas", deliveryTimeout)
	case unreachable:
		return fmt.Errorf("lost the broker (%w), so it may or may not be stored; check that the broker is running", briefly(err))
	}
	return refusal(topic, err, "")
}
