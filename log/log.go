package log

import (
	"errors"
	"os"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// Limits say when a segment ends and how densely it is indexed.
type Limits struct {
	SegmentBytes       int64
	SegmentMillis      int64
	IndexBytes         int64
	IndexIntervalBytes int64
	NoPreallocation    bool // whatever the Tuning says
}

// Log is one partition's segments.
type Log struct {
	dir        string
	disk       *Disk
	logger     zerolog.Logger
	activity   activity
	outlook    outlook
	swapOnDisk bool         // the stored compaction still names a swap; guarded by removeMu
	needsDir   bool         // dir is made by the first append; guarded by writeMu
	onDisk     bool         // dir lies on the disk's file system; set before any segment is opened
	onDamage   func() error // only during Open
	marker     *marker      // guarded by flushMu; nil while the journal has nothing for the log

	// Each lock is taken before the ones below it. The last is never held during I/O.
	prepareMu sync.Mutex
	removeMu  sync.Mutex // deleting and replacing segments
	flushMu   sync.Mutex
	syncMu    sync.Mutex
	writeMu   sync.Mutex
	mu        struct {
		sync.Mutex
		compaction  Compaction
		segments    []*segment // never empty; the last one takes the appends
		limits      Limits
		spare       *spare
		adopted     []*segment // those that took a spare since the preparer last looked
		synced      Extent
		journaled   Extent // how far the journal has made the log durable
		journaledAt time.Time
		cuts        int   // how often it has been truncated
		unwatched   bool  // an unsynced file has been closed, and no descriptor will hear if writing it fails
		err         error // why nothing more may be written
		closed      bool
	}
}

// SetLimits applies from the next append on.
func (l *Log) SetLimits(limits Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.limits = limits
}

// Synced is the last result of Sync.
func (l *Log) Synced() Extent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.synced
}

// Start is where the oldest segment begins.
func (l *Log) Start() Point {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.segments[0].extent.Start
}

// End is where the next batch goes.
func (l *Log) End() Point { return l.Tail().End }

// Tail describes the newest segment.
func (l *Log) Tail() Extent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.activeLocked().extent
}

// Size is the number of bytes in all segments.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sizeLocked()
}

func (l *Log) sizeLocked() (size int64) {
	for _, s := range l.mu.segments {
		size += s.extent.Size
	}
	return size
}

func (l *Log) activeLocked() *segment { return l.mu.segments[len(l.mu.segments)-1] }

// view is a pinned segment, as far as it reached when it was pinned.
type view struct {
	l      *Log
	s      *segment
	file   *os.File
	extent Extent
	limits Limits
}

// pinLocked lets go of the lock while it opens a file.
func (l *Log) pinLocked(s *segment) (view, error) {
	if s.file == nil && !s.dropped && !l.mu.closed {
		flag := os.O_RDWR | os.O_APPEND
		if s.extent.Size == 0 {
			flag |= os.O_CREATE
		}
		l.mu.Unlock()
		f, err := vfs.OpenFile(s.path(), flag)
		l.mu.Lock()
		switch unwanted := s.file != nil || s.dropped || l.mu.closed; {
		case unwanted && err == nil:
			_ = f.Close() // nothing was written to it
		case unwanted:
		case err != nil:
			return view{}, err
		default:
			s.file = f
			s.hot = noneHot(s.extent.Size)
			l.disk.cache.opened(l, s)
		}
	}
	switch {
	case l.mu.closed:
		return view{}, ErrClosed
	case s.dropped:
		return view{}, errGone
	}
	s.pins++
	s.used, s.recent = true, true
	return view{l, s, s.file, s.extent, l.mu.limits}, nil
}

// pinFirst pins the first segment that ends after some point, if that point lies inside the log.
func (l *Log) pinFirst(after func(Point) bool) (view, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	segments := l.mu.segments
	i := sort.Search(len(segments), func(i int) bool { return after(segments[i].extent.End) })
	if i == len(segments) || after(segments[i].extent.Start) {
		return view{}, ErrOutOfRange
	}
	return l.pinLocked(segments[i])
}

func (l *Log) pinOffset(offset batch.Offset) (view, error) {
	return l.pinFirst(func(p Point) bool { return p.Offset > offset })
}

func (l *Log) pinOrdinal(ordinal Ordinal) (view, error) {
	return l.pinFirst(func(p Point) bool { return p.Ordinal > ordinal })
}

func (v view) release() {
	v.l.mu.Lock()
	v.s.pins--
	last := v.s.pins == 0 && v.s.orphaned
	v.l.mu.Unlock()
	if last {
		// Outside the lock, because closing an unlinked file frees its blocks. Its content no longer matters.
		_ = v.file.Close()
	}
	v.l.disk.cache.trim()
}

// drop lets go of a segment that has left the log. Its last reader closes the file.
func (l *Log) drop(s *segment) error {
	l.mu.Lock()
	s.dropped = true
	l.disk.cache.closed(s)
	f := s.file
	if s.orphaned = s.pins > 0; s.orphaned {
		f = nil
	}
	l.mu.Unlock()
	err := s.closeIndex(true)
	if f != nil {
		err = errors.Join(err, f.Close())
	}
	return err
}

// ReleaseIdle closes and unmaps the synced segments that nobody has used since the last call. From now on,
// VerifiedSpan checks all that was appended before that call.
func (l *Log) ReleaseIdle() (err error) {
	var idle []*segment
	l.mu.Lock()
	for _, s := range l.mu.segments {
		if s.file != nil && !s.used {
			s.recent, idle = false, append(idle, s)
		}
		s.used = false
		s.hot.age(s.extent.Size)
	}
	l.mu.Unlock()
	for _, s := range idle {
		err = errors.Join(err, l.evict(s, false))
	}
	return err
}

// evict closes and unmaps a segment that is not in use. A descriptor opened later might not hear of a
// write-back error, so an unsynced file is closed only if it must be, and a sync of the whole file
// system can stand in.
func (l *Log) evict(s *segment, must bool) error {
	l.mu.Lock()
	f, synced, recent := s.file, s.extent.End.Ordinal <= l.mu.synced.End.Ordinal, s.recent
	if s.recent = false; f == nil || s.pins > 0 || s.dropped || recent && !must || !synced && (!must || !l.canSyncAll()) {
		l.mu.Unlock()
		return nil
	}
	s.file, l.mu.unwatched = nil, l.mu.unwatched || !synced
	l.disk.cache.closed(s)
	l.mu.Unlock()
	return errors.Join(f.Close(), s.closeIndex(false))
}

// Close releases the files, and syncs them only if they depend on the journal. Spans stay valid until they are released.
func (l *Log) Close() (err error) {
	l.prepareMu.Lock()
	defer l.prepareMu.Unlock()
	l.discardSpare()
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	if err = l.leaveJournal(); err != nil {
		l.disk.replay.postpone(markedRecords{marker: l.marker.path(), segment: SegmentPath(l.dir, l.marker.base), unavailable: err})
		l.marker = nil
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	tended := slices.Concat(l.outlook.tended, l.mu.adopted)
	l.mu.Unlock()
	for _, s := range tended {
		l.unreserve(s)
	}
	l.outlook.tended = nil
	l.disk.beginSync(l)() // it is no longer the disk's to worry about
	l.mu.Lock()
	segments, again := l.mu.segments, l.mu.closed
	l.mu.closed, l.mu.err = true, ErrClosed
	l.mu.Unlock()
	if again {
		return nil
	}
	for _, s := range segments {
		err = errors.Join(err, l.drop(s))
	}
	return err
}
