package log

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

func TestDiskThatFillsDuringASwapDoesNotFailTheLog(t *testing.T) {
	for stored, segments := range map[int]int{0: 3, 1: 2} { // how often the compaction file can still be written
		f := newFixture(t)
		f.fill(10)
		f.sync()
		old := f.Segments()[:2]
		w, err := f.BeginRewrite(old[0])
		must(t, err)
		for _, from := range old {
			must(t, f.EachBatch(from, func(b batch.Batch, h batch.Header) error { return w.Write(b, h, from) }))
		}
		must(t, w.Sync())
		undo := vfs.Interpose(func(c vfs.Change, do func() error) error {
			if c.Verb != vfs.OpWrite || !strings.HasSuffix(c.Path, compactionFile+vfs.TempSuffix) {
				return do()
			}
			stored--
			if stored >= 0 {
				return do()
			}
			return &os.PathError{Op: "write", Path: c.Path, Err: syscall.ENOSPC}
		})
		err = w.Commit(old[1])
		undo()
		w.Close()
		equal(t, "that the disk is full", vfs.IsFull(err), true)
		f.fill(11)

		// A start must not take the next rewrite's unfinished file for that swap's.
		_, err = f.BeginRewrite(f.Segments()[0])
		must(t, err)
		f.reopen()
		equal(t, "the segments", len(f.Segments()), segments)
		equal(t, "the bytes", f.Size(), 11*plainSize)
	}
}
