package log

import (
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
}

// Offset is the first that cannot be read.
func (d *Damage) Offset() batch.Offset { return d.before.End.Offset }

// Mendable is false after compaction, when another log's batches need not be the same bytes.
func (d *Damage) Mendable() bool { return !d.before.Sparse }

// Inspection configures Check and Mend.
type Inspection struct {
	// EpochAt is the leader epoch that a batch must have, which no checksum covers, or -1 if any will do.
	EpochAt func(batch.Offset) int32
	// Pace is called before each read. Its error ends the check.
	Pace func(bytes int64) error
}

func (in Inspection) check(h batch.Header) error {
	if want := in.EpochAt(h.BaseOffset); want >= 0 && h.LeaderEpoch != want {
		return fmt.Errorf("the batch at offset %d has leader epoch %d, and was written in %d", h.BaseOffset, h.LeaderEpoch, want)
	}
	return nil
}

// Check reads every byte from about an offset to the end of its segment, which it returns. It leaves in
// the page cache only what it found there.
func (l *Log) Check(from batch.Offset, in Inspection) (next batch.Offset, damage *Damage, err error) {
	v, err := l.pinOffset(from)
	if errors.Is(err, fs.ErrNotExist) {
		for _, s := range l.Segments() {
			if s.Start.Offset <= from && from < s.End.Offset {
				return s.End.Offset, &Damage{CorruptError{SegmentPath(l.dir, s.Start.Offset), 0, err}, s.upTo(index.Start)}, nil
			}
		}
	}
	if err != nil {
		return from, nil, err
	}
	defer v.release()
	start := v.extent.upTo(index.Start)
	if from > start.End.Offset {
		if start, err = v.seekOffset(from); err != nil {
			return from, nil, err
		}
	}
	buf := pool.Get(1 << 20)
	defer buf.Release()
	r := chunkReader{file: v.file, size: v.extent.Size, buf: buf.Bytes, pace: in.Pace}
	sound, err := r.verify(v.s.path(), start, 0, in.check)
	if errors.Is(err, unix.EIO) {
		err = &CorruptError{v.s.path(), sound.Size, err}
	} else if err == nil && sound.End.Offset != v.extent.End.Offset {
		sound, err = start, &CorruptError{v.s.path(), start.Size, errors.New("its batches end at the wrong offset")}
	}
	if corrupt, ok := errors.AsType[*CorruptError](err); ok {
		return v.extent.End.Offset, &Damage{*corrupt, sound}, nil
	}
	return v.extent.End.Offset, nil, err
}

// Mend writes another log's copy of the batches from the damage on over this one's, as far as they
// are sound, and returns where they end. It is the only write that is not an append. A crash during it
// leaves no more damage than there was.
func (l *Log) Mend(d *Damage, copies []byte, in Inspection) (batch.Offset, error) {
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	s, err := l.mu.segments[l.countBelowLocked(d.Offset())], l.mu.err
	extent := s.extent
	l.mu.Unlock()
	if err != nil {
		return d.Offset(), err
	}
	after := d.before
	for extent.Start == after.Start && !extent.Sparse && after.Size-d.before.Size < int64(len(copies)) {
		rest := batch.Batch(copies[after.Size-d.before.Size:])
		h, err := checkHeader(rest, after, min(extent.Size, after.Size+int64(len(rest))))
		if err == nil {
			_, err = rest[:h.Size].Verify()
		}
		if err != nil || in.check(h) != nil {
			break
		}
		after.add(h, 0)
	}
	if after.Size == d.before.Size {
		return d.Offset(), errors.New("the copy does not fit, or is damaged too")
	}
	f, err := os.OpenFile(s.path(), os.O_WRONLY|os.O_CREATE, vfs.FileMode)
	if err != nil {
		return d.Offset(), err
	}
	if err = l.restoreSize(s, f); err == nil {
		_, err = f.WriteAt(copies[:after.Size-d.before.Size], d.before.Size)
	}
	// The index stopped at the damage, and is completed when it is next loaded.
	return after.End.Offset, errors.Join(err, vfs.Datasync(f), f.Close(), vfs.SyncDir(l.dir), s.closeIndex(false))
}

// restoreSize pads a file that has been cut short, so that appends land where they belong.
func (l *Log) restoreSize(s *segment, f *os.File) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	info, err := f.Stat()
	if err != nil || info.Size() >= s.extent.Size {
		return err
	}
	return f.Truncate(s.extent.Size)
}

// Closed is an empty log that has no files, and takes no appends.
func Closed() *Log {
	l := &Log{disk: newDisk(new(Cache))}
	l.mu.segments, l.mu.closed, l.mu.err = []*segment{l.newSegment(Extent{})}, true, ErrClosed
	return l
}
