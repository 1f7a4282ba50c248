package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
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

	deadline    context.Context // of the records sent since deadlineSet
	deadlineSet time.Time
	dials       dialWatch
	oldest      time.Time // of the timestamps that the input gave; zero if none

	failed chan struct{} // closed at the first failure
	mu     struct {
		sync.Mutex
		written    int64
		failedLine int64
		failure    error // of the earliest line that failed
	}
}

func newProducer(batchBytes int32, open func(...kgo.Opt) (*client, error)) (p *producer, err error) {
	p = &producer{batchBytes: int(batchBytes), failed: make(chan struct{})}
	if p.batched, err = open(kgo.ProducerBatchMaxBytes(batchBytes), kgo.WithHooks(&p.dials)); err != nil {
		return nil, err
	}
	if p.alone, err = open(kgo.ProducerBatchMaxBytes(maxBatchBytes), kgo.WithHooks(&p.dials)); err != nil {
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

func (p *producer) close() {
	p.batched.Close()
	p.alone.Close()
}

// run sends lines until they end, one fails or a signal comes. It then waits for the outcome of
// every record that it sent.
func (p *producer) run(ctx context.Context, lines <-chan inputLine, template recordTemplate, stop <-chan os.Signal) error {
	err := cmp.Or(p.feed(ctx, lines, template, stop), p.batched.Flush(ctx))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mu.failure != nil {
		err = fmt.Errorf("line %d: %w", p.mu.failedLine, p.explain(template.Topic, p.mu.failure))
	}
	if err != nil {
		err = fmt.Errorf("%w (%s written)", err, plural(p.mu.written, "record"))
	}
	return err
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
	if record == nil {
		return err
	}
	if given := record.Timestamp; given.UnixMilli() >= 0 && (p.oldest.IsZero() || given.Before(p.oldest)) {
		p.oldest = given
	}
	if recordBytes(record) <= p.batchBytes {
		p.batched.Produce(p.within(ctx), record, func(_ *kgo.Record, err error) { p.settle(number, err) })
		return nil
	}
	// Earlier lines go first, or this one would overtake them.
	if err := p.batched.Flush(ctx); err != nil || p.hasFailed() {
		return err
	}
	p.settle(number, p.alone.ProduceSync(p.within(ctx), record).FirstErr())
	return nil
}

// within gives a record at least deliveryTimeout. The library's own limit counts from the record's
// timestamp, which may be years ago. A second's records share one timer.
func (p *producer) within(ctx context.Context) context.Context {
	if time.Since(p.deadlineSet) > time.Second {
		deadline, expire := context.WithCancel(ctx)
		time.AfterFunc(deliveryTimeout+time.Second, expire)
		p.deadline, p.deadlineSet = deadline, time.Now()
	}
	return p.deadline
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

// A dialWatch remembers the brokers that refuse connections, which the library retries in silence.
type dialWatch struct {
	sync.Mutex
	failures map[string]error // by address
}

func (w *dialWatch) OnBrokerConnect(b kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	w.Lock()
	defer w.Unlock()
	if w.failures == nil {
		w.failures = map[string]error{}
	}
	address := net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
	if delete(w.failures, address); b.NodeID >= 0 && err != nil && !errors.Is(err, context.Canceled) { // seeds have negative ids
		w.failures[address] = briefly(err)
	}
}

// describe is empty if every broker that was tried has answered.
func (w *dialWatch) describe() string {
	w.Lock()
	defer w.Unlock()
	var faults []string
	for _, address := range slices.Sorted(maps.Keys(w.failures)) {
		faults = append(faults, fmt.Sprintf("%s (%v)", address, w.failures[address]))
	}
	return strings.Join(faults, ", ")
}

func (p *producer) explain(topic string, err error) error {
	expired, unreachable, silent := errors.Is(err, context.Canceled), is[*net.OpError](err), p.dials.describe()
	switch {
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return errors.New("its batch is too large for the topic; raise the topic's max.message.bytes, " +
			"or lower --batch-bytes if the line is short")
	case (expired || unreachable) && silent != "":
		return unreachablef("no acknowledgement, so it may or may not be stored: nothing answers at %s; %s", silent, advertiseCure)
	case expired:
		// The library does not say which refusal, if any, it was retrying.
		return fmt.Errorf("no acknowledgement in %v, so it may or may not be stored; "+
			"check that the broker is running, and that the topic has its min.insync.replicas", deliveryTimeout)
	case unreachable:
		return unreachablef("lost the broker (%w), so it may or may not be stored; check that the broker is running", briefly(err))
	}
	return refusal(topic, err, "")
}
