package log

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"millrace/internal/vfs"
	"millrace/log/journal"
	"millrace/protocol/batch"
)

const (
	// maxJournaledBytes is the most that a Flush copies to the journal. Writing more than this twice takes the disk
	// longer than a sync of the segment does.
	maxJournaledBytes = 64 << 10
	// journaledRunBytes is how much a segment gathers behind the journal before it is sent to the disk. Left for the
	// segment's sync, the bytes would go in one burst, and every Flush would wait behind that.
	journaledRunBytes = 128 << 10
	// flushesShareAbove is how many syncs must be running for a Flush to share a sync of the whole file system. That is
	// slower than a few dozen of their own, since each then waits for all, and for other programs' data.
	flushesShareAbove = 4 * parallelSyncs
)

// Flush makes every batch appended so far survive a power cut, and returns where the batches end that do. It is for a
// caller that waits to acknowledge them, and gives no synced point to store.
func (l *Log) Flush() (Point, error) {
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	l.mu.Lock()
	flushed, tail, err := l.flushedLocked(), l.activeLocked().extent, l.mu.err
	l.mu.Unlock()
	if err != nil || flushed.End == tail.End {
		return flushed.End, err
	}
	// A replay creates no file, so a segment's first batches are synced in place, and its name with them.
	continues := flushed.Start == tail.Start && flushed.Size > 0
	hasJournal := l.marker != nil || l.journalDir() != ""
	if hasJournal && continues && tail.Size-flushed.Size <= maxJournaledBytes && l.copyToJournal(flushed) == nil {
		return l.Flushed(), nil
	}
	_, err = l.sync(flushesShareAbove) // which reports whatever is wrong with the log itself
	return l.Flushed(), err
}

// Flushed is where the batches end that survive a power cut, by Flush or by Sync.
func (l *Log) Flushed() Point {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.flushedLocked().End
}

func (l *Log) flushedLocked() Extent {
	if l.mu.journaled.End.Ordinal > l.mu.synced.End.Ordinal {
		return l.mu.journaled
	}
	return l.mu.synced
}

// pastJournal is how many bytes follow those that the journal has, and since when at the earliest. It reports false
// unless the journal is ahead of the synced point.
func (l *Log) pastJournal() (size int64, since time.Time, journaled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flushedLocked() == l.mu.synced {
		return 0, time.Time{}, false
	}
	for _, s := range slices.Backward(l.mu.segments) {
		if size += s.extent.Size; s.extent.Start == l.mu.journaled.Start {
			break
		}
	}
	return size - l.mu.journaled.Size, l.mu.journaledAt, true
}

// copyToJournal makes durable what follows flushed in its segment. It needs flushMu.
func (l *Log) copyToJournal(flushed Extent) error {
	if slots := l.disk.journalSlots; slots != nil {
		slots <- struct{}{}
		defer func() { <-slots }()
	}
	v, err := l.pinOrdinal(flushed.End.Ordinal)
	if err != nil {
		return err
	}
	defer v.release()
	if l.marker == nil || l.marker.base != flushed.Start.Offset || !l.marker.durable {
		if err := l.renewMarker(flushed.Start.Offset); err != nil {
			return err
		}
	}
	m := l.marker
	m.from, m.view = flushed.Size, v
	err = l.disk.journal.Write(journal.Entry{Source: m, Key: m.key, Position: m.from, Length: int(v.extent.Size - m.from)})
	if m.view = (view{}); err != nil {
		return err
	}
	l.mu.Lock()
	l.mu.journaled, l.mu.journaledAt = m.copied, time.Now()
	gathered := m.copied.Size - v.s.started
	l.mu.Unlock()
	if gathered >= journaledRunBytes {
		l.startWriteBack()
	}
	return nil
}

// marker is an empty file beside a segment, whose path is the key of the segment's records in the journal. A replay
// applies a record only while its marker exists, and no name is used twice. So a directory that has been deleted or
// replaced gets no old record back, and a log withdraws its records by removing the marker.
type marker struct {
	l       *Log
	base    batch.Offset // of the segment
	key     string       // the path from the disk's directory
	durable bool

	// What the Flush in progress asks for.
	view view
	from int64

	// Guarded by the log's mu.
	copied  Extent // how far the journal has read
	removed bool
}

const markerSuffix = ".journaled"

// markerName begins as a spare's does, so that Open removes one that is left over.
func markerName(base batch.Offset) string {
	const randomLetters = 13 // of five bits each
	return fmt.Sprintf("%s.%d.%s%s", spareName, base, rand.Text()[:randomLetters], markerSuffix)
}

// parseMarker returns the segment that a key stands for.
func parseMarker(key string) (base batch.Offset, ok bool) {
	parts := strings.Split(filepath.Base(key), ".")
	if len(parts) != 4 || parts[0] != spareName || "."+parts[3] != markerSuffix || !filepath.IsLocal(key) {
		return 0, false
	}
	number, err := strconv.ParseUint(parts[1], 10, 63)
	return batch.Offset(number), err == nil
}

func (m *marker) path() string { return filepath.Join(m.l.dir, filepath.Base(m.key)) }

// renewMarker needs flushMu.
func (l *Log) renewMarker(base batch.Offset) error {
	if err := l.leaveJournal(); err != nil {
		return err
	}
	l.disk.syncSlots <- struct{}{} // thousands of logs may begin at once
	defer func() { <-l.disk.syncSlots }()
	m := &marker{l: l, base: base, key: filepath.Join(l.journalDir(), markerName(base))}
	f, err := vfs.OpenFile(m.path(), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	l.marker = m
	err = errors.Join(f.Close(), l.syncDir(l.dir))
	m.durable = err == nil
	return err
}

// leaveJournal syncs what only the journal has made durable, and withdraws the log's records. The caller holds flushMu,
// and syncs the directory before it changes any byte that they hold.
func (l *Log) leaveJournal() error {
	m := l.marker
	if m == nil {
		return nil
	}
	if err := m.Sync(); err != nil {
		return err
	}
	if err := vfs.Remove(m.path()); err != nil {
		return err
	}
	l.marker = nil
	l.mu.Lock()
	defer l.mu.Unlock()
	m.removed, l.mu.journaled = true, Extent{}
	return nil
}

// leaveJournalBelow is leaveJournal if the records are those of a segment that begins below an offset.
func (l *Log) leaveJournalBelow(offset batch.Offset) error {
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	if l.marker == nil || l.marker.base >= offset {
		return nil
	}
	return l.leaveJournal()
}

// Copy takes along the batches that have been appended while the Flush waited, which spares them a wait of their own.
func (m *marker) Copy(into []byte) (int, error) {
	m.l.mu.Lock()
	end := m.view.s.extent
	if end.Size-m.from > min(int64(len(into)), maxJournaledBytes) {
		end = m.view.extent
	}
	m.copied = end
	m.l.mu.Unlock()
	into = into[:end.Size-m.from]
	return len(into), readAt(m.view.file, into, m.from)
}

// Sync lets the journal overwrite the marker's records.
func (m *marker) Sync() error {
	if !m.needed() {
		return nil
	}
	_, err := m.l.sync(flushesShareAbove)
	if !m.needed() { // also if Close has synced the log first
		return nil
	}
	if _, statErr := os.Stat(m.path()); errors.Is(statErr, fs.ErrNotExist) { // the log has been deleted
		return nil
	}
	return err
}

// needed reports whether the journal may have bytes that the segment has not made durable.
func (m *marker) needed() bool {
	m.l.mu.Lock()
	defer m.l.mu.Unlock()
	return !m.removed && m.copied.End.Ordinal > m.l.mu.synced.End.Ordinal
}
