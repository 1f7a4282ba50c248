package servecmd

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// outputTimeout is how long a line may wait for the server's output before the server goes on without it.
	outputTimeout = time.Second
	queuedLines   = 4096
	// stopTimeouts is how many of those a server that is stopping gives an output that takes nothing.
	stopTimeouts  = 5
	drainInterval = 50 * time.Millisecond
)

// outputQueue keeps a server going whose output lies on a hung disk: lines are written under the locks that it needs
// to give its leaderships up. While the output answers, Write returns only once its line is out. While it does not,
// lines are queued, and dropped once the queue is full. Audit lines wait for room instead.
type outputQueue struct {
	lines   chan queuedLine
	timeout time.Duration
	behind  atomic.Bool
	dropped atomic.Int64

	unwritten atomic.Int64 // lines that are queued, being written or waiting for room
	written   atomic.Int64
	abandoned chan struct{} // closed when a stopping server gives up on the output
	abandon   func()
}

type queuedLine struct {
	text    []byte
	written chan struct{}
}

// newOutputQueue lasts as long as the process. It calls lost, on a goroutine of its own, once the output has
// caught up after lines were dropped.
func newOutputQueue(out io.Writer, timeout time.Duration, lost func(lines int64)) *outputQueue {
	q := &outputQueue{lines: make(chan queuedLine, queuedLines), timeout: timeout, abandoned: make(chan struct{})}
	q.abandon = sync.OnceFunc(func() { close(q.abandoned) })
	go func() {
		for line := range q.lines {
			_, _ = out.Write(line.text) // there is nowhere to report a failure
			q.written.Add(1)
			if len(q.lines) == 0 {
				q.behind.Store(false)
				q.reportDropped(lost)
			}
			q.unwritten.Add(-1)
			close(line.written)
		}
	}()
	return q
}

func (q *outputQueue) reportDropped(lost func(lines int64)) {
	if dropped := q.dropped.Swap(0); dropped > 0 {
		q.unwritten.Add(1) // so that drain waits for the report
		go func() {
			defer q.unwritten.Add(-1)
			lost(dropped)
		}()
	}
}

func (q *outputQueue) Write(text []byte) (int, error) {
	line := queuedLine{bytes.Clone(text), make(chan struct{})}
	q.unwritten.Add(1)
	select {
	case q.lines <- line:
		q.await(line)
	default:
		q.dropped.Add(1)
		q.unwritten.Add(-1)
	}
	return len(text), nil
}

func (q *outputQueue) await(line queuedLine) {
	if q.behind.Load() {
		return
	}
	select {
	case <-line.written:
	case <-time.After(q.timeout):
		q.behind.Store(true)
	}
}

// auditOutput is the queue for lines that are written under no lock, and must not be dropped.
type auditOutput struct{ queue *outputQueue }

func (o auditOutput) Write(text []byte) (int, error) {
	q, line := o.queue, queuedLine{bytes.Clone(text), make(chan struct{})}
	q.unwritten.Add(1)
	select {
	case q.lines <- line:
		q.await(line)
	case <-q.abandoned: // it stays unwritten, and drain says so
	}
	return len(text), nil
}

// beginStop keeps an output that has stopped taking lines from holding up the server's stop, until ctx ends.
func (q *outputQueue) beginStop(ctx context.Context) {
	go func() {
		for ctx.Err() == nil {
			written, waiting := q.written.Load(), q.unwritten.Load() > 0
			select {
			case <-time.After(stopTimeouts * q.timeout):
				if waiting && q.written.Load() == written {
					q.abandon()
				}
			case <-ctx.Done():
			}
		}
	}()
}

// drain waits for the lines that are left, for as long as the output goes on taking them.
func (q *outputQueue) drain() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	q.beginStop(ctx)
	for q.unwritten.Load() > 0 {
		select {
		case <-time.After(drainInterval):
		case <-q.abandoned:
			return fmt.Errorf("the server's output did not take the last %d lines; check what reads it", q.unwritten.Load())
		}
	}
	return nil
}
