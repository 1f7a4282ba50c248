package log

import (
	"errors"
	"slices"

	"millrace/protocol/batch"
)

// Retention says how much of a log to keep. A negative field sets no limit.
type Retention struct {
	Millis int64
	Bytes  int64
	// ByAppend ages a segment from its last append, for records that are copies and keep their old timestamps.
	ByAppend bool
	// Delay is how long after their append consumers first see records. Until then a segment neither ages nor counts
	// towards Bytes.
	Delay int64
	// AwaitsRelease tells the log's owner to keep all that it has not been told to release.
	AwaitsRelease bool
	// Tiered says that the log's owner moves records to remote storage.
	Tiered bool
	// LocalMillis and LocalBytes take the place of Millis and Bytes while the log's owner has records in remote storage.
	LocalMillis, LocalBytes int64
}

// Expired returns the offset below which whole segments are past their retention. It is at most
// limit, unless the log starts later.
func (l *Log) Expired(keep Retention, now int64, limit batch.Offset) batch.Offset {
	l.segments.Lock()
	defer l.segments.Unlock()
	start, size := l.segments.all[0].extent.Start.Offset, l.segments.sizeLocked()
	visible := l.segments.all
	for n := len(visible); n > 0 && (visible[n-1].extent.Hidden(keep.Delay, now) || keep.Delay > 0 && visible[n-1].extent.Size == 0); n-- {
		visible, size = visible[:n-1], size-visible[n-1].extent.Size
	}
	for _, s := range visible {
		size -= s.extent.Size
		date := s.extent.Date()
		if keep.Delay > 0 || keep.ByAppend {
			date = s.extent.LastAppend + keep.Delay
		}
		tooOld := keep.Millis >= 0 && now-date > keep.Millis
		tooMuch := keep.Bytes >= 0 && size >= keep.Bytes
		if s.extent.End.Offset > limit || !tooOld && !tooMuch {
			break
		}
		start = s.extent.End.Offset
	}
	return start
}

// Hidden reports whether a delay may still hide some of the segment's records from consumers.
func (e Extent) Hidden(delay, now int64) bool { return delay > 0 && now-e.LastAppend <= delay }

// Date is the time from which a segment ages: its largest timestamp, but no later than its last append.
func (e Extent) Date() int64 {
	if e.MaxTimestamp < 0 {
		return e.LastAppend
	}
	return min(e.MaxTimestamp, e.LastAppend)
}

// RollBelow ends the active segment if all its records lie below start, so that it can be deleted.
func (l *Log) RollBelow(start batch.Offset) {
	if tail := l.Tail(); tail.Size == 0 || tail.End.Offset > start {
		return
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.Tail().Size > 0 {
		l.roll()
	}
}

// RollOlder ends the active segment if its first batch was appended at least millis ago.
func (l *Log) RollOlder(millis, now int64) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if tail := l.Tail(); tail.Size > 0 && now-tail.FirstAppend >= millis {
		l.roll()
	}
}

// SegmentStart is the start of the segment that holds an offset, or the nearer end of the log.
func (l *Log) SegmentStart(offset batch.Offset) Point {
	l.segments.Lock()
	defer l.segments.Unlock()
	return l.segments.holdingLocked(offset).extent.Start
}

// DeleteBefore unlinks the segments that lie wholly below an offset. The offset must not be past the
// start of the synced point that the caller has stored, since the next Open needs that segment. The blocks of large ones
// are freed in the background.
func (l *Log) DeleteBefore(offset batch.Offset) (err error) {
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	l.segments.Lock()
	n := l.segments.countBelowLocked(min(offset, l.segments.synced.Start.Offset))
	if l.segments.closed || n == 0 {
		l.segments.Unlock()
		return nil
	}
	deleted := l.segments.all[:n]
	l.segments.all = slices.Clone(l.segments.all[n:])
	l.segments.Unlock()
	for _, s := range deleted {
		err = errors.Join(err, l.segments.drop(s))
		removeErr := l.disk.deleted.Remove(s.path(), s.extent.Size) // first, as in removeFiles
		if removeErr == nil {
			removeErr = removeDerived(s.prefix())
		}
		err = errors.Join(err, removeErr)
	}
	return err
}
