package txn

import (
	"container/heap"
	"math"
	"time"
)

const (
	never = math.MaxInt64

	// saveDelayMillis is how long a complete transaction waits for its successor's record to stand in.
	saveDelayMillis = 1000

	// A Tick returns at any of these, so that a mass expiry neither holds up requests nor makes one
	// huge batch.
	maxTickTimers = 1000
	maxBatchBytes = 256 << 10
)

type timerQueue []*transaction

func (q timerQueue) Len() int { return len(q) }

func (q timerQueue) Less(i, j int) bool {
	return q[i].due < q[j].due || q[i].due == q[j].due && q[i].producerID < q[j].producerID
}

func (q timerQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].place, q[j].place = i+1, j+1
}

func (q *timerQueue) Push(t any) {
	*q = append(*q, t.(*transaction))
	t.(*transaction).place = len(*q)
}

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last], t.place = nil, 0
	*q = (*q)[:last]
	return t
}

// schedule sets a transaction's one timer to the next thing that can befall it.
func (s *State) schedule(t *transaction) {
	switch {
	case t.ending != nil:
		s.wake(t, t.ending.due())
	case t.syncing != nil:
		s.wake(t, min(t.syncing.due(), t.timesOut()))
	case t.state == ongoing:
		s.wake(t, t.timesOut())
	case t.unsaved:
		s.wake(t, t.updated+saveDelayMillis)
	default:
		s.wake(t, t.updated+s.config.IDExpiration.Milliseconds())
	}
}

func (t status) timesOut() int64 { return t.started + int64(t.timeoutMillis) + 1 }

func (s *State) wake(t *transaction, at int64) {
	if t.due = at; t.place == 0 {
		heap.Push(&s.timers, t)
	} else {
		heap.Fix(&s.timers, t.place-1)
	}
}

// NextDeadline is when Tick should next be called, which may be in the past. It needs a loaded State.
func (s *State) NextDeadline() time.Time {
	if len(s.timers) == 0 || s.timers[0].due == never {
		return time.UnixMilli(s.now).Add(time.Hour)
	}
	return time.UnixMilli(s.timers[0].due)
}

// Tick does a bounded amount of the work that is due.
func (s *State) Tick(now time.Time) Result {
	s.now = now.UnixMilli()
	for n := 0; n < maxTickTimers && s.resultBytes < maxBatchBytes && len(s.timers) > 0 && s.timers[0].due <= s.now; n++ {
		switch t := s.timers[0]; {
		case t.ending != nil && len(t.ending.pending) == 0: // it was loaded so
			s.complete(t)
		case t.ending != nil:
			s.tickProgress(t, t.ending, s.sendMarkers)
		case t.syncing != nil && s.now < t.timesOut():
			s.tickProgress(t, t.syncing.progress, s.sendSyncs)
		case t.state == ongoing:
			if s.end(t, prepareAbort, kip890) != 0 { // for want of a producer id
				s.wake(t, s.now+maxPauseMillis)
			}
		case t.unsaved:
			s.save(t, t.status)
		default:
			heap.Pop(&s.timers)
			s.unindex(t)
			s.write(t.id, nil)
		}
	}
	return s.takeResult()
}
