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

// Damage is the first bad batch that Verify has found.
type Damage struct {
	CorruptError
	before      Extent // the intact part of its segment
	truncations int    // of the log, before the check
}

// Offset is the first offset that cannot be read.
func (d *Damage) Offset() batch.Offset { return d.before.End.Offset }

var (
	// ErrCopyDiffers reports that no copy can be written over the damage, so the whole log must be replaced.
	ErrCopyDiffers = errors.New("the copy does not stand for the same bytes")
	errUnlinked    = errors.New("the file has been removed")
	errEpoch       = errors.New("wrong leader epoch")
)

// VerifyOptions configures Verify and Repair.
type VerifyOptions struct {
	// EpochAt is the leader epoch that a batch must have, which no checksum covers, or -1 if any will do.
	EpochAt func(batch.Offset) int32
	// Pace, if set, is called before each read. Its error ends the check.
	Pace func(bytes int64) error
}

func (options VerifyOptions) check(h batch.Header) error {
	if want := options.EpochAt(h.BaseOffset); want >= 0 && h.LeaderEpoch != want {
		return fmt.Errorf("%w: the batch at offset %d has %d, and was written in %d", errEpoch, h.BaseOffset, h.LeaderEpoch, want)
	}
	return nil
}

// Verify reads every byte from the batch that holds an offset to the end of its segment, and returns
// that end. With a Pace it drops the pages that it had to read from the disk.
func (l *Log) Verify(from batch.Offset, options VerifyOptions) (next batch.Offset, damage *Damage, err error) {
	l.segments.Lock()
	truncations, extent := l.segments.truncations, l.segments.holdingLocked(from).extent
	l.segments.Unlock()
	v, err := l.segments.pinOffset(from)
	if errors.Is(err, fs.ErrNotExist) {
		missing := CorruptError{l.dir.segmentPath(extent.Start.Offset), 0, err}
		return extent.End.Offset, &Damage{missing, extent.upTo(index.Start), truncations}, nil
	}
	if err != nil {
		return from, nil, err
	}
	defer v.release()
	intact, err := v.verify(from, options)
	if errors.Is(err, unix.EIO) {
		err = &CorruptError{v.s.path(), intact.Size, err}
	}
	if corrupt, ok := errors.AsType[*CorruptError](err); ok {
		l.segments.Lock()
		v.s.pages.ResetLocked(v.s.extent.Size)
		l.segments.Unlock()
		return v.extent.End.Offset, &Damage{CorruptError{v.s.path(), intact.Size, corrupt.Err}, intact, truncations}, nil
	}
	return v.extent.End.Offset, nil, err
}

func (v view) verify(from batch.Offset, options VerifyOptions) (intact Extent, err error) {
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
	buf := pool.Get(chunkBytes)
	defer buf.Release()
	r := chunkReader{file: v.file, size: v.extent.Size, buf: buf.Bytes, pace: options.Pace}
	intact, err = r.verify(v.s.path(), start, 0, func(h batch.Header) error {
		if h.NextOffset() > v.extent.End.Offset {
			return errPastSegment
		}
		return options.check(h)
	})
	if err == nil && intact.End.Offset != v.extent.End.Offset {
		return start, &CorruptError{Err: errors.New("its batches end at the wrong offset")}
	}
	return intact, err
}

var errPastSegment = errors.New("a batch reaches past its segment")

// unlinked reports whether somebody has deleted the open file, which the next start will then not find.
func (v view) unlinked() bool {
	var stat unix.Stat_t
	gone := unix.Fstat(int(v.file.Fd()), &stat) == nil && stat.Nlink == 0
	v.list.Lock()
	defer v.list.Unlock()
	return gone && !v.s.dropped
}

// Copy is another log's batches, from a damaged offset on.
type Copy struct {
	Batches   []byte
	Compacted bool // they may not be as they were first written
}

// Repair writes a copy over the damage, as far as the copy is intact, and returns where that ends. It is
// the only write that is not an append. A crash during it leaves no more damage than there was.
func (l *Log) Repair(d *Damage, c Copy, options VerifyOptions) (batch.Offset, error) {
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	if err := l.flusher.leaveJournalBelow(d.Offset() + 1); err != nil { // the journal may have copied the damage
		return d.Offset(), err
	}
	l.syncer.mu.Lock()
	defer l.syncer.mu.Unlock()
	l.segments.Lock()
	s, err := l.segments.holdingLocked(d.Offset()), l.segments.err
	extent, truncations := s.extent, l.segments.truncations
	l.segments.Unlock()
	switch {
	case err != nil:
		return d.Offset(), err
	case truncations != d.truncations || extent.Start != d.before.Start || extent.Sparse != d.before.Sparse:
		return d.Offset(), errGone
	case errors.Is(d.Err, errUnlinked):
		return d.Offset(), ErrCopyDiffers
	}
	if c.Compacted || extent.Sparse {
		c.Batches = findOriginal(s.path(), d.before.Size, c.Batches)
		if c.Batches == nil {
			return d.Offset(), ErrCopyDiffers
		}
	}
	after := intactPart(c.Batches, d.before, extent, options)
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
	return after.End.Offset, errors.Join(err, l.syncer.syncFile(f), f.Close(), l.dir.sync(), s.closeIndex(false))
}

// intactPart extends before over the batches that are intact, and belong in the segment.
func intactPart(batches batch.Batch, before, segment Extent, options VerifyOptions) Extent {
	for len(batches) > 0 {
		h, err := checkHeader(batches, before, min(segment.Size, before.Size+int64(len(batches))))
		if err == nil {
			_, err = batches[:h.Size].Verify()
		}
		if err != nil || options.check(h) != nil || h.NextOffset() > segment.End.Offset {
			break
		}
		before.add(h, 0)
		batches = batches[h.Size:]
	}
	return before
}

// findOriginal looks for a damaged batch among those of a replica that may have been compacted differently.
// A match has the same offset, and either the same checksum or the same bytes under the checksum.
func findOriginal(path string, position int64, batches []byte) []byte {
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
		batches = batches[h.Size:]
		if !bytes.HasPrefix(theirs, base) {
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

// restoreSize undoes another program's change of the file's size, so that appends land where they belong.
func (l *Log) restoreSize(s *segment, f *os.File) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	info, err := f.Stat()
	if err != nil || info.Size() == s.extent.Size {
		return err
	}
	return vfs.Truncate(f, s.extent.Size)
}
