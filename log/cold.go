package log

import (
	"slices"

	"millrace/internal/vfs"
)

const (
	// hotBytes at the end of a log are never dropped from the page cache, and reading them costs no probe.
	hotBytes = 32 << 20
	// maxStreams is how many cold readers of one segment are told apart.
	maxStreams = 4
)

// stream is a reader that is working through a part of a segment that was not in the page cache.
type stream struct {
	dropped  int64 // its pages before this are gone again
	position int64
	ahead    int64 // the end of what has been asked for
}

// scout reads ahead of a cold reader, and drops the pages behind it, so that it neither waits for
// each read nor pushes the hot readers' pages out. Pages that were in the cache already are left there.
func (v view) scout(position int64) {
	window := v.l.disk.cache.tuning.ReadAheadBytes
	if window <= 0 {
		return
	}
	s, coldEnd, known := v.takeStream(position, window)
	if position >= coldEnd {
		return
	}
	if !known {
		if vfs.Cached(v.file, position) {
			return
		}
		s = stream{dropped: position, ahead: position}
	}
	s.position, s.ahead = position, max(s.ahead, position)
	if to := min(position+window, coldEnd); s.ahead < min(position+window/2, to) {
		if known && vfs.Cached(v.file, min(to+window, v.extent.Size-1)) && vfs.Cached(v.file, to-1) {
			return // it has reached what others are using
		}
		vfs.ReadAhead(vfs.Range{File: v.file, Position: s.ahead, Length: to - s.ahead})
		s.ahead = to
	}
	// What it was last sent may still be in its socket, and a reader just behind will want the same pages.
	v.l.mu.Lock()
	behind := position - window/2
	for _, other := range v.s.streams {
		if other.position < position && other.position > s.dropped-window {
			behind = min(behind, other.dropped)
		}
	}
	drop := vfs.Range{File: v.file, Position: s.dropped - s.dropped%largestFolio}
	if behind-s.dropped >= window/4 {
		drop.Length, s.dropped = behind-drop.Position, behind
	}
	v.s.streams = append(v.s.streams[max(0, len(v.s.streams)-maxStreams+1):], s)
	v.l.mu.Unlock()
	vfs.Drop(drop)
}

// largestFolio is the most that the kernel caches as one piece. It drops none that a range cuts through.
const largestFolio = 2 << 20

// takeStream removes the stream that a read continues. It also says where in the segment the log's hot end begins.
func (v view) takeStream(position, window int64) (s stream, coldEnd int64, known bool) {
	v.l.mu.Lock()
	defer v.l.mu.Unlock()
	later := int64(0)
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
	return s, v.extent.Size - max(0, hotBytes-later), i >= 0
}
