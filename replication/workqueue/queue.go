// Package workqueue runs jobs a bounded number at a time, first tries before retries. A node may have 100,000 groups
// that all need an election at once. With a goroutine for each, everything else on the node would wait behind them.
//
// All methods may run concurrently. An empty queue has no goroutine or timer.
package workqueue

import (
	"context"
	"sync"
	"time"
)

// Options configure New.
type Options struct {
	// Slots is how many jobs run at once.
	Slots int
	// LongestJob frees the slot of a job that goes on, so that jobs which wait for a slow peer do not hold up the rest.
	LongestJob time.Duration
	// FailurePause keeps the slot of a failed job empty while others wait, which bounds the rate of futile tries.
	FailurePause time.Duration
}

// Queue holds jobs of one kind.
type Queue[Job any] struct {
	ctx     context.Context
	options Options
	run     func(Job) (failed bool)
	workers sync.WaitGroup
	mu      struct {
		sync.Mutex
		first, retries []Job
		taken          int // slots
	}
}

// New gives a queue that starts no job once ctx has ended.
func New[Job any](ctx context.Context, options Options, run func(Job) (failed bool)) *Queue[Job] {
	return &Queue[Job]{ctx: ctx, options: options, run: run}
}

// Add queues a job, and returns how many first tries now wait. It never blocks.
func (q *Queue[Job]) Add(job Job, retry bool) (backlog int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if retry {
		q.mu.retries = append(q.mu.retries, job)
	} else {
		q.mu.first = append(q.mu.first, job)
	}
	q.fillSlotLocked()
	return len(q.mu.first)
}

// Backlog is how many first tries wait.
func (q *Queue[Job]) Backlog() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.mu.first)
}

// Wait drops the waiting jobs, and returns once none runs. Call it after the context has ended.
func (q *Queue[Job]) Wait() {
	q.mu.Lock()
	q.mu.first, q.mu.retries = nil, nil
	q.mu.Unlock()
	q.workers.Wait()
}

func (q *Queue[Job]) hasWorkLocked() bool {
	return len(q.mu.first)+len(q.mu.retries) > 0 && q.ctx.Err() == nil
}

func (q *Queue[Job]) hasWork() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.hasWorkLocked()
}

func (q *Queue[Job]) fillSlotLocked() {
	if q.mu.taken < q.options.Slots && q.hasWorkLocked() {
		q.mu.taken++
		q.workers.Go(q.work)
	}
}

func (q *Queue[Job]) freeSlot() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.mu.taken--
	q.fillSlotLocked()
}

// next takes a job, or frees the caller's slot if there is none.
func (q *Queue[Job]) next() (job Job, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.hasWorkLocked() {
		q.mu.taken--
		return job, false
	}
	line := &q.mu.first
	if len(*line) == 0 {
		line = &q.mu.retries
	}
	job, *line = (*line)[0], (*line)[1:]
	if len(*line) == 0 {
		*line = nil // gives back the memory of a burst
	}
	return job, true
}

func (q *Queue[Job]) work() {
	for job, found := q.next(); found; job, found = q.next() {
		overdue := time.AfterFunc(q.options.LongestJob, q.freeSlot)
		failed := q.run(job)
		if !overdue.Stop() {
			return
		}
		if failed && q.hasWork() {
			select {
			case <-time.After(q.options.FailurePause):
			case <-q.ctx.Done():
			}
		}
	}
}
