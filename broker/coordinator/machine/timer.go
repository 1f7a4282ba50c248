package machine

import (
	"cmp"
	"container/heap"
	"time"
)

// MaxFired is the most timers that one Fire runs, so that a mass expiry does not hold up requests.
const MaxFired = 1000

// Timer is a field of the thing that it times, so a heartbeat moves it and leaves no stale entry in the heap.
type Timer struct {
	due   time.Time
	order int64
	index int // one more than its position in the heap; zero when stopped
	fire  func()
}

// Running reports whether the timer is set and has yet to fire.
func (t *Timer) Running() bool { return t.index != 0 }

// Timers is a state machine's running timers.
type Timers struct{ heap timerHeap }

// Len is the number of running timers.
func (q *Timers) Len() int { return len(q.heap) }

// Next is when the first timer is due. There must be one.
func (q *Timers) Next() time.Time { return q.heap[0].due }

// Set starts a timer, or moves it if it is running. Among timers that are due together, the lowest order fires first.
func (q *Timers) Set(t *Timer, due time.Time, order int64, fire func()) {
	t.due, t.order, t.fire = due, order, fire
	if t.Running() {
		heap.Fix(&q.heap, t.index-1)
	} else {
		heap.Push(&q.heap, t)
	}
}

// Stop stops those of the timers that are running.
func (q *Timers) Stop(timers ...*Timer) {
	for _, t := range timers {
		if t.Running() {
			heap.Remove(&q.heap, t.index-1)
		}
	}
}

// Fire runs the timers that are due. It stops early at MaxFired, or when the result that they write to is full.
func (q *Timers) Fire(now time.Time, result *Result) {
	for n := 0; n < MaxFired && !result.Full() && q.Len() > 0 && !q.Next().After(now); n++ {
		heap.Pop(&q.heap).(*Timer).fire()
	}
}

type timerHeap []*Timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	return cmp.Or(h[i].due.Compare(h[j].due), cmp.Compare(h[i].order, h[j].order)) < 0
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i+1, j+1
}

func (h *timerHeap) Push(t any) {
	*h = append(*h, t.(*Timer))
	t.(*Timer).index = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], t.index = nil, 0
	*h = (*h)[:last]
	return t
}
