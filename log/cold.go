package log

import (
	"slices"

	"millrace/internal/vfs"
)

const (
	// hotBytes at the end of a log are never dropped from the page cache.
	hotBytes = 32 << 20
	// tailBytes at the end of a log are read with no probe of the cache.
	tailBytes = 1 << 20
	// maxStreams is how many cold readers of one segment are told apart.
	maxStreams = 4
)

// stream is a reader that is working through a part of a segment that was not in the page cache.
type stream struct {
	dropped  int64 // its pages before this are gone again
	position int64
	ahead    int64 // the end of what has been asked for
	end      int64 // of the segment when it began; what came later may never have left the cache
}

// source is where a read's data is.
type source int

const (
	fromTail source = iota // or it is not known, since reading ahead is off
	fromCache
	fromDisk
)

// Replay follows one reader through all of its logs. A replay ends in data that is still cached, and would
// take every processor there. So it keeps its pace for as many bytes as it has read from the disk, which
// soon frees a reader that met only a few cold pages. The zero value is a reader that has caught up.
type Replay struct{ owed int64 }

// paces reports whether so many bytes are to be sent at the cold readers' pace. It takes a nil r.
func (r *Replay) paces(from source, bytes int64) bool {
	switch {
	case r != nil && from == fromDisk:
		r.owed += bytes
	case r != nil && from == fromCache && r.owed > 0:
		r.owed = max(0, r.owed-bytes)
		return true
	}
	return from == fromDisk
}

// scout reads ahead of a cold reader, and drops the pages behind it, so that it neither waits for
// each read nor pushes the hot readers' pages out. Pages that were in the cache already are left there.
func (v view) scout(position int64, pacer vfs.Pacer) source {
	window := v.l.disk.cache.tuning.ReadAheadBytes
	if window <= 0 {
		return fromTail
	}
	s, later, known := v.takeStream(position, window)
	size := v.extent.Size
	if size+later-position <= tailBytes {
		return fromTail
	}
	if known = known && position < s.end; !known {
		// The kernel's own read-ahead would keep the first true for ever, for a reader that began on a cached page.
		if vfs.Cached(v.file, position) && vfs.Cached(v.file, min(position+window, size-1)) {
			return fromCache
		}
		s = stream{dropped: position, ahead: position, end: size}
	}
	coldEnd := size - max(0, hotBytes-later)
	s.position, s.ahead = position, max(s.ahead, position)
	if to := min(position+window, size); s.ahead < min(position+window/2, to) {
		if known && to+window < coldEnd && vfs.Cached(v.file, to+window) && vfs.Cached(v.file, to-1) {
			return fromCache // it has reached what others are using
		}
		v.probeHot(s.ahead, to)
		vfs.ReadAhead(vfs.Range{File: v.file, Position: s.ahead, Length: to - s.ahead, Pacer: pacer})
		s.ahead = to
	}
	// What it was last sent may still be in its socket, and a reader just behind will want the same pages.
	v.l.mu.Lock()
	behind := min(position-window/2, coldEnd)
	for _, other := range v.s.streams {
		if other.position < position && other.position > s.dropped-window {
			behind = min(behind, other.dropped)
		}
	}
	drop := vfs.Range{File: v.file, Position: s.dropped - s.dropped%vfs.LargestFolio, Pacer: pacer}
	if behind-s.dropped >= window/4 {
		drop.Length, s.dropped = behind-drop.Position, behind
	}
	v.s.streams = append(v.s.streams[max(0, len(v.s.streams)-maxStreams+1):], s)
	v.l.mu.Unlock()
	vfs.Drop(drop)
	return fromDisk
}

// takeStream removes the stream that a read continues. It also counts the bytes of later segments, as far as they are hot.
func (v view) takeStream(position, window int64) (s stream, later int64, known bool) {
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	for _, other := range slices.Backward(v.l.mu.segments) {
		if other == v.s || later >= hotBytes {
			break
		}
		later += other.extent.Size
	}
	i := slices.IndexFunc(v.s.streams, func(s stream) bool { return position >= s.position && position <= s.ahead+window })
	if i >= 0 {
		s = v.s.streams[i]
		v.s.streams = slices.Delete(v.s.streams, i, i+1)
	}
	return s, later, i >= 0
}
