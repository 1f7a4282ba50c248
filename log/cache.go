package log

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"millrace/index"
)

// Tuning says how logs use the page cache. Its zero value leaves everything to the kernel.
type Tuning struct {
	Preallocate        bool  // reserve blocks ahead of busy logs, and prepare their next segments
	WarmIndexes        bool  // map a busy log's index pages before it needs them
	HoldEntries        bool  // gather a few index entries in memory before they go to the files
	LockBytes          int64 // how much of those indexes may be locked in memory
	WriteBehindBytes   int64 // start write-back once a log has this much waiting
	MaxBacklogBytes    int64 // with write-behind, hold writers while a disk has more than this waiting
	SyncAllAbove       int   // with more syncs than this running on a disk, the rest share one of the whole file system
	ReadAheadBytes     int64 // for a reader whose data is not in the page cache; its pages are dropped behind it
	ColdBytesPerSecond int64 // what such readers get in all, beyond what is being appended, while anything is
	MaxOpenSegments    int
}

// Cache is what all logs of a process share: its descriptors, mappings and locked memory.
type Cache struct {
	tuning Tuning
	budget index.Budget
	pacer  coldPacer
	count  atomic.Int64
	spans  atomic.Int64 // not yet released
	mu     struct {
		sync.Mutex
		open list.List // of openSegment; the front is looked at next
	}
}

type openSegment struct {
	l *Log
	s *segment
}

// NewCache needs no closing.
func NewCache(tuning Tuning, logger zerolog.Logger) *Cache {
	c := &Cache{tuning: tuning}
	c.pacer.bytesPerSecond = tuning.ColdBytesPerSecond
	c.budget.Add(tuning.LockBytes)
	c.budget.Refused = func(err error) {
		logger.Warn().Err(err).Msg("cannot lock more indexes in memory, and going on without; raise the memlock limit, or lower log.index.lock.bytes")
	}
	return c
}

// OpenSegments is the number of segment files that are open.
func (c *Cache) OpenSegments() int64 { return c.count.Load() }

// exhausted reports that readers keep trim from its work, as when one fetch pins a segment of every partition.
func (c *Cache) exhausted() bool {
	limit := int64(c.tuning.MaxOpenSegments)
	overdraft := max(limit/8, minOverdraft)
	return limit > 0 && c.count.Load() >= limit+overdraft && c.spans.Load() >= overdraft
}

const minOverdraft = 16

// opened needs the log's mu, as closed does.
func (c *Cache) opened(l *Log, s *segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.place = c.mu.open.PushBack(openSegment{l, s})
	c.count.Add(1)
}

func (c *Cache) closed(s *segment) {
	if s.place == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mu.open.Remove(s.place)
	s.place = nil
	c.count.Add(-1)
}

// trim closes segments until few enough are open. It goes round like a clock: first past those in
// recent use, and those that are not synced, and then not.
func (c *Cache) trim() {
	limit := int64(c.tuning.MaxOpenSegments)
	for step := 0; limit > 0 && c.count.Load() > limit && step < 2*politeSteps; step++ {
		c.mu.Lock()
		front := c.mu.open.Front()
		if front == nil {
			c.mu.Unlock()
			return
		}
		c.mu.open.MoveToBack(front)
		c.mu.Unlock()
		victim := front.Value.(openSegment)
		if err := victim.l.evict(victim.s, step >= politeSteps); err != nil {
			victim.l.logger.Warn().Err(err).Msg("cannot close a segment")
		}
	}
}

const politeSteps = 32
