package log

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"millrace/index"
	"millrace/internal/pool"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// Damage is the first bad batch that Check has found.
type Damage struct {
	CorruptError
	before Extent // the sound part of its segment
	cuts   int    // of the log, before the check
}

// Offset is the first that cannot be read.
func (d *Damage) Offset() batch.Offset { return d.before.End.Offset }

var (
	// ErrUnlike reports damage that a sound copy cannot be written over, so that the whole log must be replaced.
	ErrUnlike   = errors.New("the copy does not stand for the same bytes")
	errUnlinked = errors.New("the file has been removed")
	errEpoch    = errors.New("wrong leader epoch")
)

// Inspection configures Check and Mend.
type Inspection struct {
	// EpochAt is the leader epoch that a batch must have, which no checksum covers, or -1 if any will do.
	EpochAt func(batch.Offset) int32
	// Pace is called before each read. Its error ends the check.
	Pace func(bytes int64) error
}

func (in Inspection) check(h batch.Header) error {
	if want := in.EpochAt(h.BaseOffset); want >= 0 && h.LeaderEpoch != want {
		return fmt.Errorf("%w: the batch at offset %d has %d, and was written in %d", errEpoch, h.BaseOffset, h.LeaderEpoch, want)
	}
	return nil
}

// Check reads every byte from the batch that holds an offset to the end of its segment, which it
// returns. It leaves in the page cache only what it found there.
func (l *Log) Check(from batch.Offset, in Inspection) (next batch.Offset, damage *Damage, err error) {
	l.mu.Lock()
	cuts, segment := l.mu.cuts, l.mu.segments[l.countBelowLocked(from)].extent
	l.mu.Unlock()
	v, err := l.pinOffset(from)
	if errors.Is(err, fs.ErrNotExist) {
		return segment.End.Offset, &Damage{CorruptError{SegmentPath(l.dir, segment.Start.Offset), 0, err}, segment.upTo(index.Start), cuts}, nil
	}
	if err != nil {
		return from, nil, err
	}
	defer v.release()
	sound, err := v.check(from, in)
	if errors.Is(err, unix.EIO) {
		err = &CorruptError{v.s.path(), sound.Size, err}
	}
	if corrupt, ok := errors.AsType[*CorruptError](err); ok {
		v.clearHot()
		return v.extent.End.Offset, &Damage{CorruptError{v.s.path(), sound.Size, corrupt.Err}, sound, cuts}, nil
	}
	return v.extent.End.Offset, nil, err
}

func (v view) check(from batch.Offset, in Inspection) (sound Extent, err error) {
	start := v.extent.upTo(index.Start)
	if v.unlinked() {
		return start, &CorruptError{Err: errUnlinked}
	}
	if from > start.End.Offset {
		near, err := v.seekOffset(from)
		if err != nil {
			return start, err
		}
		if start, err = v.walk(near, func(_ Extent, h batch.Header) bool { return h.NextOffset() <= from }); err != nil {
			start = near // the fault may lie in an earlier batch than the one at which it showed
		}
	}
	buf := pool.Get(1 << 20)
	defer buf.Release()
	r := chunkReader{file: v.file, size: v.extent.Size, buf: buf.Bytes, pace: in.Pace}
	sound, err = r.verify(v.s.path(), start, 0, func(h batch.Header) error {
		if h.NextOffset() > v.extent.End.Offset {
			return errPastSegment
		}
		return in.check(h)
	})
	if err == nil && sound.End.Offset != v.extent.End.Offset {
		return start, &CorruptError{Err: errors.New("its batches end at the wrong offset")}
	}
	return sound, err
}

var errPastSegment = errors.New("a batch reaches past its segment")

// unlinked is true of a file that can still be read, and that the next start will not find.
func (v view) unlinked() bool {
	var stat unix.Stat_t
	gone := unix.Fstat(int(v.file.Fd()), &stat) == nil && stat.Nlink == 0
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	return gone && !v.s.dropped
}

// Copy is another log's batches, from a damaged offset on.
type Copy struct {
	Batches   []byte
	Compacted bool // they may not be as they were first written
}

// Mend writes a copy over the damage, as far as the copy is sound, and returns where that ends. It is
// the only write that is not an append. A crash during it leaves no more damage than there was.
func (l *Log) Mend(d *Damage, c Copy, in Inspection) (batch.Offset, error) {
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	if err := l.leaveJournalBelow(d.Offset() + 1); err != nil { // it may have copied the damage
		return d.Offset(), err
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	s, err := l.mu.segments[l.countBelowLocked(d.Offset())], l.mu.err
	extent, cuts := s.extent, l.mu.cuts
	l.mu.Unlock()
	switch {
	case err != nil:
		return d.Offset(), err
	case cuts != d.cuts || extent.Start != d.before.Start || extent.Sparse != d.before.Sparse:
		return d.Offset(), errGone
	case errors.Is(d.Err, errUnlinked):
		return d.Offset(), ErrUnlike
	}
	if c.Compacted || extent.Sparse {
		if c.Batches = twin(s.path(), d.before.Size, c.Batches); c.Batches == nil {
			return d.Offset(), ErrUnlike
		}
	}
	after := soundPart(c.Batches, d.before, extent, in)
	if after.Size == d.before.Size {
		return d.Offset(), errors.New("the copy does not fit, or is damaged too")
	}
	f, err := vfs.OpenFile(s.path(), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return d.Offset(), err
	}
	if err = l.restoreSize(s, f); err == nil {
		err = vfs.WriteAt(f, c.Batches[:after.Size-d.before.Size], d.before.Size)
	}
	// The index stopped at the damage, and is completed when it is next loaded.
	return after.End.Offset, errors.Join(err, l.syncMended(f), f.Close(), vfs.SyncDir(l.dir), s.closeIndex(false))
}

// syncMended may be the one to hear that earlier appends were dropped.
func (l *Log) syncMended(f *os.File) error {
	if err := vfs.Datasync(f); err != nil {
		return l.fail(err)
	}
	return nil
}

// soundPart extends before over the batches that are sound, and belong in the segment.
func soundPart(batches batch.Batch, before, segment Extent, in Inspection) Extent {
	for len(batches) > 0 {
		h, err := checkHeader(batches, before, min(segment.Size, before.Size+int64(len(batches))))
		if err == nil {
			_, err = batches[:h.Size].Verify()
		}
		if err != nil || in.check(h) != nil || h.NextOffset() > segment.End.Offset {
			break
		}
		before.add(h, 0)
		batches = batches[h.Size:]
	}
	return before
}

// twin finds, among batches that compaction may have thinned otherwise, the one that a damaged batch
// was: it has the same offset, and the same checksum or the same bytes under it.
func twin(path string, position int64, batches []byte) []byte {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	const offsetBytes, checksumAt = 8, batch.ChecksumStart - 4
	base := make([]byte, offsetBytes)
	for err = readAt(f, base, position); err == nil; {
		h, err := batch.ParseHeader(batches)
		if err != nil || h.Size > int64(len(batches)) {
			break
		}
		theirs := batches[:h.Size]
		if batches = batches[h.Size:]; !bytes.HasPrefix(theirs, base) {
			continue
		}
		ours := make([]byte, h.Size)
		if readAt(f, ours, position) == nil && (bytes.Equal(ours[checksumAt:batch.ChecksumStart], theirs[checksumAt:batch.ChecksumStart]) ||
			bytes.Equal(ours[batch.ChecksumStart:], theirs[batch.ChecksumStart:])) {
			return theirs
		}
	}
	return nil
}

// restoreSize undoes a change of size from outside, so that appends land where they belong.
func (l *Log) restoreSize(s *segment, f *os.File) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	info, err := f.Stat()
	if err != nil || info.Size() == s.extent.Size {
		return err
	}
	return vfs.Truncate(f, s.extent.Size)
}

// Closed is an empty log that has no files, and takes no appends.
func Closed() *Log {
	l := &Log{disk: newDisk(new(Cache))}
	l.mu.segments, l.mu.closed, l.mu.err = []*segment{l.newSegment(Extent{})}, true, ErrClosed
	return l
}
