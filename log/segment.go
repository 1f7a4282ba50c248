package log

import (
	"container/list"
	"errors"
	"hash/fnv"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"millrace/index"
	"millrace/log/pagecache"
	"millrace/protocol/batch"
)

// segment is one .log file and its indexes.
type segment struct {
	dir   directory
	base  batch.Offset
	spans atomic.Int32 // not yet released

	// Guarded by the lock of the segmentList.
	extent      Extent
	file        *os.File
	pins        int
	used        bool          // since the last ReleaseIdle
	recent      bool          // used since the Cache last tried to evict it
	dropped     bool          // it has left the log
	orphaned    bool          // dropped while pinned, so its last reader closes it
	place       *list.Element // in the Cache, while file is open
	writtenBack int64         // write-back has been started up to this position
	reserved    int64         // blocks may be allocated up to this position
	pages       pagecache.Tracker

	mu struct {
		sync.Mutex
		idx       *index.Index
		lastEntry int64 // the position of the index's last entry
		covered   int64 // how many of the segment's bytes have been indexed
		gone      bool  // the index must not be opened again
	}
}

func (s *segment) prefix() string { return s.dir.prefix(s.base) }

func (s *segment) path() string { return s.dir.segmentPath(s.base) }

// salt ties an index to its partition and segment, wherever the data directory is moved.
func (s *segment) salt() uint64 {
	h, prefix := fnv.New64a(), s.prefix()
	_, _ = h.Write([]byte(filepath.Base(filepath.Dir(prefix)) + "/" + filepath.Base(prefix)))
	return h.Sum64()
}

func (s *segment) closeIndex(forGood bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	idx := s.mu.idx
	s.mu.idx, s.mu.gone = nil, s.mu.gone || forGood
	if idx == nil {
		return nil
	}
	return idx.Close()
}

// view is a pinned segment, as far as it reached when it was pinned.
type view struct {
	list       *segmentList
	s          *segment
	file       *os.File
	extent     Extent
	limits     Limits
	laterBytes int64 // as in pagecache.File; set only by pinFirst
}

func (v view) release() {
	v.list.Lock()
	v.s.pins--
	last := v.s.pins == 0 && v.s.orphaned
	v.list.Unlock()
	if last {
		// Outside the lock, because closing an unlinked file frees its blocks. Its content no longer matters.
		_ = v.file.Close()
	}
	v.list.disk.cache.trim()
}

func (v view) pages() pagecache.File {
	return pagecache.File{
		Tracker: &v.s.pages, File: v.file, Size: v.extent.Size, LaterBytes: v.laterBytes, DeviceWindow: v.list.disk.readAheadBytes,
	}
}

// withIndex runs use on the segment's index, which it maps, completes or rebuilds as needed.
func (v view) withIndex(use func(*index.Index) error) error {
	s := v.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mu.gone {
		return errGone
	}
	var err error
	if s.mu.idx == nil {
		if s.mu.idx, err = index.Open(s.prefix(), s.salt()); err != nil {
			return err
		}
		err = v.completeIndexLocked()
	}
	if err == nil {
		err = use(s.mu.idx)
	}
	if errors.Is(err, index.ErrDamaged) {
		v.list.logger.Warn().Str("segment", s.path()).Msg("rebuilding a damaged index")
		if err = s.mu.idx.Reset(); err == nil {
			err = v.completeIndexLocked()
		}
		if err == nil {
			err = use(s.mu.idx)
		}
	}
	return err
}

// completeIndexLocked makes a freshly mapped index match the segment: after a crash it may reach
// too far, or not far enough.
func (v view) completeIndexLocked() (err error) {
	s := v.s
	defer func() {
		if err != nil && !errors.Is(err, index.ErrDamaged) {
			err, s.mu.idx = errors.Join(err, s.mu.idx.Close()), nil
		}
	}()
	v.list.Lock()
	v.extent = s.extent
	v.list.Unlock()
	if err := s.mu.idx.Truncate(v.extent.Size); err != nil {
		return err
	}
	last, err := s.mu.idx.ByPosition(v.extent.Size)
	if err != nil {
		return err
	}
	s.mu.lastEntry, s.mu.covered = int64(last.Position), int64(last.Position)
	_, err = v.walk(v.extent.upTo(last), func(before Extent, h batch.Header) bool {
		v.indexBatchLocked(before, h)
		return true
	})
	if isCorrupt(err) {
		return nil // what precedes the damage can still be read, and a read that meets it reports it
	}
	return err
}

// indexBatchLocked gives the index an entry for the batch that follows before, if one is due.
func (v view) indexBatchLocked(before Extent, h batch.Header) {
	s, add := v.s, (*index.Index).Append
	if v.list.disk.cache.tuning.HoldEntries {
		add = (*index.Index).Hold
	}
	if s.mu.idx == nil || s.mu.covered != before.Size {
		return
	}
	s.mu.covered += h.Size
	// An index that cannot grow is only sparser, so a full disk is no error here.
	if before.Size-s.mu.lastEntry >= max(v.limits.IndexIntervalBytes, 1) && add(s.mu.idx, before.entry()) == nil {
		s.mu.lastEntry = before.Size
	}
}

// seek returns the part of the segment that precedes the indexed batch which find picks.
func (v view) seek(find func(*index.Index) (index.Entry, error)) (Extent, error) {
	var at index.Entry
	err := v.withIndex(func(idx *index.Index) (err error) {
		at, err = find(idx)
		return err
	})
	return v.extent.upTo(at), err
}

func (v view) seekOffset(offset batch.Offset) (Extent, error) {
	return v.seek(func(idx *index.Index) (index.Entry, error) {
		return idx.ByOffset(int64(offset - v.extent.Start.Offset))
	})
}

func (v view) seekOrdinal(ordinal Ordinal) (Extent, error) {
	return v.seek(func(idx *index.Index) (index.Entry, error) {
		return idx.ByOrdinal(int64(ordinal - v.extent.Start.Ordinal))
	})
}
