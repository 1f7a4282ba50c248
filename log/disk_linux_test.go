//go:build !portable

package log

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"millrace/internal/vfs"
	"millrace/log/pagecache"
)

// cacheState describes a range of the first segment in the page cache, in whole MiB.
func (f *fixture) cacheState(from, to int64) (cached, dirty int64) {
	file, err := os.Open(f.path(0, logSuffix))
	must(f.t, err)
	defer func() { must(f.t, file.Close()) }()
	var stat unix.Cachestat_t
	if err := unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{Off: uint64(from), Len: uint64(to - from)}, &stat, 0); err != nil {
		fmt.Fprintf(os.Stderr, "SKIPPING %s: cachestat: %v\n", f.t.Name(), err)
		f.t.Skip(err)
	}
	page := int64(os.Getpagesize())
	return int64(stat.Cache) * page / mib, int64(stat.Dirty) * page / mib
}

// drain does the write-behind that is queued.
func (d *testDisk) drain() {
	ctx, cancel := context.WithCancel(d.t.Context())
	cancel()
	d.writeBehind(ctx)
}

func TestWriteBehindSendsWholeRunsAndMakesNothingDurable(t *testing.T) {
	d := idleDisk(t, mountImage(t, 64*mib), Tuning{WriteBehindBytes: 8 * mib, MaxBacklogBytes: 1 << 30})
	long, short := d.log("long", 1<<30), d.log("short", 1<<30)
	long.write(9 * mib)
	short.write(mib)
	equal(t, "the length of the queue", len(d.mu.queue), 1)
	d.drain()
	_, dirty := long.cacheState(0, 8*mib)
	equal(t, "the dirty part of the run", dirty, 0)
	equal(t, "the backlog", d.mu.backlog, short.Size())
	unsynced, _ := d.Unsynced()
	equal(t, "the unsynced bytes", unsynced, long.Size()+short.Size())
	equal(t, "the synced size", long.Synced().Size, 0)
}

func TestWritersWaitForADiskThatIsBehind(t *testing.T) {
	for name, fallBehind := range map[string]func(*fixture){
		"by bytes": func(f *fixture) { f.write(9000) },
		"by time":  func(f *fixture) { time.Sleep(2 * maxQueueWait); f.write(1) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := idleDisk(t, t.TempDir(), Tuning{WriteBehindBytes: 1000, MaxBacklogBytes: 10_000})
				f := d.log("partition", 1<<30)
				f.write(2000)
				d.Throttle(nil)
				fallBehind(f)
				passed, cancel := make(chan struct{}, 2), make(chan struct{})
				for _, cancel := range []chan struct{}{nil, cancel} {
					go func() { d.Throttle(cancel); passed <- struct{}{} }()
				}
				for want, release := range []func(){func() {}, func() { close(cancel) }, d.drain} {
					release()
					synctest.Wait()
					equal(t, "the number of writers let through", len(passed), want)
				}
			})
		})
	}
}

func TestWritersGetHalfTheRateOfADiskThatIsBehind(t *testing.T) {
	d := idleDisk(t, t.TempDir(), Tuning{WriteBehindBytes: 1000, MaxBacklogBytes: 10_000})
	f := d.log("partition", 1<<30)
	f.write(100_000)
	equal(t, "whether writers wait at first", d.throttled.Load(), true)
	d.steppedWriteBack(&f.activity, 20_000)
	equal(t, "whether they wait after a step", d.throttled.Load(), false)
	f.write(9000)
	equal(t, "whether they wait within half of it", d.throttled.Load(), false)
	f.write(2000)
	equal(t, "whether they wait beyond that", d.throttled.Load(), true)
}

func TestWritersDoNotWaitForAWriteBackThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := idleDisk(t, t.TempDir(), Tuning{WriteBehindBytes: 1000, MaxBacklogBytes: 10_000})
		d.log("partition", 1<<30).write(20_000)
		d.mu.servedAt = time.Now()
		d.Throttle(nil)
		d.Throttle(nil)
		equal(t, "the wait of two writers", time.Since(d.mu.servedAt), stuckAfter)
	})
}

func TestUnsyncedAgeIsThatOfTheOldestByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := idleDisk(t, t.TempDir(), Tuning{})
		older, newer := d.log("older", mib), d.log("newer", mib)
		expect := func(wantBytes int64, wantAge time.Duration) {
			t.Helper()
			size, age := d.Unsynced()
			equal(t, "the unsynced bytes", size, wantBytes)
			equal(t, "their age", age, wantAge)
		}
		older.fill(1)
		time.Sleep(time.Second)
		older.fill(2)
		newer.fill(1)
		time.Sleep(time.Second)
		expect(3*plainSize, 2*time.Second)
		older.sync()
		expect(plainSize, time.Second)
		must(t, newer.Close())
		expect(0, 0)
	})
}

func TestManyLogsShareASyncWithinFewDescriptors(t *testing.T) {
	const open = 4
	d := idleDisk(t, mountImage(t, 64*mib), Tuning{SyncAllAbove: 1, MaxOpenSegments: open})
	var logs []*fixture
	for i := range 10 * open {
		f := d.log(fmt.Sprint(i), 4*plainSize)
		f.fill(10)
		logs = append(logs, f)
		if d.cache.OpenSegments() > open {
			t.Fatalf("%d segments are open", d.cache.OpenSegments())
		}
	}
	// With every slot taken, a sync of a log's own would never end.
	d.syncing.Add(1)
	for range parallelSyncs {
		d.syncSlots <- struct{}{}
	}
	var syncs errgroup.Group
	for _, f := range logs {
		syncs.Go(func() (err error) {
			f.options.Synced, err = f.Sync()
			return err
		})
	}
	must(t, syncs.Wait())
	for _, f := range logs {
		f.reopen()
		f.holds(0, 10)
		must(t, f.Close())
	}
	equal(t, "the open segments", d.cache.OpenSegments(), 0)
}

func TestFailedSharedSyncFailsOnlyLogsThatCannotCheckForThemselves(t *testing.T) {
	d := idleDisk(t, t.TempDir(), Tuning{MaxOpenSegments: 1})
	if !vfs.SyncfsWorks(d.dir) {
		t.Skip("here an unsynced segment is never closed")
	}
	closed, open := d.log("closed", mib), d.log("open", mib)
	closed.fill(1)
	open.fill(1)
	equal(t, "whether the first was closed", closed.segments.needsSyncfs && !open.segments.needsSyncfs, true)
	d.syncfsErr.Store(new(error(unix.EIO)))
	open.sync()
	_, err := closed.Sync()
	wantError(t, err, ErrFailed)
}

func TestColdReadersLeaveTheCacheAsTheyFoundIt(t *testing.T) {
	t.Run("by request", func(t *testing.T) { checkColdReaders(t, 4*mib, 4*mib) })
	t.Run("by the kernel", func(t *testing.T) { checkColdReaders(t, pagecache.KernelWindow, 8*mib) })
}

func checkColdReaders(t *testing.T, readAheadBytes, window int64) {
	const cold = 32 * mib
	const slack = 8 // MiB that the kernel may reclaim for reasons of its own
	f := idleDisk(t, mountImage(t, 128*mib), Tuning{ReadAheadBytes: readAheadBytes}).log("partition", 1<<30)
	for f.Size() < cold+pagecache.KeptBytes {
		f.write(mib / 4)
	}
	f.sync()
	file, err := os.Open(f.path(0, logSuffix))
	must(t, err)
	defer func() { must(t, file.Close()) }()
	replay := func() (cachedCold, cachedHot int64) {
		for next := f.Start().Offset; next < f.End().Offset; {
			span, err := f.Span(next, Bounds{Limit: everything.Limit, MaxBytes: mib / 2, AtLeastOne: true})
			must(t, err)
			equal(t, "whether the batch is intact", bytes.Equal(content(t, span), makeBatch(next, plainEpoch, mib/4, 0)), true)
			next = span.End.Offset
			span.Release()
		}
		cachedCold, _ = f.cacheState(0, cold)
		cachedHot, _ = f.cacheState(cold, cold+pagecache.KeptBytes)
		return cachedCold, cachedHot
	}
	if cachedCold, cachedHot := replay(); cachedCold < cold/mib-slack || cachedHot < pagecache.KeptBytes/mib-slack {
		t.Fatalf("a reader of cached pages left %d MiB of the old part and %d of the end", cachedCold, cachedHot)
	}
	vfs.Drop(vfs.Range{File: file, Length: cold})
	if cachedCold, cachedHot := replay(); cachedCold > 2*window/mib || cachedHot < pagecache.KeptBytes/mib-slack {
		t.Fatalf("a cold reader left %d MiB of the old part and %d of the end", cachedCold, cachedHot)
	}
	f.reopen() // forgets the reader
	_, err = file.ReadAt(make([]byte, mib), 0)
	must(t, err)
	if cachedCold, _ := replay(); cachedCold > 2*window/mib {
		t.Fatalf("a cold reader that began on a cached page left %d MiB of the old part", cachedCold)
	}
}

// readPaced reads a log to its end, and counts the bytes that come with a pacer.
func readPaced(t *testing.T, f *fixture, bounds Bounds, afterEach func()) (paced int64) {
	t.Helper()
	bounds.Limit, bounds.AtLeastOne = everything.Limit, true
	for next := f.Start().Offset; next < f.End().Offset; {
		span, err := f.Span(next, bounds)
		must(t, err)
		next = span.End.Offset
		if span.Pacer != nil {
			paced += span.Length
		}
		equal(t, "the span's length", int64(len(content(t, span))), span.Length)
		span.Release()
		afterEach()
	}
	return paced
}

func TestACatchUpKeepsItsPaceInTheCacheForAsMuchAsItReadFromTheDisk(t *testing.T) {
	d := idleDisk(t, mountImage(t, 64*mib), Tuning{ReadAheadBytes: pagecache.KernelWindow})
	old, recent := d.log("old", 1<<30), d.log("recent", 1<<30)
	for f, size := range map[*fixture]int64{old: 5 * mib, recent: 12 * mib} {
		for f.Size() < size {
			f.write(mib / 4)
		}
	}
	old.sync()
	file, err := os.Open(old.path(0, logSuffix))
	must(t, err)
	vfs.Evict(file)
	must(t, file.Close())
	pacedBytes := func(f *fixture, reader *CatchUp) int64 {
		return readPaced(t, f, Bounds{CanWait: true, CatchUp: reader}, func() {})
	}
	var catchUp, other CatchUp
	cold := pacedBytes(old, &catchUp)
	equal(t, "whether the old log came from the disk", cold > 3*mib, true)
	equal(t, "what is paced for another reader", pacedBytes(recent, &other), 0)
	equal(t, "what is paced from the cache", pacedBytes(recent, &catchUp), cold)
	equal(t, "what is paced after that", pacedBytes(recent, &catchUp), 0)
}

func TestOnlyReadersThatComeFromTheDiskAndCanWaitArePaced(t *testing.T) {
	const size = 8 * mib // all of it within the end that is never dropped
	f := idleDisk(t, mountImage(t, 64*mib), Tuning{ReadAheadBytes: 2 * mib}).log("partition", 1<<30)
	for f.Size() < size {
		f.write(mib / 4)
	}
	f.sync()
	file, err := os.Open(f.path(0, logSuffix))
	must(t, err)
	defer func() { must(t, file.Close()) }()
	afterFirstRead := func() {}
	pacedBytes := func(canWait bool) int64 {
		return readPaced(t, f, Bounds{MaxBytes: mib / 2, CanWait: canWait}, sync.OnceFunc(afterFirstRead))
	}
	equal(t, "what is paced from the cache", pacedBytes(true), 0)
	vfs.Evict(file)
	equal(t, "what is paced for a reader that cannot wait", pacedBytes(false), 0)
	vfs.Evict(file)
	if rest := f.Size() - pacedBytes(true); rest == 0 || rest > pagecache.TailBytes {
		t.Fatalf("%d bytes from the disk were not paced, where only the tail should not be", rest)
	}
	vfs.Evict(file)
	evicted := f.Size()
	afterFirstRead = func() {
		for f.Size() < 2*size {
			f.write(mib / 4)
		}
	}
	if paced := pacedBytes(true); paced < evicted || paced > evicted+mib/2 {
		t.Fatalf("%d bytes were paced, where %d came from the disk and the rest was written meanwhile", paced, evicted)
	}
}
