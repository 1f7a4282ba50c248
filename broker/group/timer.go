package group

import (
	"container/heap"
	"time"
)

// A Tick returns after this many timers, or once it has this many bytes of records, so that a mass
// expiry neither holds up requests nor makes one huge batch.
const (
	maxTickTimers = 1000
	maxBatchBytes = 256 << 10
)

// timer lives inside what it times, so a heartbeat moves it and leaves nothing behind in the queue.
type timer struct {
	at    time.Time
	order uint64 // breaks ties
	place int    // one more than its position in the queue; zero when stopped
	fire  func()
}

func (t *timer) running() bool { return t.place != 0 }

type timerQueue []*timer

func (q timerQueue) Len() int { return len(q) }

func (q timerQueue) Less(i, j int) bool {
	sign := q[i].at.Compare(q[j].at)
	return sign < 0 || sign == 0 && q[i].order < q[j].order
}

func (q timerQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].place, q[j].place = i+1, j+1
}

func (q *timerQueue) Push(t any) {
	*q = append(*q, t.(*timer))
	t.(*timer).place = len(*q)
}

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last], t.place = nil, 0
	*q = (*q)[:last]
	return t
}

// start sets a timer, whether or not it is running.
func (s *State) start(t *timer, delay time.Duration, fire func()) {
	t.at, t.order, t.fire = s.now.Add(delay), s.next(), fire
	if t.running() {
		heap.Fix(&s.timers, t.place-1)
	} else {
		heap.Push(&s.timers, t)
	}
}

func (s *State) stop(timers ...*timer) {
	for _, t := range timers {
		if t.running() {
			heap.Remove(&s.timers, t.place-1)
		}
	}
}

// NextDeadline is when Tick next has work, which may be in the past. It needs a loaded State.
func (s *State) NextDeadline() time.Time { return s.timers[0].at }

// Tick does a bounded amount of the work that is due.
func (s *State) Tick(now time.Time) Result {
	s.now = now
	for n := 0; n < maxTickTimers && s.resultBytes < maxBatchBytes && !s.NextDeadline().After(now); n++ {
		heap.Pop(&s.timers).(*timer).fire()
	}
	return s.takeResult()
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }
