package log

import (
	"errors"
	"math"

	"millrace/index"
	"millrace/internal/pool"
	"millrace/protocol/batch"
)

// Match is a record found by its time.
type Match struct {
	Offset    batch.Offset
	Timestamp int64
}

// NoMatch is the result of a search that found nothing.
var NoMatch = Match{-1, batch.NoTimestamp}

// FindTime returns the first record in [from, limit) whose timestamp is at least the given one.
func (l *Log) FindTime(timestamp int64, from, limit batch.Offset) (Match, error) {
	return retryIfReplaced(func() (Match, error) { return l.findTime(timestamp, from, limit) })
}

func (l *Log) findTime(timestamp int64, from, limit batch.Offset) (Match, error) {
	match := NoMatch
	err := l.eachSegment(from, limit, func(e Extent) bool { return match == NoMatch && e.MaxTimestamp >= timestamp }, func(v view) error {
		near, err := v.seek(func(idx *index.Index) (index.Entry, error) {
			at, err := idx.ByTime(timestamp)
			if first := int64(from - v.extent.Start.Offset); err == nil && int64(at.Offset) < first {
				return idx.ByOffset(first)
			}
			return at, err
		})
		if err != nil {
			return err
		}
		match, err = v.firstSince(near, timestamp, from, limit)
		return err
	})
	return match, err
}

// FindMaxTimestamp returns the first of the records in [from, limit) that have the greatest timestamp.
func (l *Log) FindMaxTimestamp(from, limit batch.Offset) (Match, error) {
	return retryIfReplaced(func() (Match, error) { return l.findMaxTimestamp(from, limit) })
}

func (l *Log) findMaxTimestamp(from, limit batch.Offset) (Match, error) {
	newest := batch.NoTimestamp
	err := l.eachSegment(from, limit, func(e Extent) bool {
		if e.Start.Offset >= from && e.End.Offset <= limit {
			newest = max(newest, e.MaxTimestamp)
		}
		return e.MaxTimestamp > newest
	}, func(v view) error {
		found, err := v.maxTimestamp(from, limit)
		newest = max(newest, found)
		return err
	})
	if err != nil || newest == batch.NoTimestamp {
		return NoMatch, err
	}
	return l.FindTime(newest, from, limit)
}

// maxTimestamp is the greatest timestamp in [from, limit), which covers only a part of the segment.
func (v view) maxTimestamp(from, limit batch.Offset) (int64, error) {
	newest, seekTo := batch.NoTimestamp, from
	if from <= v.extent.Start.Offset {
		seekTo = limit // the index knows the greatest timestamp of any prefix
	}
	near, err := v.seekOffset(seekTo)
	if err != nil {
		return newest, err
	}
	if seekTo == limit {
		newest = near.MaxTimestamp
	}
	var readErr error
	_, err = v.walk(near, func(before Extent, h batch.Header) bool {
		switch {
		case h.BaseOffset >= from && h.NextOffset() <= limit:
			newest = max(newest, h.MaxTimestamp)
		case h.NextOffset() > from && h.BaseOffset < limit:
			readErr = v.readBatch(before.Size, h, func(r batch.Record) error {
				if r.Offset >= from && r.Offset < limit {
					newest = max(newest, r.Timestamp)
				}
				return nil
			})
		}
		return readErr == nil && h.NextOffset() < limit
	})
	return newest, errors.Join(err, readErr)
}

// eachSegment visits, in order, the segments that overlap [from, limit) and that want picks. Those
// that retention deletes meanwhile are skipped.
func (l *Log) eachSegment(from, limit batch.Offset, want func(Extent) bool, visit func(view) error) error {
	for _, e := range l.Segments() {
		if e.Size == 0 || e.End.Offset <= from || e.Start.Offset >= limit || !want(e) {
			continue
		}
		v, err := l.segments.pinOffset(e.Start.Offset)
		if err == nil {
			v.pages().NoteEvictions(0, v.extent.Size)
			err = visit(v)
			v.release()
		}
		if errors.Is(err, errGone) || err != nil && !errors.Is(err, ErrOutOfRange) {
			return err
		}
	}
	return nil
}

// firstSince finds, after near, the first record in [from, limit) that is no older than timestamp.
func (v view) firstSince(near Extent, timestamp int64, from, limit batch.Offset) (Match, error) {
	match := NoMatch
	var readErr error
	_, err := v.walk(near, func(before Extent, h batch.Header) bool {
		// Only the checksum can show that an older timestamp is true, and that the batch may be skipped.
		if h.NextOffset() > from && (h.MaxTimestamp >= timestamp || !v.s.pages.IsHot(before.Size, before.Size+h.Size)) {
			readErr = v.readBatch(before.Size, h, func(r batch.Record) error {
				if match == NoMatch && r.Offset >= from && r.Offset < limit && r.Timestamp >= timestamp {
					match = Match{r.Offset, r.Timestamp}
				}
				return nil
			})
		}
		return readErr == nil && match == NoMatch && h.NextOffset() < limit
	})
	return match, errors.Join(err, readErr)
}

func (v view) readBatch(position int64, h batch.Header, visit func(batch.Record) error) error {
	buf := pool.Get(int(h.Size))
	defer buf.Release()
	if err := readAt(v.file, buf.Bytes, position); err != nil {
		return err
	}
	_, err := batch.Batch(buf.Bytes).Verify()
	if err == nil {
		// The size of the records was bounded when the batch was accepted.
		err = batch.Batch(buf.Bytes).EachRecord(h, math.MaxInt32-1, visit)
	}
	if err != nil {
		return &CorruptError{v.file.Name(), position, err}
	}
	return nil
}
