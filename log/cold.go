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

// scout reads ahead of a cold reader, and drops the pages behind it, so that it neither waits for
// each read nor pushes the hot readers' pages out. Pages that were in the cache already are left there.
// It reports whether the reader is a cold one.
func (v view) scout(position int64, pacer vfs.Pacer) (cold bool) {
	window := v.l.disk.cache.tuning.ReadAheadBytes
	if window <= 0 {
		return false
	}
	s, later, known := v.takeStream(position, window)
	size := v.extent.Size
	if size+later-position <= tailBytes {
		return false
	}
	if known = known && position < s.end; !known {
		if vfs.Cached(v.file, position) {
			return false
		}
		s = stream{dropped: position, ahead: position, end: size}
	}
	coldEnd := size - max(0, hotBytes-later)
	s.position, s.ahead = position, max(s.ahead, position)
	if to := min(position+window, size); s.ahead < min(position+window/2, to) {
		if known && to+window < coldEnd && vfs.Cached(v.file, to+window) && vfs.Cached(v.file, to-1) {
			return false // it has reached what others are using
		}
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
	return true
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
