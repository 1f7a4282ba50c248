package log

import "millrace/internal/vfs"

// hotRange is the end of a segment that this process has lately appended, and that has not been seen outside the
// page cache since. Only those bytes are sent unchecked. That a page is cached proves nothing by itself: read-ahead
// or another program may have brought it back from the disk.
type hotRange struct {
	from     int64
	nextFrom int64 // the segment's size at the last call of age
}

// clear leaves nothing hot in a segment of this size.
func (h *hotRange) clear(size int64) { *h = hotRange{size, size} }

// age drops what was appended before the last call.
func (h *hotRange) age(size int64) { *h = hotRange{h.nextFrom, size} }

// truncate lets the bytes that will replace the removed ones be hot.
func (h *hotRange) truncate(size int64) { *h = hotRange{min(h.from, size), min(h.nextFrom, size)} }

// probeHot must precede a read of these positions. If a hot page among them has left the cache, the segment stops
// being hot, since the read brings back that page and an unknown number after it.
func (v view) probeHot(from, to int64) {
	v.l.mu.Lock()
	from, to = max(from, v.s.hot.from), min(to, v.extent.Size)
	v.l.mu.Unlock()
	if from < to && !vfs.AllCached(vfs.Range{File: v.file, Position: from, Length: to - from}) {
		v.clearHot()
	}
}

func (v view) clearHot() {
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	v.s.hot.clear(v.s.extent.Size)
}

func (v view) isHot(position int64) bool {
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	return position >= v.s.hot.from
}
