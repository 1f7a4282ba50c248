package log

import (
	"container/list"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"sync"

	"millrace/index"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

const (
	logSuffix    = ".log"
	anchorSuffix = ".anchor"
)

// segment is one .log file and its indexes.
type segment struct {
	dir  string // shared with the log
	base batch.Offset

	// Guarded by the log's mu.
	extent   Extent
	file     *os.File
	pins     int
	used     bool // since the last ReleaseIdle
	recent   bool // since the cache last looked
	dropped  bool
	orphaned bool          // dropped while pinned, so its last reader closes it
	place    *list.Element // in the cache, while file is open
	started  int64         // write-back has been started up to here
	reserved int64         // blocks may be allocated up to here
	streams  []stream
	hot      hotRange

	mu struct {
		sync.Mutex
		idx       *index.Index
		lastEntry int64 // the position of the index's last entry
		covered   int64 // how many bytes the index has been told of
		gone      bool
	}
}

func (l *Log) newSegment(extent Extent) *segment {
	return &segment{dir: l.dir, base: extent.Start.Offset, extent: extent, started: extent.Size, hot: noneHot(extent.Size)}
}

// segmentPrefix is the path of a segment's files, without a suffix.
func segmentPrefix(dir string, base batch.Offset) string {
	return filepath.Join(dir, fmt.Sprintf("%020d", base))
}

func (l *Log) prefix(base batch.Offset) string { return segmentPrefix(l.dir, base) }

func (s *segment) prefix() string { return segmentPrefix(s.dir, s.base) }

func (s *segment) path() string { return s.prefix() + logSuffix }

// removeFiles unlinks a segment. The .log goes first, since Open clears away what is left without one.
func removeFiles(prefix string) error {
	if err := vfs.Remove(prefix + logSuffix); err != nil {
		return err
	}
	return removeDerived(prefix)
}

func removeDerived(prefix string) error {
	for _, suffix := range []string{anchorSuffix, index.OffsetSuffix, index.TimeSuffix} {
		if err := vfs.Remove(prefix + suffix); err != nil {
			return err
		}
	}
	return nil
}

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
		v.l.logger.Warn().Str("segment", s.path()).Msg("rebuilding a damaged index")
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
	v.l.mu.Lock()
	v.extent = s.extent
	v.l.mu.Unlock()
	if err := s.mu.idx.Truncate(v.extent.Size); err != nil {
		return err
	}
	last, err := s.mu.idx.ByPosition(v.extent.Size)
	if err != nil {
		return err
	}
	s.mu.lastEntry, s.mu.covered = int64(last.Position), int64(last.Position)
	_, err = v.walk(v.extent.upTo(last), func(before Extent, h batch.Header) bool {
		v.noteLocked(before, h)
		return true
	})
	if _, damaged := errors.AsType[*CorruptError](err); damaged {
		return nil // what precedes the damage can still be read, and a read that meets it reports it
	}
	return err
}

// noteLocked tells the index of the batch that follows before.
func (v view) noteLocked(before Extent, h batch.Header) {
	s, add := v.s, (*index.Index).Append
	if v.l.disk.cache.tuning.HoldEntries {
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
