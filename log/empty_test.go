package log

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/rs/zerolog"
)

func TestEmptyLogHasNoDirectoryUntilItsFirstBatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for range 2 {
		f.sync()
		_, err := f.Flush()
		must(t, err)
		must(t, f.Append(nil, 0))
		must(t, f.Truncate(0, f.store))
		must(t, f.DeleteBefore(0))
		must(t, f.ReleaseIdle())
		f.reopen()
	}
	report, err := VerifyDir(DirOptions{Dir: f.dir, Synced: f.options.Synced, EpochAt: anyEpoch})
	must(t, err)
	equal(t, "the number of faults", len(report.Faults), 0)
	_, err = os.Stat(f.dir)
	wantError(t, err, fs.ErrNotExist)

	f.fill(6)
	f.reopen() // with no synced point that tells of the directory
	f.holds(0, 6)
}

func TestClosedLogMakesNoDirectory(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	must(t, f.Close())
	wantError(t, f.Append(plain(0, 1), 0), ErrClosed)
	_, err := os.Stat(f.dir)
	wantError(t, err, fs.ErrNotExist)
}

// A disk that has been unmounted leaves a mount point, below which records would go to the wrong file system.
func TestFirstBatchNeedsTheParentDirectory(t *testing.T) {
	t.Parallel()
	options := newFixture(t).options
	parent := filepath.Join(t.TempDir(), "partitions")
	options.Dir = filepath.Join(parent, "partition")
	f := openFixture(t, options)
	wantError(t, f.Append(plain(0, 1), 0), fs.ErrNotExist)
	must(t, os.Mkdir(parent, 0o700))
	f.fill(1)
	f.holds(0, 1)
}

func TestLogThatBeganEmptyUsesTheJournal(t *testing.T) {
	t.Parallel()
	options := newFixture(t).options
	disk, err := OpenDisk(filepath.Dir(options.Dir), new(Cache), zerolog.Nop())
	must(t, err)
	t.Cleanup(func() { must(t, disk.Close()) })
	options.Disk = disk
	f := openFixture(t, options)
	for range 2 {
		f.fill(f.End().Offset + 1)
		_, err := f.Flush()
		must(t, err)
	}
	equal(t, "the flushed offset", f.Flushed().Offset, 2)
	equal(t, "the synced offset", f.Synced().End.Offset, 1)
}
