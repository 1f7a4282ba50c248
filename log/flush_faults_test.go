package log

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
)

func TestHungDiskHoldsUpNoFlushOnAnother(t *testing.T) {
	cache := NewCache(Tuning{MaxOpenSegments: 4}, zerolog.Nop())
	open := func() journaledDisk {
		path := t.TempDir()
		d, err := openDiskWith(path, cache, ample, zerolog.Nop())
		must(t, err)
		t.Cleanup(func() { must(t, d.Close()) })
		return journaledDisk{d, t, path}
	}
	sick, well := open(), open()
	stuck, other := sick.log("a"), well.log("b")
	must(t, errors.Join(stuck.flushEach(2), other.flushEach(2)))
	hung, release, done := make(chan struct{}), make(chan struct{}), make(chan error)
	hang := sync.OnceFunc(func() {
		close(hung)
		<-release
	})
	defer vfs.Interpose(func(c vfs.Change, do func() error) error {
		if c.Verb == vfs.OpSync && strings.HasPrefix(c.Path, sick.path) {
			hang()
		}
		return do()
	})()
	go func() { done <- stuck.flushEach(3) }()
	<-hung
	err := other.flushEach(3)
	close(release)
	must(t, errors.Join(err, <-done))
}

func TestDeletingALogThatCannotBeSyncedFreesTheJournal(t *testing.T) {
	d := openJournaled(t, t.TempDir(), ample)
	bad := d.log("bad")
	must(t, bad.flushEach(3))
	undo := failChanges(t, vfs.OpSync, bad.dir, syscall.EIO)
	_ = bad.Close() // it fails
	undo()
	must(t, os.RemoveAll(bad.dir))
	must(t, d.Close())
	equal(t, "the journal files that are left", len(d.journalFiles()), 0)
}

func TestDamagedFrameIsReportedThoughTheSegmentHasKeptItsSize(t *testing.T) {
	first := openJournaled(t, t.TempDir(), ample)
	must(t, first.log("a").flushEach(5))
	path := first.afterPowerCut("a")
	must(t, os.Truncate(SegmentPath(filepath.Join(path, "a"), 0), 5*plainSize))
	for _, file := range first.journalFiles() {
		overwrite(t, filepath.Join(path, filepath.Base(file)), 4096+100, 0xff)
	}
	options := openJournaled(t, path, ample).options("a")
	options.Reread = true
	f := openFixture(t, options)
	equal(t, "the end", f.End().Offset, 2)
	equal(t, "the report of damage", f.damaged, true)
}
