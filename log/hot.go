package log

import (
	"maps"

	"millrace/internal/vfs"
)

const (
	// hotBlockBytes is the unit in which evictions are remembered.
	hotBlockBytes = 256 << 10
	// kernelReadAheadBytes is how far past a read from the disk the kernel may bring pages back: two of its windows, on a
	// disk whose read-ahead is four times what the tuning script asks for.
	kernelReadAheadBytes = 8 << 20
)

// hotRange is the end of a segment that this process has lately appended, less what has been found missing from the
// page cache since. Only those bytes are sent unchecked. That a page is cached proves nothing by itself: read-ahead
// or another program may have brought it back from the disk.
type hotRange struct {
	from     int64
	nextFrom int64          // the segment's size at the last call of age
	evicted  map[int64]bool // by position / hotBlockBytes
}

// noneHot is the range of a segment of this size.
func noneHot(size int64) hotRange { return hotRange{from: size, nextFrom: size} }

// age drops what was appended before the last call.
func (h *hotRange) age(size int64) {
	h.from, h.nextFrom = h.nextFrom, size
	maps.DeleteFunc(h.evicted, func(block int64, _ bool) bool { return (block+1)*hotBlockBytes <= h.from })
}

// truncate lets the bytes that will replace the removed ones be hot.
func (h *hotRange) truncate(size int64) {
	h.from, h.nextFrom = min(h.from, size), min(h.nextFrom, size)
}

func (h *hotRange) evict(block int64) {
	if h.evicted == nil {
		h.evicted = map[int64]bool{}
	}
	h.evicted[block] = true
}

func (h *hotRange) holds(from, to int64) bool {
	for block := from / hotBlockBytes; len(h.evicted) > 0 && block*hotBlockBytes < to; block++ {
		if h.evicted[block] {
			return false
		}
	}
	return from >= h.from
}

// probeHot must precede a read of these positions. It notes which hot pages the read could bring back from the disk.
func (v view) probeHot(from, to int64) {
	to = min(to, v.extent.Size)
	if v.isHot(from, to) && v.cached(from, to) {
		return
	}
	v.l.mu.Lock()
	from, to = max(from, v.s.hot.from), min(to+kernelReadAheadBytes, v.extent.Size)
	v.l.mu.Unlock()
	if v.cached(from, to) {
		return
	}
	for block := from / hotBlockBytes; block*hotBlockBytes < to; block++ {
		if !v.cached(max(from, block*hotBlockBytes), min(to, (block+1)*hotBlockBytes)) {
			v.l.mu.Lock()
			v.s.hot.evict(block)
			v.l.mu.Unlock()
		}
	}
}

func (v view) cached(from, to int64) bool {
	return from >= to || vfs.AllCached(vfs.Range{File: v.file, Position: from, Length: to - from})
}

func (v view) clearHot() {
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	v.s.hot = noneHot(v.s.extent.Size)
}

func (v view) isHot(from, to int64) bool {
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	return v.s.hot.holds(from, to)
}
