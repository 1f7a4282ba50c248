package main

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

const (
	// outputTimeout is how long a line may wait for the server's output before the server goes on without it.
	outputTimeout = time.Second
	queuedLines   = 4096
)

// outputQueue keeps a server going whose output lies on a hung disk: lines are written under the locks that it needs
// to give its leaderships up. While the output answers, Write returns only once its line is out. While it does not,
// lines are queued, and dropped once the queue is full.
type outputQueue struct {
	lines   chan queuedLine
	timeout time.Duration
	behind  atomic.Bool
	dropped atomic.Int64
}

type queuedLine struct {
	text    []byte
	written chan struct{}
}

// newOutputQueue lasts as long as the process. It calls lost, on a goroutine of its own, once the output has
// caught up after lines were dropped.
func newOutputQueue(out io.Writer, timeout time.Duration, lost func(lines int64)) *outputQueue {
	q := &outputQueue{lines: make(chan queuedLine, queuedLines), timeout: timeout}
	go func() {
		for line := range q.lines {
			_, _ = out.Write(line.text) // there is nowhere to report a failure
			close(line.written)
			if len(q.lines) > 0 {
				continue
			}
			q.behind.Store(false)
			if dropped := q.dropped.Swap(0); dropped > 0 {
				go lost(dropped)
			}
		}
	}()
	return q
}

func (q *outputQueue) Write(text []byte) (int, error) {
	line := queuedLine{bytes.Clone(text), make(chan struct{})}
	select {
	case q.lines <- line:
	default:
		q.dropped.Add(1)
		return len(text), nil
	}
	if q.behind.Load() {
		return len(text), nil
	}
	select {
	case <-line.written:
	case <-time.After(q.timeout):
		q.behind.Store(true)
	}
	return len(text), nil
}
