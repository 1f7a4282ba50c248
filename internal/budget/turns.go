package budget

import (
	"sync/atomic"
	"time"
)

// Turns lets a few callers at a time do work that is brief unless something is wrong. The others wait
// in order, and hold no memory meanwhile. A turn that lasts too long is taken back, so that callers who
// are stuck on one disk do not keep the rest waiting.
type Turns struct {
	seats   []seat
	free    chan *seat
	check   *time.Ticker  // it runs only while somebody waits
	pass    chan struct{} // lets a waiter go on without a turn
	surge   atomic.Int64  // how many were last offered that
	waiting atomic.Int32
}

type seat struct {
	state atomic.Uint64 // odd while it is taken
	seen  atomic.Uint64 // the state at the last check
}

// Turn is one caller's. The zero value is none.
type Turn struct {
	of    *Turns
	seat  *seat
	state uint64
}

// NewTurns needs no closing. While others wait, a turn lasts up to twice the patience.
func NewTurns(count int, patience time.Duration) *Turns {
	t := &Turns{seats: make([]seat, count), free: make(chan *seat, count), check: time.NewTicker(patience), pass: make(chan struct{})}
	for i := range t.seats {
		t.free <- &t.seats[i]
	}
	return t
}

// Take waits until the caller may go on. The waiter who looks for overdue turns has lost its place
// in the queue by that, and goes on without one.
func (t *Turns) Take() Turn {
	var s *seat
	select {
	case s = <-t.free:
	default:
		t.waiting.Add(1)
		defer t.waiting.Add(-1)
		select {
		case s = <-t.free:
		case <-t.pass:
			return Turn{}
		case <-t.check.C:
			t.endOverdue()
			return Turn{}
		}
	}
	return Turn{t, s, s.state.Add(1)}
}

// Waiting is the number of callers in Take.
func (t *Turns) Waiting() int { return int(t.waiting.Load()) }

// endOverdue also lets ever more waiters pass while turns keep getting stuck. The queue may be full of
// others who will, and it then empties in a few checks however long it is. A brief stall lets only a few through.
func (t *Turns) endOverdue() {
	const growth, most = 8, 1 << 20
	var overdue int64
	for i := range t.seats {
		s := &t.seats[i]
		if state := s.state.Load(); s.seen.Swap(state) == state && state%2 == 1 {
			(&Turn{t, s, state}).End()
			overdue++
		}
	}
	if overdue == 0 {
		t.surge.Store(t.surge.Load() / 2)
		return
	}
	surge := min(t.surge.Load()*growth+2*overdue, most)
	t.surge.Store(surge)
	for range surge {
		select {
		case t.pass <- struct{}{}:
		default:
			return
		}
	}
}

// Held is false once the turn has ended or was taken back.
func (t *Turn) Held() bool { return t.seat != nil && t.seat.state.Load() == t.state }

// End may be called any number of times.
func (t *Turn) End() {
	if t.seat != nil && t.seat.state.CompareAndSwap(t.state, t.state+1) {
		t.of.free <- t.seat
	}
	*t = Turn{}
}
