//go:build !portable

package log

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"millrace/index"
	"millrace/internal/vfs"
	"millrace/test/rig"
)

var preparing = Tuning{Preallocate: true, WarmIndexes: true, LockBytes: mib}

// testDisk is a Disk, and what it has logged.
type testDisk struct {
	*Disk
	t      *testing.T
	logged bytes.Buffer
}

func openDisk(t *testing.T, dir string, tuning Tuning) *testDisk {
	d := &testDisk{t: t}
	var err error
	d.Disk, err = OpenDisk(dir, NewCache(tuning, zerolog.Nop()), zerolog.New(zerolog.SyncWriter(&d.logged)))
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

// idleDisk does no background work unless the test asks.
func idleDisk(t *testing.T, dir string, tuning Tuning) *testDisk {
	d := openDisk(t, dir, tuning)
	d.stop()
	d.workers.Wait()
	return d
}

func (d *testDisk) log(name string, segmentBytes int64) *fixture {
	return openFixture(d.t, Options{
		Dir: filepath.Join(d.dir.Name(), name), Disk: d.Disk,
		Limits: Limits{SegmentBytes: segmentBytes, SegmentMillis: math.MaxInt64, IndexBytes: mib, IndexIntervalBytes: 4096},
	})
}

// mountImage returns the root of a small ext4 that only this process sees.
func mountImage(t *testing.T, size int64, options ...string) string {
	disk, err := rig.MountImage(t.TempDir(), size, options...)
	if err != nil {
		fmt.Fprintf(os.Stderr, "SKIPPING %s: %v\n", t.Name(), err)
		t.Skip(err)
	}
	t.Cleanup(func() { must(t, disk.Unmount()) })
	return disk.Path
}

// write appends one batch of about this size.
func (f *fixture) write(size int) {
	f.t.Helper()
	must(f.t, f.Append(makeBatch(f.End().Offset, plainEpoch, size, 0), time.Now().UnixMilli()))
}

// reserved is the whole MiB that the log's files take beyond their content.
func (f *fixture) reserved() (total int64) {
	paths, err := filepath.Glob(filepath.Join(f.dir, "*"+logSuffix))
	must(f.t, err)
	for _, path := range paths {
		info, err := os.Stat(path)
		must(f.t, err)
		total += max(0, vfs.Allocated(info)-info.Size())
	}
	return total / mib
}

func (f *fixture) spareFiles() int {
	paths, err := filepath.Glob(filepath.Join(f.dir, tempName+".*"))
	must(f.t, err)
	return len(paths)
}

func TestReservationFollowsTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDisk(t, t.TempDir(), preparing)
		fast, slow, trickle := d.log("fast", 1<<30), d.log("slow", 1<<30), d.log("trickle", 1<<30)
		for range time.Second / prepareInterval {
			fast.write(mib)
			slow.write(mib / 5)
			trickle.write(1000)
			time.Sleep(prepareInterval)
			synctest.Wait()
		}
		if fast, slow := fast.reserved(), slow.reserved(); fast < 8 || fast > 20 || slow < 1 || slow > 4 {
			t.Errorf("%d MiB are reserved at 20 MiB/s, and %d at 4", fast, slow)
		}
		equal(t, "the reservation of a trickle", trickle.reserved(), 0)
		time.Sleep(2 * quietAfter)
		synctest.Wait()
		equal(t, "the reservation of idle logs", fast.reserved()+slow.reserved(), 0)
		equal(t, "the number of busy logs", len(d.mu.preparing), 0)
	})
}

func TestASlowLogsIndexGetsRoomBeforeAnAppendNeedsIt(t *testing.T) {
	for _, c := range []struct {
		warm                bool
		batches, batchBytes int
		indexBytes          int64
	}{{true, 600, 5000, 16 << 10}, {false, 600, 5000, 16 << 10}, {true, 4, 600_000, 4 << 10}} {
		synctest.Test(t, func(t *testing.T) {
			d := openDisk(t, t.TempDir(), Tuning{WarmIndexes: c.warm, HoldEntries: true})
			f := d.log("partition", 1<<30)
			size := func() int64 {
				info, err := os.Stat(f.path(0, index.OffsetSuffix))
				if errors.Is(err, fs.ErrNotExist) {
					return 0
				}
				must(t, err)
				return info.Size()
			}
			byAppends, lingered := 0, 0
			for range c.batches {
				before := size()
				f.preparer.mu.Lock() // keeps the preparer out
				f.write(c.batchBytes)
				if size() != before {
					byAppends++
				}
				f.preparer.mu.Unlock()
				time.Sleep(time.Second)
				synctest.Wait()
				if f.preparer.prepared != nil && f.Size() < busyBytes {
					lingered++
				}
			}
			equal(t, "the size of the index", size(), c.indexBytes)
			equal(t, "whether appends had to make room", byAppends > 0, !c.warm)
			equal(t, "the seconds for which a log that was never busy was looked at", lingered, 0)
		})
	}
}

func TestAnIndexIsWarmedAgainOnlyWhenItMayBeCold(t *testing.T) {
	f := idleDisk(t, t.TempDir(), preparing).log("partition", 1<<30)
	f.fill(1)
	for _, step := range []struct {
		after string
		do    func()
		again bool
	}{
		{"the first batch", func() {}, true},
		{"a small batch", func() { f.write(1000) }, false},
		{"most of what was expected", func() { f.write(3 * mib) }, true},
		{"a small batch and a sync", func() { f.write(1000); f.sync() }, true},
		{"a roll", func() { f.RollBelow(f.End().Offset); f.write(1000) }, true},
	} {
		before := f.preparer.warmed
		step.do()
		f.prepareAt(4 * mib)
		equal(t, "whether it is warmed after "+step.after, f.preparer.warmed != before, step.again)
	}
}

func TestNothingLocksTheActiveSegmentWhileTheDiskSyncs(t *testing.T) {
	d := idleDisk(t, t.TempDir(), preparing)
	f := d.log("partition", 1<<30)
	f.fill(1)
	d.syncing.Add(1)
	f.prepareAt(8 * mib)
	equal(t, "what is reserved during a sync", f.reserved(), 0)
	d.syncing.Add(-1)
	f.prepareAt(8 * mib)
	equal(t, "whether anything is reserved after it", f.reserved() > 0, true)
}

func TestRollAdoptsTheSpare(t *testing.T) {
	f := idleDisk(t, t.TempDir(), preparing).log("partition", 20*plainSize)
	f.fill(20)
	f.prepareAt(4 * mib)
	prepared := map[string]fs.FileInfo{}
	for _, suffix := range []string{logSuffix, index.OffsetSuffix, index.TimeSuffix} {
		info, err := os.Stat(filepath.Join(f.dir, tempName+suffix))
		must(t, err)
		prepared[suffix] = info
	}
	f.SetLimits(Limits{SegmentBytes: 20 * plainSize, SegmentMillis: math.MaxInt64, IndexBytes: mib})
	f.fill(30)
	for suffix, info := range prepared {
		now, err := os.Stat(f.path(20, suffix))
		must(t, err)
		equal(t, "whether the prepared "+suffix+" is in use", os.SameFile(info, now), true)
	}
	equal(t, "the number of spare files", f.spareFiles(), 0)
	f.sync()
	f.reopen()
	idx, err := index.Open(f.Log.dir.prefix(20), f.segments.all[1].salt())
	must(t, err)
	last, err := idx.ByOffset(9)
	must(t, errors.Join(err, idx.Close()))
	equal(t, "the last indexed offset", last.Offset, 9)
	f.holds(0, 30)
}

func TestReservedBlocksAreGivenBack(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"when idle": func(f *fixture) { f.prepareAt(0) },
		"at close":  func(f *fixture) { must(f.t, f.Close()) },
		"after a crash": func(f *fixture) {
			f.preparer.spare.discard(filepath.Join(f.t.TempDir(), "elsewhere")) // its files stay
			f.preparer.spare, f.preparer.adopted, f.preparer.prepared = nil, nil, nil
			f.reopen()
		},
		"by a segment that came and went between two looks": func(f *fixture) {
			for range 2 {
				f.RollBelow(f.End().Offset)
				f.write(1)
			}
			f.prepareAt(0)
		},
		"by a segment that began as the log fell idle": func(f *fixture) {
			f.RollBelow(f.End().Offset)
			f.prepareAt(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := idleDisk(t, t.TempDir(), preparing).log("partition", 4*mib)
			f.fill(10)
			f.prepareAt(16 * mib)
			equal(t, "the reservation", f.reserved(), 7)
			end(f)
			equal(t, "the reservation", f.reserved(), 0)
			equal(t, "the number of spare files", f.spareFiles(), 0)
			f.reopen()
			equal(t, "whether the records are intact", bytes.HasPrefix(readFrom(t, f.Log, 0), plain(0, 10)), true)
		})
	}
}

func TestPreallocationThatCannotBeDone(t *testing.T) {
	for warning, options := range map[string][]string{"cannot reserve space": {"-O", "^extent,^64bit"}, "too full to prepare": nil} {
		t.Run(warning, func(t *testing.T) {
			d := idleDisk(t, mountImage(t, 16*mib, options...), preparing)
			f := d.log("partition", 32*mib)
			for range 3 {
				f.fill(f.End().Offset + 20)
				f.prepareAt(64 * mib)
				equal(t, "the reservation", f.reserved(), 0)
			}
			equal(t, "the number of warnings", strings.Count(d.logged.String(), warning), 1)
			other := d.log("other", 32*mib)
			other.write(4 * mib)
			other.sync()
			f.sync()
			f.reopen()
			f.holds(0, 60)
		})
	}
}

func TestPreparingRunsBesideEverything(t *testing.T) {
	tuning := preparing
	tuning.WriteBehindBytes, tuning.MaxBacklogBytes, tuning.MaxOpenSegments, tuning.ReadAheadBytes = 1, 1, 2, mib
	d := openDisk(t, t.TempDir(), tuning)
	f := d.log("partition", 10*plainSize)
	must(t, alongside(func() (err error) {
		for next := f.End().Offset; next < 300 && err == nil; next += 3 {
			d.Throttle(nil)
			err = f.Append(plain(next, next+3), 0)
		}
		return err
	}, func() error {
		f.prepareAt(4 * mib)
		f.prepareAt(4 * mib)
		f.prepareAt(0)
		return readPlain(f.Log, f.End().Offset)
	}, func() error {
		_, err := f.Sync()
		return err
	}))
	f.sync()
	f.reopen()
	f.holds(0, 300)
}
