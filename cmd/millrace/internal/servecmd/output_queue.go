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
	// stopTimeouts is how many outputTimeouts a stopping server waits for a hung output.
	stopTimeouts  = 5
	drainInterval = 50 * time.Millisecond
)

// An outputQueue keeps a server running when its output is on a hung disk. The server logs while holding locks that it
// needs in order to give up its leaderships, so a write must not block for long. While the output works, Write returns
// once its line is written. While it hangs, lines are queued, and dropped once the queue is full. Audit lines wait for
// room instead.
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

// newOutputQueue starts a queue that lasts as long as the process. When the output has caught up after lines were
// dropped, it calls onDropped on a goroutine of its own.
func newOutputQueue(out io.Writer, timeout time.Duration, onDropped func(lines int64)) *outputQueue {
	q := &outputQueue{lines: make(chan queuedLine, queuedLines), timeout: timeout, abandoned: make(chan struct{})}
	q.abandon = sync.OnceFunc(func() { close(q.abandoned) })
	go func() {
		for line := range q.lines {
			_, _ = out.Write(line.text) // there is nowhere to report a failure
			q.written.Add(1)
			if len(q.lines) == 0 {
				q.behind.Store(false)
				q.reportDropped(onDropped)
			}
			q.unwritten.Add(-1)
			close(line.written)
		}
	}()
	return q
}

func (q *outputQueue) reportDropped(onDropped func(lines int64)) {
	if dropped := q.dropped.Swap(0); dropped > 0 {
		q.unwritten.Add(1) // so that drain waits for the report
		go func() {
			defer q.unwritten.Add(-1)
			onDropped(dropped)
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

// auditOutput writes to the queue without dropping lines. It may block, so it must not be used under a lock.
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

// beginStop watches the output until ctx ends, and abandons it if it takes no line for stopTimeouts timeouts, so that
// it cannot hold up the server's stop.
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
