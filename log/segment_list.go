package log

import (
	"errors"
	"fmt"
	"os"
	"sort"
	"sync"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/log/pagecache"
	"millrace/protocol/batch"
)

// segmentList is a log's state in memory: its segments, and which of their files are open and in use.
// Its lock is never held during I/O.
type segmentList struct {
	dir    directory
	disk   *Disk
	logger zerolog.Logger
	onDisk bool // dir lies on the disk's file system; set before any segment is opened

	sync.Mutex
	all         []*segment // never empty; the last is the active one, which takes the appends
	limits      Limits
	synced      Extent
	truncations int
	needsSyncfs bool  // an unsynced file was closed, so only syncfs would report its write-back errors
	err         error // why nothing more may be written
	closed      bool
}

func (sl *segmentList) newSegment(e Extent) *segment {
	return &segment{dir: sl.dir, base: e.Start.Offset, extent: e, writtenBack: e.Size, pages: pagecache.NewTracker(&sl.Mutex, e.Size)}
}

func (sl *segmentList) activeLocked() *segment { return sl.all[len(sl.all)-1] }

func (sl *segmentList) sizeLocked() (size int64) {
	for _, s := range sl.all {
		size += s.extent.Size
	}
	return size
}

// countBelowLocked counts the finished segments that lie wholly below an offset.
func (sl *segmentList) countBelowLocked(offset batch.Offset) (n int) {
	for n < len(sl.all)-1 && sl.all[n].extent.End.Offset <= offset {
		n++
	}
	return n
}

// holdingLocked returns the segment that holds an offset, or else the nearest.
func (sl *segmentList) holdingLocked(offset batch.Offset) *segment {
	return sl.all[sl.countBelowLocked(offset)]
}

// writable returns an error once the log has failed or is closed.
func (sl *segmentList) writable() error {
	sl.Lock()
	defer sl.Unlock()
	return sl.err
}

// fail refuses all later writes.
func (sl *segmentList) fail(cause error) error {
	sl.Lock()
	defer sl.Unlock()
	if sl.err == nil {
		sl.err = fmt.Errorf("%w: %w", ErrFailed, cause)
	}
	return sl.err
}

// canSyncfs reports whether a sync of the disk's file system can replace syncs of the log's own files.
func (sl *segmentList) canSyncfs() bool {
	return sl.onDisk && sl.disk.syncfsWorks && sl.disk.syncfsErr.Load() == nil
}

// pinLocked keeps a segment's file open until the view is released. It unlocks the list while it opens the file.
func (sl *segmentList) pinLocked(s *segment) (view, error) {
	if s.file == nil && !s.dropped && !sl.closed {
		flag := os.O_RDWR | os.O_APPEND
		if s.extent.Size == 0 {
			flag |= os.O_CREATE
		}
		sl.Unlock()
		f, err := vfs.OpenFile(s.path(), flag)
		sl.Lock()
		switch unwanted := s.file != nil || s.dropped || sl.closed; {
		case unwanted && err == nil:
			_ = f.Close() // nothing was written to it
		case unwanted:
		case err != nil:
			return view{}, err
		default:
			s.file = f
			s.pages.ResetLocked(s.extent.Size)
			sl.disk.cache.opened(sl, s)
		}
	}
	switch {
	case sl.closed:
		return view{}, ErrClosed
	case s.dropped:
		return view{}, errGone
	}
	s.pins++
	s.used, s.recent = true, true
	return view{list: sl, s: s, file: s.file, extent: s.extent, limits: sl.limits}, nil
}

// pinFirst pins the first segment that ends after some point, if that point lies inside the log.
func (sl *segmentList) pinFirst(after func(Point) bool) (view, error) {
	sl.Lock()
	defer sl.Unlock()
	i := sort.Search(len(sl.all), func(i int) bool { return after(sl.all[i].extent.End) })
	if i == len(sl.all) || after(sl.all[i].extent.Start) {
		return view{}, ErrOutOfRange
	}
	var laterBytes int64
	for j := i + 1; j < len(sl.all) && laterBytes < pagecache.KeptBytes; j++ {
		laterBytes += sl.all[j].extent.Size
	}
	v, err := sl.pinLocked(sl.all[i])
	v.laterBytes = laterBytes
	return v, err
}

func (sl *segmentList) pinOffset(offset batch.Offset) (view, error) {
	return sl.pinFirst(func(p Point) bool { return p.Offset > offset })
}

func (sl *segmentList) pinOrdinal(ordinal Ordinal) (view, error) {
	return sl.pinFirst(func(p Point) bool { return p.Ordinal > ordinal })
}

func (sl *segmentList) pinActive() (view, error) {
	sl.Lock()
	defer sl.Unlock()
	if sl.err != nil {
		return view{}, sl.err
	}
	return sl.pinLocked(sl.activeLocked())
}

// drop closes a segment that has left the log. If it is pinned, its last reader closes the file.
func (sl *segmentList) drop(s *segment) error {
	sl.Lock()
	s.dropped, s.orphaned = true, s.pins > 0
	sl.disk.cache.closed(s)
	f := s.file
	if s.orphaned {
		f = nil
	}
	sl.Unlock()
	err := s.closeIndex(true)
	if f != nil {
		err = errors.Join(err, f.Close())
	}
	return err
}

// evict closes and unmaps a segment that is not pinned. Without force it spares one that was used recently or is
// not synced. A descriptor opened later might miss a write-back error, so an unsynced file is closed only where
// syncfs would report that error.
func (sl *segmentList) evict(s *segment, force bool) error {
	sl.Lock()
	f, synced, recent := s.file, s.extent.End.Ordinal <= sl.synced.End.Ordinal, s.recent
	s.recent = false
	if f == nil || s.pins > 0 || s.dropped || recent && !force || !synced && (!force || !sl.canSyncfs()) {
		sl.Unlock()
		return nil
	}
	s.file, sl.needsSyncfs = nil, sl.needsSyncfs || !synced
	sl.disk.cache.closed(s)
	sl.Unlock()
	return errors.Join(f.Close(), s.closeIndex(false))
}

// ReleaseIdle closes and unmaps the synced segments that nobody has used since the last call. Batches that were
// appended before that call stop being hot.
func (l *Log) ReleaseIdle() (err error) {
	var idle []*segment
	l.segments.Lock()
	for _, s := range l.segments.all {
		if s.file != nil && !s.used {
			s.recent, idle = false, append(idle, s)
		}
		s.used = false
		s.pages.AgeLocked(s.extent.Size)
	}
	l.segments.Unlock()
	for _, s := range idle {
		err = errors.Join(err, l.segments.evict(s, false))
	}
	return err
}
