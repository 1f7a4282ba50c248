package log

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

const (
	compactionFile = "compaction"
	cleanedSuffix  = ".cleaned"
)

// Compaction is what has been done to a log's older segments.
type Compaction struct {
	// Sparse is the offset below which a segment may have gaps between its batches. Its last batch
	// always ends where it does, and its ordinals mean nothing.
	Sparse  batch.Offset `json:"sparse"`
	Passes  []Pass       `json:"passes,omitempty"` // the last, and those whose tombstones are still kept
	Records int64        `json:"records"`          // that the last pass kept
	Swap    *Extent      `json:"swap,omitempty"`   // a rewritten segment that may not be in its place yet
}

// Pass is one finished compaction of all that lies below an offset.
type Pass struct {
	End        batch.Offset `json:"end"`
	At         int64        `json:"at"`
	Tombstones bool         `json:"tombstones,omitempty"` // it was the first to see some that are still there
}

// Compaction describes the log.
func (l *Log) Compaction() Compaction {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.compaction
}

// Store goes with segment files that are put into a directory before Open.
func (c Compaction) Store(dir string) error {
	return vfs.Replace(filepath.Join(dir, compactionFile), sealed.Encode(c))
}

// NotePasses durably records a finished compaction.
func (l *Log) NotePasses(passes []Pass, records int64) error {
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	c := l.Compaction()
	c.Passes, c.Records = passes, records
	return l.storeCompaction(c)
}

// storeCompaction needs removeMu.
func (l *Log) storeCompaction(c Compaction) error {
	l.mu.Lock()
	err := l.mu.err
	l.mu.Unlock()
	if err == nil {
		err = c.Store(l.dir)
	}
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.mu.compaction, l.mu.compaction.Swap, l.swapOnDisk = c, nil, c.Swap != nil
	}
	return err
}

// Segments describes the segments, oldest first.
func (l *Log) Segments() []Extent {
	l.mu.Lock()
	defer l.mu.Unlock()
	extents := make([]Extent, len(l.mu.segments))
	for i, s := range l.mu.segments {
		extents[i] = s.extent
	}
	return extents
}

// Scratch is a file on the log's disk that goes when it is closed.
func (l *Log) Scratch() (*os.File, error) {
	f, err := os.CreateTemp(l.dir, spareName+".scratch")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Rewrite builds one segment to stand for a run of finished ones. One at a time may exist for a log.
type Rewrite struct {
	l       *Log
	file    *os.File
	out     *bufio.Writer
	extent  Extent
	started int64
	decided bool
}

// BeginRewrite needs a later Close.
func (l *Log) BeginRewrite(first Extent) (*Rewrite, error) {
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	l.mu.Lock()
	err := l.mu.err
	l.mu.Unlock()
	if err == nil && l.swapOnDisk { // or the next Open would take the new file for that swap's
		err = l.storeCompaction(l.Compaction())
	}
	if err == nil {
		err = vfs.SyncDir(l.dir) // after a kill, the disk may still have an earlier swap that names the same file
	}
	if err != nil {
		return nil, err
	}
	f, err := vfs.OpenFile(l.prefix(first.Start.Offset)+cleanedSuffix, os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	extent := Extent{Start: first.Start, End: first.Start, MaxTimestamp: batch.NoTimestamp, Sparse: true}
	return &Rewrite{l: l, file: f, out: bufio.NewWriterSize(vfs.Writer{File: f}, 1<<20), extent: extent}, nil
}

// Extent describes what has been written.
func (w *Rewrite) Extent() Extent { return w.extent }

// Write takes a batch of the segment from, or what is left of one.
func (w *Rewrite) Write(b batch.Batch, h batch.Header, from Extent) error {
	if err := w.extent.admits(h); err != nil {
		return err
	}
	w.extent.add(h, from.LastAppend)
	_, err := w.out.Write(b)
	if run := w.extent.Size - int64(w.out.Buffered()) - w.started; run >= 4<<20 {
		vfs.StartWriteBack(vfs.Range{File: w.file, Position: w.started, Length: run})
		w.started += run
	}
	return err
}

// Sync is the slow part of Commit, which it must precede.
func (w *Rewrite) Sync() error {
	if err := w.out.Flush(); err != nil {
		return err
	}
	return errors.Join(vfs.Datasync(w.file), vfs.SyncDir(w.l.dir))
}

// ErrOvertaken reports that a rewrite's segments have been deleted meanwhile.
var ErrOvertaken = errors.New("the segments have been deleted")

// Commit replaces the segments up to last, with whose last batch the rewrite must end. They must lie
// before the synced point that the caller has stored. A crash leaves the old segments or the new one.
// Spans of the old ones stay valid.
func (w *Rewrite) Commit(last Extent) error {
	l := w.l
	if w.extent.End.Offset != last.End.Offset {
		return errors.New("a rewritten segment must keep its last batch")
	}
	w.extent.End = last.End
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	if l.Start().Offset > w.extent.Start.Offset {
		return ErrOvertaken
	}
	if err := l.leaveJournalBelow(last.End.Offset); err != nil {
		return err
	}
	c := l.Compaction()
	c.Sparse, c.Swap, w.decided = max(c.Sparse, last.End.Offset), &w.extent, true
	if err := l.storeCompaction(c); err != nil {
		// It may have been stored all the same, and the new file is whole. But no other may take its name.
		c.Swap = nil
		if failedBeforeRename(err) || l.storeCompaction(c) == nil || errors.Is(err, ErrClosed) {
			w.decided = false
			return err
		}
		return l.fail(err)
	}
	v, err := w.swapInMemory()
	defer v.release()
	if c.Swap = nil; err == nil {
		err = l.swapFiles(w.extent)
	}
	if err == nil {
		err = l.storeCompaction(c)
		if vfs.IsFull(err) { // the files are in place, and an Open that repeats the swap changes nothing
			return err
		}
	}
	if err != nil {
		return l.fail(err) // the next Open finishes it
	}
	_, _ = v.seekOffset(last.End.Offset) // builds the index, or else a reader will
	return nil
}

// failedBeforeRename reports whether a vfs.Replace has left the old file in place, as it does on a full disk.
func failedBeforeRename(err error) bool {
	pathErr, ok := errors.AsType[*fs.PathError](err)
	return ok && strings.HasSuffix(pathErr.Path, vfs.TempSuffix)
}

// swapInMemory returns the new segment pinned, so that nobody opens it by a name that it has yet to get.
func (w *Rewrite) swapInMemory() (view, error) {
	l, s := w.l, w.l.newSegment(w.extent)
	s.mu.Lock() // until the old index has gone
	defer s.mu.Unlock()
	l.syncMu.Lock()
	l.mu.Lock()
	from, to := l.countBelowLocked(w.extent.Start.Offset), l.countBelowLocked(w.extent.End.Offset)
	old := l.mu.segments[from:to]
	l.mu.segments = slices.Concat(l.mu.segments[:from], []*segment{s}, l.mu.segments[to:])
	for _, replaced := range old {
		replaced.dropped = true
	}
	s.file, s.pins, w.file = w.file, 1, nil
	l.disk.cache.opened(l, s)
	v := view{l: l, s: s, file: s.file, extent: s.extent, limits: l.mu.limits}
	l.mu.Unlock()
	l.syncMu.Unlock()
	var err error
	for _, replaced := range old {
		err = errors.Join(err, l.drop(replaced))
	}
	return v, errors.Join(err, removeDerived(s.prefix()), vfs.SyncDir(l.dir))
}

// swapFiles may be repeated.
func (l *Log) swapFiles(extent Extent) error {
	prefix := l.prefix(extent.Start.Offset)
	bases, _, err := listSegments(l.dir)
	for _, base := range bases {
		if base > extent.Start.Offset && base < extent.End.Offset {
			err = errors.Join(err, removeFiles(l.prefix(base)))
		}
	}
	if err != nil {
		return err
	}
	if err := vfs.Rename(prefix+cleanedSuffix, prefix+logSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(l.writeAnchor(extent), vfs.SyncDir(l.dir))
}

// Close drops a rewrite that was not committed.
func (w *Rewrite) Close() {
	if w.file != nil {
		_ = w.file.Close() // its content no longer matters, or is synced
	}
	if !w.decided {
		_ = vfs.Remove(w.l.prefix(w.extent.Start.Offset) + cleanedSuffix) // or else the next Open does
	}
}

func readCompaction(dir string) (c Compaction, err error) {
	path := filepath.Join(dir, compactionFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return c, err
	}
	if c, err = sealed.Decode[Compaction](data); err != nil {
		return Compaction{}, &CorruptError{path, 0, err}
	}
	return c, nil
}

// loadCompaction finishes a swap that the last run had decided on.
func (l *Log) loadCompaction() (damaged bool, err error) {
	c, err := readCompaction(l.dir)
	if _, damaged = errors.AsType[*CorruptError](err); damaged {
		return true, nil
	}
	swap := c.Swap
	if c.Swap = nil; swap == nil {
		l.mu.compaction = c
		return false, err
	}
	// The decision may be only in the page cache, and the old indexes must not outlive their segment.
	if err = errors.Join(removeDerived(l.prefix(swap.Start.Offset)), vfs.SyncDir(l.dir)); err == nil {
		err = l.swapFiles(*swap)
	}
	if err != nil {
		return false, err
	}
	return false, l.storeCompaction(c)
}

// restoreCompaction learns from the segments what a lost file said of gaps. Without the passes,
// tombstones only stay longer.
func (l *Log) restoreCompaction(damaged bool) error {
	c := &l.mu.compaction
	for _, s := range l.mu.segments {
		if s.extent.Sparse && s.extent.Start.Offset >= c.Sparse {
			c.Sparse, damaged = s.extent.End.Offset, true
		}
	}
	if !damaged {
		return nil
	}
	l.logger.Warn().Str("file", filepath.Join(l.dir, compactionFile)).Msg("rebuilt a missing or damaged record of compaction")
	if err := c.Store(l.dir); !vfs.IsFull(err) {
		return err
	}
	return nil
}
