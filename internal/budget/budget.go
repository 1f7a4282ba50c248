// Package budget shares out a fixed amount of memory. It counts bytes and allocates none.
//
// A caller takes all that it needs from a Pool at once, and goes through pools in one order, so
// those who hold a part can never all be waiting for more. Everything is safe for concurrent use.
package budget

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
)

const (
	// UncountedBytes is the most that needs no lease. It counts as part of what a connection costs.
	UncountedBytes = 8 << 10

	smallBytes  = 128 << 10
	mediumBytes = 2 << 20
)

// Pool keeps small, medium and large leases apart, so that none waits behind a larger kind.
type Pool struct{ small, medium, large class }

// NewPool shares out the given number of bytes. A lease that exceeds the share of its kind gets all of
// that share, and so runs alone.
func NewPool(bytes int64) *Pool {
	p := new(Pool)
	p.small.size, p.medium.size, p.large.size = max(1, bytes/8), max(1, bytes/8*3), max(1, bytes/2)
	return p
}

type class struct {
	size    int64
	used    atomic.Int64
	waiting atomic.Int32
	mu      struct {
		sync.Mutex
		queue      list.List // of *waiter, oldest first
		byPriority bool      // the next grant goes by priority, not by age
	}
}

type waiter struct {
	lease    Lease
	priority uint64
	granted  chan struct{}
}

// Lease is a part of a Pool. The zero value holds nothing.
type Lease struct {
	class *class
	bytes int64
}

func (p *Pool) leaseOf(bytes int64) Lease {
	c := &p.large
	if bytes <= smallBytes {
		c = &p.small
	} else if bytes <= mediumBytes {
		c = &p.medium
	}
	return Lease{c, min(bytes, c.size)}
}

func (l Lease) tryAcquire() bool {
	for {
		used := l.class.used.Load()
		if used+l.bytes > l.class.size {
			return false
		}
		if l.class.used.CompareAndSwap(used, used+l.bytes) {
			return true
		}
	}
}

// Try takes a lease if there is room now. It neither waits, locks nor allocates.
func (p *Pool) Try(bytes int64) (Lease, bool) {
	if bytes <= UncountedBytes {
		return Lease{}, true
	}
	if l := p.leaseOf(bytes); l.class.waiting.Load() == 0 && l.tryAcquire() {
		return l, true
	}
	return Lease{}, false
}

// Take waits for room. Grants alternate between the oldest waiter, so that none starves, and the one of the highest
// priority, so that an established client does not queue behind many that stall. Among equal priorities the newest wins.
func (p *Pool) Take(ctx context.Context, bytes int64, priority uint64) (Lease, error) {
	if l, ok := p.Try(bytes); ok {
		return l, nil
	}
	w := &waiter{p.leaseOf(bytes), priority, make(chan struct{})}
	c := w.lease.class
	c.mu.Lock()
	place := c.mu.queue.PushBack(w)
	c.waiting.Add(1)
	c.grantLocked()
	c.mu.Unlock()
	select {
	case <-w.granted:
		return w.lease, nil
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-w.granted:
		return w.lease, nil
	default:
		c.mu.queue.Remove(place)
		c.waiting.Add(-1)
		c.grantLocked()
		return Lease{}, ctx.Err()
	}
}

func (c *class) grantLocked() {
	for q := &c.mu.queue; q.Len() > 0; c.mu.byPriority = !c.mu.byPriority {
		next := q.Front()
		for e := next; c.mu.byPriority && e != nil; e = e.Next() {
			if e.Value.(*waiter).priority >= next.Value.(*waiter).priority {
				next = e
			}
		}
		w := next.Value.(*waiter)
		if !w.lease.tryAcquire() {
			return
		}
		q.Remove(next)
		c.waiting.Add(-1)
		close(w.granted)
	}
}

// Used is the sum of the leases.
func (p *Pool) Used() int64 { return p.small.used.Load() + p.medium.used.Load() + p.large.used.Load() }

// Waiting is the number of callers in Take.
func (p *Pool) Waiting() int {
	return int(p.small.waiting.Load() + p.medium.waiting.Load() + p.large.waiting.Load())
}

// Bytes is what the lease counts for.
func (l Lease) Bytes() int64 { return l.bytes }

// Wanted reports whether somebody waits for what the lease holds.
func (l Lease) Wanted() bool { return l.class != nil && l.class.waiting.Load() > 0 }

// Release gives the bytes back. It must be called once.
func (l Lease) Release() {
	c := l.class
	if c == nil {
		return
	}
	c.used.Add(-l.bytes)
	if c.waiting.Load() > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.grantLocked()
	}
}

// Slot is where one goroutine keeps a lease that another may look at. The zero value is empty.
type Slot struct {
	class atomic.Pointer[class]
	bytes atomic.Int64
}

// Put fills an empty slot.
func (s *Slot) Put(l Lease) {
	if l.class != nil {
		s.bytes.Store(l.bytes)
		s.class.Store(l.class)
	}
}

// Peek returns the lease to another goroutine, which must not release it.
func (s *Slot) Peek() Lease {
	if c := s.class.Load(); c != nil {
		return Lease{c, s.bytes.Load()}
	}
	return Lease{}
}

// Remove empties the slot, and makes its lease the caller's.
func (s *Slot) Remove() Lease {
	l := s.Peek()
	if l.class != nil {
		s.class.Store(nil)
	}
	return l
}
