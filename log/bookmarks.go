package log

// bookmark is where a span ended. A follower or a consumer that keeps up asks for the next from there,
// and is spared the index and a read of batch headers.
type bookmark struct {
	s    *segment
	end  Point
	size int64
}

// bookmarks are a log's latest, newest first. They are guarded by its mu, and a truncation clears them.
type bookmarks [4]bookmark

// bookmark notes the end of a span.
func (v view) bookmark(end Extent) {
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	marks, mark := &v.l.mu.bookmarks, bookmark{v.s, end.End, end.Size}
	if v.cuts == v.l.mu.cuts && marks[0] != mark {
		copy(marks[1:], marks[:])
		marks[0] = mark
	}
}

// resume returns the part of the segment that precedes a bookmark. Only its end and size are known.
func (v view) resume(wanted func(Point) bool) (before Extent, found bool) {
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	for _, mark := range &v.l.mu.bookmarks {
		if mark.s == v.s && v.cuts == v.l.mu.cuts && wanted(mark.end) {
			before = v.extent
			before.End, before.Size, before.LastEpoch = mark.end, mark.size, 0
			return before, true
		}
	}
	return before, false
}
