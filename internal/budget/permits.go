package budget

import (
	"sync/atomic"
	"time"
)

// Permits is a semaphore for work that is brief unless something is wrong. Waiters queue in order, and hold no memory.
// A permit that is held too long is revoked, so that callers who are stuck on one disk do not block the rest.
type Permits struct {
	slots    []permitSlot
	free     chan *permitSlot
	check    *time.Ticker  // it runs only while somebody waits
	bypass   chan struct{} // lets a waiter go on without a permit
	bypasses atomic.Int64  // how many waiters the last check offered that
	waiting  atomic.Int32
}

type permitSlot struct {
	state atomic.Uint64 // odd while it is taken
	seen  atomic.Uint64 // the state at the last check
}

// Permit is what one caller holds. The zero value is no permit.
type Permit struct {
	of    *Permits
	slot  *permitSlot
	state uint64
}

// NewPermits needs no closing. While others wait, a permit is revoked after one to two timeouts.
func NewPermits(count int, timeout time.Duration) *Permits {
	p := &Permits{
		slots: make([]permitSlot, count), free: make(chan *permitSlot, count),
		check: time.NewTicker(timeout), bypass: make(chan struct{}),
	}
	for i := range p.slots {
		p.free <- &p.slots[i]
	}
	return p
}

// Take waits until the caller may go on, which may be without a permit. The waiter that checks for overdue permits
// loses its place in the queue, and so gets none.
func (p *Permits) Take() Permit {
	var s *permitSlot
	select {
	case s = <-p.free:
	default:
		p.waiting.Add(1)
		defer p.waiting.Add(-1)
		select {
		case s = <-p.free:
		case <-p.bypass:
			return Permit{}
		case <-p.check.C:
			p.revokeOverdue()
			return Permit{}
		}
	}
	return Permit{p, s, s.state.Add(1)}
}

// Waiting is the number of callers in Take.
func (p *Permits) Waiting() int { return int(p.waiting.Load()) }

// revokeOverdue also lets a growing number of waiters bypass the limit while permits keep timing out. A queue full of
// callers who will get stuck then empties in a few checks, and a brief stall lets only a few through.
func (p *Permits) revokeOverdue() {
	const growth, most = 8, 1 << 20
	var overdue int64
	for i := range p.slots {
		s := &p.slots[i]
		state := s.state.Load()
		before := s.seen.Swap(state)
		if state == before && state%2 == 1 {
			(&Permit{p, s, state}).End()
			overdue++
		}
	}
	if overdue == 0 {
		p.bypasses.Store(p.bypasses.Load() / 2)
		return
	}
	bypasses := min(p.bypasses.Load()*growth+2*overdue, most)
	p.bypasses.Store(bypasses)
	for range bypasses {
		select {
		case p.bypass <- struct{}{}:
		default:
			return
		}
	}
}

// Held is false once the permit has ended or was revoked.
func (p *Permit) Held() bool { return p.slot != nil && p.slot.state.Load() == p.state }

// End gives the permit back. It may be called any number of times.
func (p *Permit) End() {
	if p.slot != nil && p.slot.state.CompareAndSwap(p.state, p.state+1) {
		p.of.free <- p.slot
	}
	*p = Permit{}
}
