// Package pagecache decides how readers of segment files use the kernel's page cache.
//
// Bytes are hot if this process appended them lately and they have not left the cache. Only those are sent to a
// consumer without a check. A reader is cold if its data has to come from the disk. It gets read-ahead, its pages
// are dropped behind it, and a Pacer slows it down while producers are active.
//
// Nothing here changes a file. Where the system cannot say what is cached, everything counts as cached.
package pagecache

import (
	"maps"
	"os"
	"sync"

	"millrace/internal/vfs"
)

const (
	// blockBytes is the unit in which evictions are remembered.
	blockBytes = 256 << 10
	// The kernel may bring pages back from the disk for readAheadWindows of the device's past a read: two, each widened to double.
	// A window counts as at least minDeviceWindow, since it may be unknown, or be raised while the broker runs.
	readAheadWindows = 4
	minDeviceWindow  = 4 << 20
)

// Tracker records which bytes of one segment are hot, and where its cold readers are. That a page is cached does
// not make it hot: read-ahead or another program may have brought it back from the disk.
type Tracker struct {
	mu          *sync.Mutex    // the owner's; it guards the other fields
	hotFrom     int64          // bytes from here on are hot, unless evicted
	nextHotFrom int64          // the segment's size at the last AgeLocked
	evicted     map[int64]bool // by position / blockBytes
	streams     []stream
}

// NewTracker starts with no hot bytes. Methods named Locked need mu held, and the others take it.
func NewTracker(mu *sync.Mutex, size int64) Tracker {
	return Tracker{mu: mu, hotFrom: size, nextHotFrom: size}
}

// ResetLocked leaves none of the segment's present bytes hot.
func (t *Tracker) ResetLocked(size int64) { t.hotFrom, t.nextHotFrom, t.evicted = size, size, nil }

// AgeLocked ends the hot time of the bytes that were appended before its previous call.
func (t *Tracker) AgeLocked(size int64) {
	t.hotFrom, t.nextHotFrom = t.nextHotFrom, size
	maps.DeleteFunc(t.evicted, func(block int64, _ bool) bool { return (block+1)*blockBytes <= t.hotFrom })
}

// TruncateLocked lets the bytes that will replace the removed ones be hot.
func (t *Tracker) TruncateLocked(size int64) {
	t.hotFrom, t.nextHotFrom = min(t.hotFrom, size), min(t.nextHotFrom, size)
}

// IsHot reports whether all bytes in [from, to) are hot.
func (t *Tracker) IsHot(from, to int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for block := from / blockBytes; len(t.evicted) > 0 && block*blockBytes < to; block++ {
		if t.evicted[block] {
			return false
		}
	}
	return from >= t.hotFrom
}

// File is an open segment, as one read sees it.
type File struct {
	*Tracker
	File       *os.File
	Size       int64
	LaterBytes int64 // in the log's later segments; it need not be counted past KeptBytes
	// DeviceWindow is the kernel's read-ahead on the file's device, or 0 if that is unknown.
	DeviceWindow int64
}

// NoteEvictions finds the hot pages that have left the cache and that a read of [from, to) could bring back from
// the disk. It must precede that read.
func (f File) NoteEvictions(from, to int64) {
	to = min(to, f.Size)
	if f.IsHot(from, to) && f.cached(from, to) {
		return
	}
	f.mu.Lock()
	from, to = max(from, f.hotFrom), min(to+readAheadWindows*max(f.DeviceWindow, minDeviceWindow), f.Size)
	f.mu.Unlock()
	if f.cached(from, to) {
		return
	}
	for block := from / blockBytes; block*blockBytes < to; block++ {
		if !f.cached(max(from, block*blockBytes), min(to, (block+1)*blockBytes)) {
			f.mu.Lock()
			if f.evicted == nil {
				f.evicted = map[int64]bool{}
			}
			f.evicted[block] = true
			f.mu.Unlock()
		}
	}
}

func (f File) cached(from, to int64) bool {
	return from >= to || vfs.AllCached(vfs.Range{File: f.File, Position: from, Length: to - from})
}
