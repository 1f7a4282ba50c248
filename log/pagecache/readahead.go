package pagecache

import (
	"slices"

	"millrace/internal/vfs"
)

const (
	// KeptBytes at the end of a log are never dropped from the page cache.
	KeptBytes = 32 << 20
	// TailBytes at the end of a log are assumed to be cached, which spares tailing readers a system call.
	TailBytes = 1 << 20
	// KernelWindow is the window that leaves read-ahead to the kernel. That caches what it reads in large pieces, whereas it
	// caches a requested range page by page, at twice the cost. Requests pay off only where a disk needs many reads in flight.
	KernelWindow = -1
	// trackedBytes is then the window in which a reader is followed, and its pages are dropped.
	trackedBytes = 8 << 20
	// maxStreams is how many cold readers of one segment are tracked.
	maxStreams = 4
)

// stream is a cold reader's progress through a segment, in byte positions.
type stream struct {
	dropped  int64 // its pages before this have been dropped
	position int64 // of its last read
	ahead    int64 // read-ahead has been requested up to here
	end      int64 // the segment's size when the stream began; later bytes may never have left the cache
}

// Source is where a read's data comes from.
type Source int

const (
	fromTail Source = iota // or unknown, because read-ahead is off
	fromCache
	fromDisk
	fromKernelReadAhead
)

// ReadAhead precedes a read. If the reader is cold, it has the next window of bytes read and drops the pages behind
// the reader, which then neither waits for each read nor pushes other readers' pages out. Pages that were already
// cached stay. The pacer may be nil.
func (f File) ReadAhead(position, window int64, pacer vfs.Pacer) Source {
	source := fromDisk
	switch window {
	case 0:
		return fromTail
	case KernelWindow:
		source, window = fromKernelReadAhead, trackedBytes
	}
	s, found := f.takeStream(position, window)
	if f.Size+f.LaterBytes-position <= TailBytes {
		return fromTail
	}
	continues := found && position < s.end
	if !continues {
		// One probe is not enough: the kernel's own read-ahead keeps the next page cached for a reader that began on one.
		if vfs.Cached(f.File, position) && vfs.Cached(f.File, min(position+window, f.Size-1)) {
			return fromCache
		}
		s = stream{dropped: position, ahead: position, end: f.Size}
	}
	keptFrom := f.Size - max(0, KeptBytes-f.LaterBytes)
	s.position, s.ahead = position, max(s.ahead, position)
	if to := min(position+window, f.Size); s.ahead < min(position+window/2, to) {
		if continues && to+window < keptFrom && vfs.Cached(f.File, to+window) && vfs.Cached(f.File, to-1) {
			return fromCache // it has reached pages that others are using
		}
		f.NoteEvictions(s.ahead, to)
		if source == fromDisk {
			vfs.ReadAhead(vfs.Range{File: f.File, Position: s.ahead, Length: to - s.ahead, Pacer: pacer})
		} else {
			vfs.WidenReadAhead(f.File)
		}
		s.ahead = to
	}
	// Keep the last half window, which may still be in the reader's socket, and what a reader close behind will want.
	f.mu.Lock()
	behind := min(position-window/2, keptFrom)
	for _, other := range f.streams {
		if other.position < position && other.position > s.dropped-window {
			behind = min(behind, other.dropped)
		}
	}
	drop := vfs.Range{File: f.File, Position: s.dropped - s.dropped%vfs.LargestFolio, Pacer: pacer}
	if behind-s.dropped >= window/4 {
		drop.Length, s.dropped = behind-drop.Position, behind
	}
	f.streams = append(f.streams[max(0, len(f.streams)-maxStreams+1):], s)
	f.mu.Unlock()
	vfs.Drop(drop)
	return source
}

// takeStream removes and returns the stream that a read continues.
func (t *Tracker) takeStream(position, window int64) (s stream, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.streams, func(s stream) bool { return position >= s.position && position <= s.ahead+window })
	if i >= 0 {
		s = t.streams[i]
		t.streams = slices.Delete(t.streams, i, i+1)
	}
	return s, i >= 0
}
