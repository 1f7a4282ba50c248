package budget

import (
	"sync/atomic"
	"time"
)

// Turns lets a few callers at a time do work that is brief unless something is wrong. The others wait
// in order, and hold no memory meanwhile. A turn that lasts too long is taken back, so that callers who
// are stuck on one disk do not keep the rest waiting.
type Turns struct {
	seats []seat
	free  chan *seat
	check *time.Ticker // it runs only while somebody waits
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
	t := &Turns{seats: make([]seat, count), free: make(chan *seat, count), check: time.NewTicker(patience)}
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
		select {
		case s = <-t.free:
		case <-t.check.C:
			t.endOverdue()
			return Turn{}
		}
	}
	return Turn{t, s, s.state.Add(1)}
}

func (t *Turns) endOverdue() {
	for i := range t.seats {
		s := &t.seats[i]
		if state := s.state.Load(); s.seen.Swap(state) == state && state%2 == 1 {
			(&Turn{t, s, state}).End()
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
