package log

import (
	"millrace/index"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// Span is a run of whole batches in one segment file, which stays open until Release.
type Span struct {
	vfs.Range
	Start, End Point
	pinned     view
	hot        bool // all of it lies in its segment's hotRange
}

// Release unpins the segment. It does nothing on the zero Span.
func (s *Span) Release() {
	if s.pinned.s != nil {
		s.pinned.l.disk.cache.spans.Add(-1)
		s.pinned.release()
	}
	*s = Span{}
}

// Bounds limit a Span.
type Bounds struct {
	Limit      batch.Offset // no batch reaches past this
	MaxBytes   int64
	AtLeastOne bool    // the first batch may exceed MaxBytes
	CanWait    bool    // the reader holds no lock, so what comes from the disk may be read and sent at a pace that spares the others
	Replay     *Replay // optional; carries that pace on into the cache
}

// Span returns batches from the one that holds an offset on, or the next if compaction has removed
// that. It may be empty, and it ends with its segment at the latest. While readers hold too many files
// open, only one that asks for at least one batch gets another.
func (l *Log) Span(from batch.Offset, bounds Bounds) (Span, error) {
	if !bounds.AtLeastOne && l.disk.cache.exhausted() && l.isClosedAt(from) {
		return Span{}, nil
	}
	return steadily(func() (Span, error) { return l.span(from, bounds) })
}

func (l *Log) span(from batch.Offset, bounds Bounds) (Span, error) {
	v, err := l.pinOffset(from)
	if err != nil {
		return Span{}, err
	}
	near, err := v.seekOffset(from)
	var pacer vfs.Pacer
	if bounds.CanWait {
		pacer = &l.disk.cache.pacer
	}
	// The headers that are read to find the span lie within an index interval of it.
	probed := near.Size + min(bounds.MaxBytes, v.extent.Size) + v.limits.IndexIntervalBytes + headerWindow
	v.probeHot(near.Size, probed)
	where := v.scout(near.Size, pacer)
	if err == nil && near.End.Offset != from {
		near, err = v.walk(near, func(_ Extent, h batch.Header) bool { return h.NextOffset() <= from })
	}
	s, err := v.span(near, bounds, err)
	if end := s.Position + s.Length; end > probed {
		v.probeHot(probed, end+headerWindow)
	}
	s.hot = v.isHot(s.Position, s.Position+s.Length)
	if s.Length > 0 && bounds.CanWait && bounds.Replay.paces(where, s.Length) {
		s.Pacer = pacer
		if where == fromCache {
			s.Pacer = cachedPacer{&l.disk.cache.pacer}
		}
	}
	return s, err
}

func (l *Log) isClosedAt(offset batch.Offset) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.mu.segments[l.countBelowLocked(offset)]
	return s.file == nil && s.extent.Start.Offset <= offset && offset < s.extent.End.Offset
}

// SpanAt is Span from the batch that has an ordinal.
func (l *Log) SpanAt(from Ordinal, bounds Bounds) (Span, error) {
	v, err := l.pinOrdinal(from)
	if err != nil {
		return Span{}, err
	}
	near, err := v.seekOrdinal(from)
	v.scout(near.Size, nil)
	if err == nil && near.End.Ordinal != from {
		near, err = v.walk(near, func(before Extent, _ batch.Header) bool { return before.End.Ordinal < from })
	}
	return v.span(near, bounds, err)
}

// SegmentPath names the file of the segment that begins at an offset. Files of whole batches that
// are put there before Open become part of the log, once it has checked them.
func SegmentPath(dir string, base batch.Offset) string {
	return segmentPrefix(dir, base) + logSuffix
}

// span turns the pin into a Span that starts after start, or gives it up.
func (v view) span(start Extent, bounds Bounds, err error) (Span, error) {
	end := start
	if err == nil {
		end, err = v.spanEnd(start, bounds)
	}
	// Damage is reported by the read that starts at it, so all that precedes it can be had.
	if end.Size <= start.Size {
		v.release()
		return Span{}, err
	}
	v.l.disk.cache.spans.Add(1)
	bytes := vfs.Range{File: v.file, Position: start.Size, Length: end.Size - start.Size}
	return Span{Range: bytes, Start: start.End, End: end.End, pinned: v}, nil
}

func (v view) spanEnd(start Extent, bounds Bounds) (Extent, error) {
	room := min(bounds.MaxBytes, v.extent.Size-start.Size)
	if start.Size+room == v.extent.Size && bounds.Limit >= v.extent.End.Offset {
		return v.extent, nil
	}
	near, err := v.seek(func(idx *index.Index) (index.Entry, error) {
		at, err := idx.ByPosition(start.Size + room)
		if limit := int64(bounds.Limit - v.extent.Start.Offset); err == nil && int64(at.Offset) > limit {
			return idx.ByOffset(limit)
		}
		return at, err
	})
	if err != nil {
		return start, err
	}
	if near.Size < start.Size {
		near = start
	}
	return v.walk(near, func(before Extent, h batch.Header) bool {
		return h.NextOffset() <= bounds.Limit &&
			(before.Size+h.Size <= start.Size+room || bounds.AtLeastOne && before.Size == start.Size)
	})
}

// EachHeader passes visit the header of every batch from an ordinal on, until it returns false.
func (l *Log) EachHeader(from Ordinal, visit func(batch.Header) bool) error {
	for more := true; more && from < l.End().Ordinal; {
		v, err := l.pinOrdinal(from)
		if err != nil {
			return err
		}
		near, err := v.seekOrdinal(from)
		if err == nil {
			_, err = v.walk(near, func(before Extent, h batch.Header) bool {
				more = before.End.Ordinal < from || visit(h)
				return more
			})
		}
		v.release()
		if err != nil {
			return err
		}
		from = v.extent.End.Ordinal
	}
	return nil
}
