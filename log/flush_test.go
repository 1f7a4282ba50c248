package log

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/log/journal"
	"millrace/protocol/batch"
)

// journaledDisk is a Disk whose logs a test flushes.
type journaledDisk struct {
	*Disk
	t    *testing.T
	path string
}

func openJournaled(t *testing.T, path string, sizes journal.Sizes) journaledDisk {
	t.Helper()
	d, err := openDiskWith(path, new(Cache), sizes, zerolog.Nop())
	must(t, err)
	t.Cleanup(func() { _ = d.Close() }) // some tests have closed it, or have broken it
	return journaledDisk{d, t, path}
}

func (d journaledDisk) options(name string) Options {
	return Options{
		Dir: filepath.Join(d.path, name), Disk: d.Disk,
		Limits: Limits{SegmentBytes: 1 << 30, SegmentMillis: math.MaxInt64, IndexBytes: mib, IndexIntervalBytes: 4096},
	}
}

func (d journaledDisk) log(name string) *fixture { return openFixture(d.t, d.options(name)) }

func (d journaledDisk) journalFiles() []string {
	paths, err := journal.Files(d.path)
	must(d.t, err)
	return paths
}

// afterPowerCut copies the directory, and leaves each log's segment only its first batch, which was synced in place.
func (d journaledDisk) afterPowerCut(logs ...string) string {
	path := d.t.TempDir()
	must(d.t, os.CopyFS(path, os.DirFS(d.path)))
	for _, name := range logs {
		must(d.t, os.Truncate(SegmentPath(filepath.Join(path, name), 0), plainSize))
	}
	return path
}

// flushEach appends and flushes one batch at a time.
func (f *fixture) flushEach(to batch.Offset) error {
	for at := f.End().Offset; at < to; at++ {
		if err := f.Append(plain(at, at+1), 0); err != nil {
			return err
		}
		flushed, err := f.Flush()
		if err != nil {
			return err
		}
		if flushed.Offset != at+1 || f.Flushed() != flushed {
			return fmt.Errorf("after offset %d Flush gives %+v, and Flushed %+v", at, flushed, f.Flushed())
		}
	}
	return nil
}

// failChanges has each change of this kind fail, if its path contains part.
func failChanges(t *testing.T, verb vfs.Verb, part string, errno syscall.Errno) (undo func()) {
	undo = sync.OnceFunc(vfs.Interpose(func(c vfs.Change, do func() error) error {
		if c.Verb == verb && strings.Contains(c.Path, part) {
			return &os.PathError{Op: string(verb), Path: c.Path, Err: errno}
		}
		return do()
	}))
	t.Cleanup(undo)
	return undo
}

var ample = journal.Sizes{First: mib, Max: mib}

func TestOnlySmallFlushesUseTheJournalAndACleanStopLeavesNothingOfIt(t *testing.T) {
	t.Parallel()
	d := openJournaled(t, t.TempDir(), ample)
	f := d.log("a")
	must(t, f.flushEach(1))
	equal(t, "the number of journal files before any is needed", len(d.journalFiles()), 0)
	must(t, f.flushEach(5))
	equal(t, "the synced offset after small flushes", f.Synced().End.Offset, 1)
	unsynced, age := d.Unsynced()
	equal(t, "what a power cut could take after them", unsynced+int64(age), 0)
	f.fill(5 + 2*mib/plainSize)
	unsynced, _ = d.Unsynced()
	equal(t, "what it could take after an append", unsynced, f.Size()-5*plainSize)
	_, err := f.Flush()
	must(t, err)
	equal(t, "the synced point after a large flush", f.Synced().End, f.End())
	must(t, f.flushEach(f.End().Offset+1))
	must(t, errors.Join(f.Close(), d.Close()))
	equal(t, "the synced point after Close", f.Synced().End, f.End())
	equal(t, "the number of journal files", len(d.journalFiles()), 0)
	for name := range files(t, f.dir) {
		if strings.HasSuffix(name, markerSuffix) {
			t.Errorf("%s is left", name)
		}
	}
}

func TestLogsShareTheJournalsSyncs(t *testing.T) {
	const logs = 20
	d := openJournaled(t, t.TempDir(), ample)
	var all []*fixture
	var names []string
	for i := range logs {
		names = append(names, fmt.Sprint(i))
		all = append(all, d.log(names[i]))
		must(t, all[i].flushEach(2))
	}
	var syncs atomic.Int32
	var flushing sync.WaitGroup
	undo := vfs.Interpose(func(c vfs.Change, do func() error) error {
		if c.Verb == vfs.OpSync {
			syncs.Add(1)
		}
		return do()
	})
	for _, f := range all {
		flushing.Go(func() {
			if err := f.flushEach(12); err != nil {
				t.Error(err)
			}
		})
	}
	flushing.Wait()
	undo()
	if syncs.Load() >= logs*10 {
		t.Errorf("%d flushes have taken %d syncs", logs*10, syncs.Load())
	}
	restarted := openJournaled(t, d.afterPowerCut(names...), ample)
	equal(t, "the number of journal files after the replay", len(restarted.journalFiles()), 0)
	for _, name := range names {
		restarted.log(name).holds(0, 12)
	}
}

func TestLogThatCannotBeSyncedKeepsItsRecordsAndHoldsUpNoOther(t *testing.T) {
	d := openJournaled(t, t.TempDir(), journal.Sizes{First: 16 << 10, Max: 16 << 10})
	bad, good := d.log("bad"), d.log("good")
	must(t, bad.flushEach(3))
	undo := failChanges(t, vfs.OpSync, bad.dir, syscall.EIO)
	must(t, good.flushEach(40)) // which would fill the journal several times
	wantError(t, bad.Close(), ErrFailed)
	undo()
	_, err := Open(bad.options)
	wantError(t, err, ErrFailed)
	must(t, good.Close())
	wantError(t, d.Close(), ErrClosed)
	restarted := openJournaled(t, d.afterPowerCut("bad"), ample)
	restarted.log("bad").holds(0, 3)
	restarted.log("good").holds(0, 40)
}

func TestLogThatCannotBeReplayedKeepsItsRecordsAndHoldsUpNoOther(t *testing.T) {
	first := openJournaled(t, t.TempDir(), ample)
	must(t, errors.Join(first.log("bad").flushEach(4), first.log("good").flushEach(4)))
	path := first.afterPowerCut("bad", "good")
	undo := failChanges(t, vfs.OpWrite, filepath.Join(path, "bad"), syscall.ENOSPC)
	wantError(t, ReplayJournal(path), syscall.ENOSPC)
	d := openJournaled(t, path, ample)
	_, err := Open(d.options("bad"))
	wantError(t, err, syscall.ENOSPC)
	good := d.log("good")
	good.holds(0, 4)
	must(t, good.Truncate(2, good.store))
	must(t, errors.Join(good.Close(), d.Close()))

	d = openJournaled(t, path, ample)
	d.log("good").holds(0, 2) // although the journal that has its old records is still there
	undo()
	d.log("bad").holds(0, 4)
	must(t, d.Close())
	equal(t, "the number of journal files", len(d.journalFiles()), 0)
}

func TestFlushGoesOnWithoutAJournal(t *testing.T) {
	for name, verb := range map[string]vfs.Verb{"journal.": vfs.OpWrite, markerSuffix: vfs.OpCreate} {
		d := openJournaled(t, t.TempDir(), ample)
		f := d.log("a")
		undo := failChanges(t, verb, name, syscall.ENOSPC)
		must(t, f.flushEach(4))
		undo()
		equal(t, "the synced offset", f.Synced().End.Offset, 4)
		equal(t, "the number of journal files", len(d.journalFiles()), 0)
	}
}

func TestDamageToTheJournalIsReported(t *testing.T) {
	t.Parallel()
	first := openJournaled(t, t.TempDir(), ample)
	must(t, first.log("a").flushEach(5))
	path := first.afterPowerCut("a")
	for _, file := range first.journalFiles() {
		overwrite(t, filepath.Join(path, filepath.Base(file)), 4096+100, 0xff) // in the second frame
	}
	must(t, ReplayJournal(path)) // which must leave the broker to find it too
	f := openJournaled(t, path, ample).log("a")
	f.holds(0, 2)
	equal(t, "the report of damage", f.damaged, true)
}

func TestKeyNamesOnlyAMarkerInsideTheDirectory(t *testing.T) {
	for key, want := range map[string]bool{
		"partitions/a-0/" + markerName(7): true, "../" + markerName(7): false, "/" + markerName(7): false,
		"a/next.log": false, "a/next.-7.X.journaled": false, "": false,
	} {
		if base, ok := parseMarker(key); ok != want || ok && base != 7 {
			t.Errorf("%q gives %d and %v", key, base, ok)
		}
	}
}

func TestFlushRunsBesideAppendsSyncsAndTruncations(t *testing.T) {
	t.Parallel()
	const end = 150
	d := openJournaled(t, t.TempDir(), journal.Sizes{First: 8 << 10, Max: 16 << 10})
	options := d.options("a")
	options.Limits.SegmentBytes = 40 * plainSize
	f := openFixture(t, options)
	appended := make(chan struct{}, 1)
	var others sync.WaitGroup
	for range 2 {
		others.Go(func() {
			for range appended {
				if _, err := f.Flush(); err != nil {
					t.Error(err)
				}
				d.Unsynced()
			}
		})
	}
	for at := batch.Offset(1); at <= end; at++ {
		f.fill(at)
		appended <- struct{}{}
		switch at % 50 {
		case 20:
			f.sync()
		case 35:
			must(t, f.Truncate(Ordinal(at-10), f.store))
			if flushed := f.Flushed(); flushed.Offset > at-10 {
				t.Errorf("after a truncation to offset %d, Flushed is %+v", at-10, flushed)
			}
		}
	}
	close(appended)
	others.Wait()
	equal(t, "Flushed", f.Flushed(), f.End())
	openFixture(t, openJournaled(t, d.afterPowerCut(), ample).options("a")).holds(0, end)
}
