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
	"sync"
	"time"

	"millrace/internal/vfs"
	"millrace/log/journal"
	"millrace/protocol/batch"
)

const (
	// maxJournaledBytes is the most that a Flush copies to the journal. Writing more than this twice takes the disk
	// longer than a sync of the segment does.
	maxJournaledBytes = 64 << 10
	// journaledRunBytes is how many journaled bytes a segment collects before their write-back is started. Left for
	// the segment's sync, they would go in one burst, and every Flush would wait behind it.
	journaledRunBytes = 128 << 10
	// flushesShareAbove is how many syncs must be running for a Flush to use syncfs. That is slower than a few dozen
	// separate syncs, since each log then waits for all the others, and for other programs' data.
	flushesShareAbove = 4 * parallelSyncs
)

// Flush makes every batch appended so far survive a power cut, and returns the new Flushed. It is for a caller that
// waits to acknowledge them, and gives no synced point to store.
func (l *Log) Flush() (Point, error) {
	f := &l.flusher
	f.mu.Lock()
	defer f.mu.Unlock()
	l.segments.Lock()
	flushed, tail, err := f.flushedLocked(), l.segments.activeLocked().extent, l.segments.err
	l.segments.Unlock()
	if err != nil || flushed.End == tail.End {
		return flushed.End, err
	}
	// Replaying the journal creates no file, so a segment's first batches are synced in place, and its name with them.
	continues := flushed.Start == tail.Start && flushed.Size > 0
	hasJournal := f.marker != nil || f.journalDir() != ""
	if hasJournal && continues && tail.Size-flushed.Size <= maxJournaledBytes && f.copyToJournal(flushed) == nil {
		return l.Flushed(), nil
	}
	_, err = l.syncer.sync(flushesShareAbove) // which reports whatever is wrong with the log itself
	return l.Flushed(), err
}

// Flushed is the end of the batches that survive a power cut, by Flush or by Sync.
func (l *Log) Flushed() Point {
	l.segments.Lock()
	defer l.segments.Unlock()
	return l.flusher.flushedLocked().End
}

// flusher makes a log's newest batches durable by copying them to the disk's journal.
type flusher struct {
	segments *segmentList
	syncer   *syncer

	mu     sync.Mutex // held during a Flush, and by every caller of a method that uses marker
	marker *marker    // nil while the journal has nothing for the log

	// Guarded by the lock of segments.
	journaled   Extent // how far the journal has made the log durable
	journaledAt time.Time
}

func (f *flusher) flushedLocked() Extent {
	if f.journaled.End.Ordinal > f.segments.synced.End.Ordinal {
		return f.journaled
	}
	return f.segments.synced
}

// pastJournal is how many bytes follow the journaled ones, and the earliest time at which they can have been
// appended. It reports false unless the journal is ahead of the synced point.
func (f *flusher) pastJournal() (size int64, since time.Time, journaled bool) {
	f.segments.Lock()
	defer f.segments.Unlock()
	if f.flushedLocked() == f.segments.synced {
		return 0, time.Time{}, false
	}
	for _, s := range slices.Backward(f.segments.all) {
		size += s.extent.Size
		if s.extent.Start == f.journaled.Start {
			break
		}
	}
	return size - f.journaled.Size, f.journaledAt, true
}

// journalDir is the log's directory relative to the disk's. It is empty for a log on another file system, which might
// not be mounted when the journal is replayed.
func (f *flusher) journalDir() string {
	if !f.segments.onDisk {
		return ""
	}
	relative, err := filepath.Rel(f.segments.disk.dir.Name(), string(f.segments.dir))
	if err != nil || !filepath.IsLocal(relative) {
		return ""
	}
	return relative
}

// copyToJournal makes durable what follows flushed in its segment.
func (f *flusher) copyToJournal(flushed Extent) error {
	sl := f.segments
	if slots := sl.disk.journalSlots; slots != nil {
		slots <- struct{}{}
		defer func() { <-slots }()
	}
	v, err := sl.pinOrdinal(flushed.End.Ordinal)
	if err != nil {
		return err
	}
	defer v.release()
	if f.marker == nil || f.marker.base != flushed.Start.Offset || !f.marker.durable {
		if err := f.renewMarker(flushed.Start.Offset); err != nil {
			return err
		}
	}
	m := f.marker
	m.from, m.view = flushed.Size, v
	err = sl.disk.journal.Write(journal.Entry{Source: m, Key: m.key, Position: m.from, Length: int(v.extent.Size - m.from)})
	m.view = view{}
	if err != nil {
		return err
	}
	sl.Lock()
	f.journaled, f.journaledAt = m.copied, time.Now()
	waiting := m.copied.Size - v.s.writtenBack
	sl.Unlock()
	if waiting >= journaledRunBytes {
		sl.startWriteBack(func(int64) {})
	}
	return nil
}

func (f *flusher) renewMarker(base batch.Offset) error {
	if err := f.leaveJournal(); err != nil {
		return err
	}
	slots := f.segments.disk.syncSlots
	slots <- struct{}{} // thousands of logs may begin at once
	defer func() { <-slots }()
	m := &marker{segments: f.segments, syncer: f.syncer, base: base, key: filepath.Join(f.journalDir(), markerName(base))}
	file, err := vfs.OpenFile(m.path(), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	f.marker = m
	err = errors.Join(file.Close(), f.syncer.syncDir(string(f.segments.dir)))
	m.durable = err == nil
	return err
}

// leaveJournal syncs what only the journal has made durable, and withdraws the log's records. The caller must sync
// the directory before it changes any byte that they hold.
func (f *flusher) leaveJournal() error {
	m := f.marker
	if m == nil {
		return nil
	}
	if err := m.Sync(); err != nil {
		return err
	}
	if err := vfs.Remove(m.path()); err != nil {
		return err
	}
	f.marker = nil
	f.segments.Lock()
	defer f.segments.Unlock()
	m.removed, f.journaled = true, Extent{}
	return nil
}

// leaveJournalBelow takes mu, and leaves the journal if the records are for a segment that begins below an offset.
func (f *flusher) leaveJournalBelow(offset batch.Offset) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.marker == nil || f.marker.base >= offset {
		return nil
	}
	return f.leaveJournal()
}

// close leaves the journal. If that fails, the log cannot be opened again until a restart has replayed its records.
func (f *flusher) close() error {
	err := f.leaveJournal()
	if err != nil {
		f.segments.disk.replayer.Block(f.marker.path(), f.segments.dir.segmentPath(f.marker.base), err)
		f.marker = nil
	}
	return err
}

// marker is the [journal.Source] for one segment. It stands for an empty file beside the segment, whose path is the key
// of the segment's records. A record is replayed only while that file exists, and no name is used twice. So a
// directory that was deleted or replaced gets no old record back, and a log withdraws its records by removing the file.
type marker struct {
	segments *segmentList
	syncer   *syncer
	base     batch.Offset // of the segment
	key      string       // the path from the disk's directory
	durable  bool

	// What the Flush in progress asks for.
	view view
	from int64

	// Guarded by the lock of segments.
	copied  Extent // how far the journal has read
	removed bool
}

const markerSuffix = ".journaled"

func markerName(base batch.Offset) string {
	const randomLetters = 13 // of five bits each
	return fmt.Sprintf("%s.%d.%s%s", tempName, base, rand.Text()[:randomLetters], markerSuffix)
}

// parseMarker returns the segment that a key stands for.
func parseMarker(key string) (base batch.Offset, ok bool) {
	parts := strings.Split(filepath.Base(key), ".")
	if len(parts) != 4 || parts[0] != tempName || "."+parts[3] != markerSuffix || !filepath.IsLocal(key) {
		return 0, false
	}
	number, err := strconv.ParseUint(parts[1], 10, 63)
	return batch.Offset(number), err == nil
}

func (m *marker) path() string { return m.segments.dir.join(filepath.Base(m.key)) }

// Copy includes the batches that were appended while the Flush waited, which spares them a wait of their own.
func (m *marker) Copy(into []byte) (int, error) {
	m.segments.Lock()
	end := m.view.s.extent
	if end.Size-m.from > min(int64(len(into)), maxJournaledBytes) {
		end = m.view.extent
	}
	m.copied = end
	m.segments.Unlock()
	into = into[:end.Size-m.from]
	return len(into), readAt(m.view.file, into, m.from)
}

// Sync makes the copied bytes durable in the segment, so that the journal may overwrite their records.
func (m *marker) Sync() error {
	if !m.needed() {
		return nil
	}
	_, err := m.syncer.sync(flushesShareAbove)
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
	m.segments.Lock()
	defer m.segments.Unlock()
	return !m.removed && m.copied.End.Ordinal > m.segments.synced.End.Ordinal
}
