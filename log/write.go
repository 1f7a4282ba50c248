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
			l.disk.wrote(l, n)
		}
		data = data[n:]
	}
	return nil
}

// makeDir needs writeMu. The log's first sync makes the directory durable.
func (l *Log) makeDir() error {
	l.mu.Lock()
	err := l.mu.err
	l.mu.Unlock()
	if err != nil { // a closed log may have been deleted
		return err
	}
	if err := vfs.Mkdir(l.dir); err != nil {
		return err
	}
	l.needsDir, l.onDisk = false, l.disk.holds(l.dir)
	return nil
}

// appendSome writes as many batches as the active segment takes, and returns their size.
func (l *Log) appendSome(data []byte, now int64) (int64, error) {
	v, err := l.pinActive()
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
		if undoErr := l.cut(v.extent, nil); undoErr != nil { // durably, or a power cut could bring its first batches back
			return 0, l.fail(errors.Join(err, undoErr))
		}
		return 0, err
	}
	l.mu.Lock()
	v.s.extent = after
	l.mu.Unlock()
	if cramped := v.note(headers, now); cramped && l.disk.cache.tuning.WarmIndexes {
		l.disk.attend(l)
	}
	return written, nil
}

// note tells the index of the batches that follow the view's, and returns whether it will soon need room.
func (v view) note(headers []batch.Header, now int64) (cramped bool) {
	v.s.mu.Lock()
	defer v.s.mu.Unlock()
	for _, h := range headers {
		v.noteLocked(v.extent, h)
		v.extent.add(h, now)
	}
	return v.s.mu.idx != nil && v.s.mu.idx.Cramped()
}

func (l *Log) pinActive() (view, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mu.err != nil {
		return view{}, l.mu.err
	}
	return l.pinLocked(l.activeLocked())
}

// fit also keeps positions and relative offsets within the 32 bits that the index has for each.
func (limits Limits) fit(e Extent, h batch.Header, now int64) bool {
	return e.Size+h.Size <= min(limits.SegmentBytes, math.MaxInt32) &&
		h.NextOffset()-e.Start.Offset <= math.MaxInt32 &&
		now-e.FirstAppend <= limits.SegmentMillis
}

// roll starts a segment. Unless its files were prepared, they come into being with its first batch.
func (l *Log) roll() {
	l.mu.Lock()
	s, files := l.newSegment(l.activeLocked().extent.successor()), l.mu.spare
	l.mu.Unlock()
	if files != nil {
		l.adopt(s, files)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mu.segments = append(l.mu.segments, s); files != nil {
		l.mu.spare, l.mu.adopted = nil, append(l.mu.adopted, s)
	}
}

func (l *Log) fail(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mu.err == nil {
		l.mu.err = fmt.Errorf("%w: %w", ErrFailed, cause)
	}
	return l.mu.err
}

// Truncate durably removes the batches from an ordinal on. Where that takes back synced batches, it
// first calls store with the lower synced point, which must be durable when store returns.
func (l *Log) Truncate(from Ordinal, store func(synced Extent) error) error {
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	if from == l.End().Ordinal {
		return nil
	}
	if err := l.leaveJournal(); err != nil {
		return err
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	v, err := l.pinOrdinal(from)
	if err != nil {
		return err
	}
	defer v.release()
	keep, err := v.prefix(from)
	if err != nil {
		return err
	}
	l.mu.Lock()
	synced, err := l.mu.synced, l.mu.err
	if i := slices.Index(l.mu.segments, v.s); keep.Size == 0 && i > 0 {
		keep = l.mu.segments[i-1].extent.successor() // which knows the last epoch
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	if synced.End.Ordinal > from {
		if err := store(keep); err != nil {
			return err
		}
		synced = keep
	}
	l.mu.Lock()
	at := slices.Index(l.mu.segments, v.s) + 1
	later := l.mu.segments[at:]
	l.mu.segments, l.mu.synced, v.s.extent = l.mu.segments[:at:at], synced, keep
	v.s.started, v.s.reserved = keep.Size, 0
	v.s.hot.truncate(keep.Size)
	l.mu.cuts++
	l.mu.Unlock()
	var bases []batch.Offset
	for _, s := range later {
		bases = append(bases, s.extent.Start.Offset)
		err = errors.Join(err, l.drop(s))
	}
	// The index is cut to size when it is next loaded, which is before the next append.
	if err := errors.Join(err, v.s.closeIndex(false), l.cut(keep, bases)); err != nil {
		return l.fail(err)
	}
	return nil
}

// prefix is the part of the segment that precedes a batch.
func (v view) prefix(ordinal Ordinal) (Extent, error) {
	// Starting at least one batch earlier yields the last epoch too.
	from, err := v.seekOrdinal(ordinal - 1)
	if err != nil {
		return from, err
	}
	keep, err := v.walk(from, func(before Extent, _ batch.Header) bool { return before.End.Ordinal < ordinal })
	if keep.FirstAppend = v.extent.FirstAppend; keep.End.Ordinal == ordinal {
		return keep, nil // the batch itself may be damaged
	}
	return keep, err
}
