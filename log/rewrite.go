package log

import (
	"bufio"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// Compaction records what compaction has done to a log's older segments.
type Compaction struct {
	// Sparse is the offset below which a segment may have gaps between its batches. Its last batch
	// always ends where it does, and its ordinals mean nothing.
	Sparse  batch.Offset `json:"sparse"`
	Passes  []Pass       `json:"passes,omitempty"` // the last, and those whose tombstones are still kept
	Records int64        `json:"records"`          // how many the last pass kept
	Swap    *Extent      `json:"swap,omitempty"`   // a rewritten segment that may not be in its place yet
}

// Pass is one finished compaction of all that lies below an offset.
type Pass struct {
	End        batch.Offset `json:"end"`
	At         int64        `json:"at"`
	Tombstones bool         `json:"tombstones,omitempty"` // it was the first to see some that are still there
}

// Compaction returns the log's record of compaction.
func (l *Log) Compaction() Compaction {
	l.segments.Lock()
	defer l.segments.Unlock()
	return l.compaction
}

// Store durably writes the record into a log's directory. Call it for compacted segments that are put there before Open.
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
	err := l.segments.writable()
	if err == nil {
		err = c.Store(string(l.dir))
	}
	if err == nil {
		l.segments.Lock()
		defer l.segments.Unlock()
		l.compaction, l.compaction.Swap, l.swapOnDisk = c, nil, c.Swap != nil
	}
	return err
}

// Scratch creates an unlinked file on the log's disk.
func (l *Log) Scratch() (*os.File, error) {
	f, err := os.CreateTemp(string(l.dir), tempName+".scratch")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Rewrite builds one segment to replace a run of finished ones. One at a time may exist for a log.
type Rewrite struct {
	l           *Log
	file        *os.File
	out         *bufio.Writer
	extent      Extent
	writtenBack int64
	committed   bool // the next Open may swap the file in, so it must stay
}

// BeginRewrite starts the replacement of first and the segments after it. The caller must Close the result.
func (l *Log) BeginRewrite(first Extent) (*Rewrite, error) {
	l.removeMu.Lock()
	defer l.removeMu.Unlock()
	err := l.segments.writable()
	if err == nil && l.swapOnDisk { // or the next Open would take the new file for that swap's
		err = l.storeCompaction(l.Compaction())
	}
	if err == nil {
		err = l.dir.sync() // after a kill, the disk may still have an earlier swap that names the same file
	}
	if err != nil {
		return nil, err
	}
	f, err := vfs.OpenFile(l.dir.prefix(first.Start.Offset)+cleanedSuffix, os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	extent := Extent{Start: first.Start, End: first.Start, MaxTimestamp: batch.NoTimestamp, Sparse: true}
	return &Rewrite{l: l, file: f, out: bufio.NewWriterSize(vfs.Writer{File: f}, 1<<20), extent: extent}, nil
}

// Extent describes what has been written.
func (w *Rewrite) Extent() Extent { return w.extent }

// Write appends a batch, whole or filtered, that comes from the given segment.
func (w *Rewrite) Write(b batch.Batch, h batch.Header, from Extent) error {
	if err := w.extent.checkNext(h); err != nil {
		return err
	}
	w.extent.add(h, from.LastAppend)
	_, err := w.out.Write(b)
	if run := w.extent.Size - int64(w.out.Buffered()) - w.writtenBack; run >= 4<<20 {
		vfs.StartWriteBack(vfs.Range{File: w.file, Position: w.writtenBack, Length: run})
		w.writtenBack += run
	}
	return err
}

// Sync is the slow part of Commit, which it must precede.
func (w *Rewrite) Sync() error {
	if err := w.out.Flush(); err != nil {
		return err
	}
	return errors.Join(vfs.Datasync(w.file), w.l.dir.sync())
}

// ErrSegmentsDeleted reports that a rewrite's segments have been deleted meanwhile.
var ErrSegmentsDeleted = errors.New("the segments have been deleted")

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
		return ErrSegmentsDeleted
	}
	if err := l.flusher.leaveJournalBelow(last.End.Offset); err != nil {
		return err
	}
	c := l.Compaction()
	c.Sparse, c.Swap, w.committed = max(c.Sparse, last.End.Offset), &w.extent, true
	if err := l.storeCompaction(c); err != nil {
		// The Swap may be on the disk despite the error. Unless it can be withdrawn, fail the log, so that no other
		// rewrite reuses the file's name.
		c.Swap = nil
		_, notReplaced := errors.AsType[vfs.NotReplacedError](err)
		if notReplaced || l.storeCompaction(c) == nil || errors.Is(err, ErrClosed) {
			w.committed = false
			return err
		}
		return l.segments.fail(err)
	}
	v, err := w.swapInMemory()
	defer v.release()
	c.Swap = nil
	if err == nil {
		err = l.dir.swap(w.extent)
	}
	if err == nil {
		err = l.storeCompaction(c)
		if vfs.IsFull(err) { // the files are in place, and an Open that repeats the swap changes nothing
			return err
		}
	}
	if err != nil {
		return l.segments.fail(err) // the next Open finishes it
	}
	_, _ = v.seekOffset(last.End.Offset) // builds the index, or else a reader will
	return nil
}

// swapInMemory replaces the segments in the list. The new one is pinned, so that nobody opens it before its rename.
func (w *Rewrite) swapInMemory() (view, error) {
	l, s := w.l, w.l.segments.newSegment(w.extent)
	s.mu.Lock() // until the old index has gone
	defer s.mu.Unlock()
	l.syncer.mu.Lock()
	l.segments.Lock()
	from, to := l.segments.countBelowLocked(w.extent.Start.Offset), l.segments.countBelowLocked(w.extent.End.Offset)
	old := l.segments.all[from:to]
	l.segments.all = slices.Concat(l.segments.all[:from], []*segment{s}, l.segments.all[to:])
	for _, replaced := range old {
		replaced.dropped = true
	}
	s.file, s.pins, w.file = w.file, 1, nil
	l.disk.cache.opened(&l.segments, s)
	v := view{list: &l.segments, s: s, file: s.file, extent: s.extent, limits: l.segments.limits}
	l.segments.Unlock()
	l.syncer.mu.Unlock()
	var err error
	for _, replaced := range old {
		err = errors.Join(err, l.segments.drop(replaced))
	}
	return v, errors.Join(err, removeDerived(s.prefix()), l.dir.sync())
}

// Close drops a rewrite that was not committed.
func (w *Rewrite) Close() {
	if w.file != nil {
		_ = w.file.Close() // its content no longer matters, or is synced
	}
	if !w.committed {
		_ = vfs.Remove(w.l.dir.prefix(w.extent.Start.Offset) + cleanedSuffix) // or else the next Open does
	}
}
