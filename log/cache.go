package log

import (
	"container/list"
	"errors"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"millrace/index"
	"millrace/internal/vfs"
	"millrace/log/pagecache"
)

// Tuning says how logs use the page cache. Its zero value leaves everything to the kernel.
type Tuning struct {
	Preallocate        bool  // reserve blocks ahead of busy logs, and prepare their next segments
	WarmIndexes        bool  // map a busy log's index pages before it needs them
	HoldEntries        bool  // hold a few index entries in memory before they go to the files
	LockBytes          int64 // how much of those indexes may be locked in memory
	WriteBehindBytes   int64 // start write-back once a log has this much waiting
	MaxBacklogBytes    int64 // with write-behind, throttle writers while a disk has more than this waiting
	SyncAllAbove       int   // with more syncs than this running on a disk, the rest share one syncfs
	ReadAheadBytes     int64 // for a reader whose data is not cached, whose pages are dropped behind it; or pagecache.KernelWindow
	ColdBytesPerSecond int64 // what all such readers get during appends, beyond the rate of those
	MaxOpenSegments    int
}

// Cache is what all logs of a process share: its descriptors, mappings and locked memory.
type Cache struct {
	tuning     Tuning
	lockBudget index.LockBudget
	pacer      pagecache.Pacer
	count      atomic.Int64 // of open segments
	spans      atomic.Int64 // not yet released
	// deletedSlots has a place for each deleted segment that may stay open until its blocks are freed.
	deletedSlots chan struct{}
	mu           struct {
		sync.Mutex
		open list.List // of openSegment; trim tries the front first
	}
}

type openSegment struct {
	list *segmentList
	s    *segment
}

// maxDeletedOpen descriptors come from those that the broker leaves spare.
const maxDeletedOpen = 256

// NewCache returns a Cache, which needs no closing.
func NewCache(tuning Tuning, logger zerolog.Logger) *Cache {
	c := &Cache{tuning: tuning, deletedSlots: make(chan struct{}, min(tuning.MaxOpenSegments/32, maxDeletedOpen))}
	c.pacer.BytesPerSecond = tuning.ColdBytesPerSecond
	c.lockBudget.Add(tuning.LockBytes)
	c.lockBudget.Refused = func(err error) {
		logger.Warn().Err(err).
			Msg("cannot lock more indexes in memory, and going on without; raise the memlock limit, or lower log.index.lock.bytes")
	}
	return c
}

// OpenSegments is the number of segment files that are open.
func (c *Cache) OpenSegments() int64 { return c.count.Load() }

// Busy reports whether any log has been appended to in about the last second.
func (c *Cache) Busy() bool { return c.pacer.Busy() }

// exhausted reports whether so many segments are pinned that trim cannot keep to the limit, as
// when one fetch pins a segment of every partition.
func (c *Cache) exhausted() bool {
	limit := int64(c.tuning.MaxOpenSegments)
	excess := max(limit/8, 16)
	return limit > 0 && c.count.Load() >= limit+excess && c.spans.Load() >= excess
}

// opened needs the lock of the segment's list, as closed does.
func (c *Cache) opened(sl *segmentList, s *segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.place = c.mu.open.PushBack(openSegment{sl, s})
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

// trim closes segments until few enough are open. It is a CLOCK policy: its first steps spare segments that were used
// recently or are not synced, and the later ones do not.
func (c *Cache) trim() {
	const sparingSteps = 32
	limit := int64(c.tuning.MaxOpenSegments)
	for step := 0; limit > 0 && c.count.Load() > limit && step < 2*sparingSteps; step++ {
		c.mu.Lock()
		front := c.mu.open.Front()
		if front == nil {
			c.mu.Unlock()
			return
		}
		c.mu.open.MoveToBack(front)
		c.mu.Unlock()
		victim := front.Value.(openSegment)
		if err := victim.list.evict(victim.s, step >= sparingSteps); err != nil {
			victim.list.logger.Warn().Err(err).Msg("cannot close a segment")
		}
	}
}

// Resident estimates how many of the log's bytes are in the page cache. It opens the files for itself, so it changes
// neither the page cache nor which segments are kept open.
func (l *Log) Resident() (total int64, err error) {
	for _, e := range l.Segments() {
		if e.Size == 0 {
			continue
		}
		f, err := os.Open(l.dir.segmentPath(e.Start.Offset))
		if errors.Is(err, fs.ErrNotExist) {
			continue // retention has just deleted it
		}
		if err != nil {
			return 0, err
		}
		n, err := vfs.Resident(f, e.Size)
		if err = errors.Join(err, f.Close()); err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}
