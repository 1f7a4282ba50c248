package log

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"millrace/index"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// Append writes whole batches whose checksums the caller has verified, and whose offsets continue
// the log. It makes one write() per segment that they reach. After an error the log still ends
// with a whole batch, and End tells which.
func (l *Log) Append(data []byte, now int64) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.needsDir && len(data) > 0 {
		if err := l.makeDir(); err != nil {
			return err
		}
	}
	for len(data) > 0 {
		n, err := l.appendSome(data, now)
		if err != nil {
			return err
		}
		if n == 0 {
			l.roll()
		} else {
			l.disk.appended(l, n)
		}
		data = data[n:]
	}
	return nil
}

// makeDir needs writeMu. The log's first sync makes the directory durable.
func (l *Log) makeDir() error {
	if err := l.segments.writable(); err != nil { // a closed log may have been deleted
		return err
	}
	if err := vfs.Mkdir(string(l.dir)); err != nil {
		return err
	}
	l.needsDir, l.segments.onDisk = false, l.disk.holds(l.dir)
	return nil
}

// appendSome writes as many batches as the active segment takes, and returns their size.
func (l *Log) appendSome(data []byte, now int64) (int64, error) {
	v, err := l.segments.pinActive()
	if err != nil {
		return 0, err
	}
	defer v.release()
	// The index is loaded before the write, so that entries left by a lost tail never describe new bytes.
	var takesMore bool
	err = v.withIndex(func(idx *index.Index) error {
		takesMore = v.s.mu.covered == v.extent.Size && int64(idx.Len()+1)*index.SlotSize <= v.limits.IndexBytes
		return nil
	})
	if err != nil {
		return 0, err
	}
	headers := make([]batch.Header, 0, 4) // on the stack
	after, written := v.extent, int64(0)
	for written < int64(len(data)) {
		h, err := checkHeader(data[written:], after, v.extent.Size+int64(len(data)))
		if err != nil {
			return 0, fmt.Errorf("append to %s: %w", l.dir, err)
		}
		if after.Size > 0 && (!takesMore || !v.limits.fit(after, h, now)) {
			break
		}
		headers = append(headers, h)
		after.add(h, now)
		written += h.Size
	}
	if written == 0 {
		return 0, nil
	}
	if err := vfs.Write(v.file, data[:written]); err != nil {
		if undoErr := l.dir.truncate(v.extent, nil); undoErr != nil { // durably, or a power cut could bring its first batches back
			return 0, l.segments.fail(errors.Join(err, undoErr))
		}
		return 0, err
	}
	l.segments.Lock()
	v.s.extent = after
	l.segments.Unlock()
	needsRoom := v.indexBatches(headers, now)
	if needsRoom && l.disk.cache.tuning.WarmIndexes {
		l.disk.schedule(&l.preparer)
	}
	return written, nil
}

// indexBatches indexes the batches that follow the view's, and reports whether the index will soon need room.
func (v view) indexBatches(headers []batch.Header, now int64) (needsRoom bool) {
	v.s.mu.Lock()
	defer v.s.mu.Unlock()
	for _, h := range headers {
		v.indexBatchLocked(v.extent, h)
		v.extent.add(h, now)
	}
	return v.s.mu.idx != nil && v.s.mu.idx.NeedsRoom()
}

// fit reports whether a segment may take another batch. Positions and relative offsets must fit the index's 32 bits.
func (limits Limits) fit(e Extent, h batch.Header, now int64) bool {
	return e.Size+h.Size <= min(limits.SegmentBytes, math.MaxInt32) &&
		h.NextOffset()-e.Start.Offset <= math.MaxInt32 &&
		now-e.FirstAppend <= limits.SegmentMillis
}

// roll starts a segment. Unless its files were prepared, its first batch creates them.
func (l *Log) roll() {
	l.segments.Lock()
	s, files := l.segments.newSegment(l.segments.activeLocked().extent.successor()), l.preparer.spare
	l.segments.Unlock()
	if files != nil {
		files.giveTo(s)
	}
	l.segments.Lock()
	defer l.segments.Unlock()
	l.segments.all = append(l.segments.all, s)
	if files != nil {
		l.preparer.spare, l.preparer.adopted = nil, append(l.preparer.adopted, s)
	}
}

// Truncate durably removes the batches from an ordinal on. If that removes synced batches, it
// first calls store with the lower synced point, which must be durable when store returns.
func (l *Log) Truncate(from Ordinal, store func(synced Extent) error) error {
	l.flusher.mu.Lock()
	defer l.flusher.mu.Unlock()
	if from == l.End().Ordinal {
		return nil
	}
	if err := l.flusher.leaveJournal(); err != nil {
		return err
	}
	l.syncer.mu.Lock()
	defer l.syncer.mu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	v, err := l.segments.pinOrdinal(from)
	if err != nil {
		return err
	}
	defer v.release()
	keep, err := v.before(from)
	if err != nil {
		return err
	}
	l.segments.Lock()
	synced, err := l.segments.synced, l.segments.err
	if i := slices.Index(l.segments.all, v.s); keep.Size == 0 && i > 0 {
		keep = l.segments.all[i-1].extent.successor() // which knows the last epoch
	}
	l.segments.Unlock()
	if err != nil {
		return err
	}
	if synced.End.Ordinal > from {
		if err := store(keep); err != nil {
			return err
		}
		synced = keep
	}
	l.segments.Lock()
	at := slices.Index(l.segments.all, v.s) + 1
	later := l.segments.all[at:]
	l.segments.all, l.segments.synced, v.s.extent = l.segments.all[:at:at], synced, keep
	v.s.writtenBack, v.s.reserved = keep.Size, 0
	v.s.pages.TruncateLocked(keep.Size)
	l.segments.truncations++
	l.segments.Unlock()
	var bases []batch.Offset
	for _, s := range later {
		bases = append(bases, s.extent.Start.Offset)
		err = errors.Join(err, l.segments.drop(s))
	}
	// The index is truncated when it is next loaded, which is before the next append.
	if err := errors.Join(err, v.s.closeIndex(false), l.dir.truncate(keep, bases)); err != nil {
		return l.segments.fail(err)
	}
	return nil
}

// before is the part of the segment that precedes a batch.
func (v view) before(ordinal Ordinal) (Extent, error) {
	// Starting at least one batch earlier yields the last epoch too.
	from, err := v.seekOrdinal(ordinal - 1)
	if err != nil {
		return from, err
	}
	keep, err := v.walk(from, func(before Extent, _ batch.Header) bool { return before.End.Ordinal < ordinal })
	keep.FirstAppend = v.extent.FirstAppend
	if keep.End.Ordinal == ordinal {
		return keep, nil // the batch itself may be damaged
	}
	return keep, err
}
