package budget

import (
	"container/list"
	"sync"
	"time"
)

// Backlog bounds memory that is already allocated when its size becomes known, so that waiting would save none.
// Over its limit it evicts the oldest holders.
type Backlog struct {
	size  int64
	grace time.Duration
	mu    struct {
		sync.Mutex
		used    int64
		holders list.List // of *holder, oldest first
	}
}

type holder struct {
	bytes int64
	since time.Time
	evict func()
}

// NewBacklog returns a Backlog that never evicts a holder that is younger than grace.
func NewBacklog(bytes int64, grace time.Duration) *Backlog {
	return &Backlog{size: bytes, grace: grace}
}

// Add counts bytes until remove is called, or evict has been. Evict must make the holder let go, without blocking.
func (b *Backlog) Add(bytes int64, now time.Time, evict func()) (remove func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mu.used += bytes
	for b.mu.used > b.size && b.mu.holders.Len() > 0 {
		oldest := b.mu.holders.Front()
		h := oldest.Value.(*holder)
		if now.Sub(h.since) < b.grace {
			break
		}
		b.removeLocked(oldest)
		h.evict()
	}
	place := b.mu.holders.PushBack(&holder{bytes, now, evict})
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.removeLocked(place)
	}
}

func (b *Backlog) removeLocked(place *list.Element) {
	h := b.mu.holders.Remove(place).(*holder)
	b.mu.used -= h.bytes
	h.bytes = 0
}

// Used is the sum of what is held.
func (b *Backlog) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.mu.used
}
