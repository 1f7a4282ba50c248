//go:build !portable

package log

import (
	"errors"
	"io"
	"math"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// BenchmarkReplay sends 1 GiB of 16 KiB batches over loopback, in fetches of 1 MiB, with the check and without.
func BenchmarkReplay(b *testing.B) {
	dir := b.TempDir()
	disk, err := OpenDisk(dir, &Cache{tuning: Tuning{ReadAheadBytes: 8 * mib}}, zerolog.Nop())
	must(b, err)
	defer disk.Close()
	limits := Limits{SegmentBytes: math.MaxInt32, SegmentMillis: math.MaxInt64, IndexBytes: 10 * mib, IndexIntervalBytes: 4096}
	l, err := Open(Options{Dir: dir, Disk: disk, Limits: limits, Logger: zerolog.Nop()})
	must(b, err)
	defer l.Close()
	for l.Size() < 1<<30 {
		must(b, l.Append(makeBatch(l.End().Offset, plainEpoch, 16<<10, 0), 0))
	}
	_, err = l.Sync()
	must(b, err)
	v, err := l.segments.pinOffset(0)
	must(b, err)
	defer v.release()
	v.s.pages.ResetLocked(l.Size())

	for _, source := range []string{"cache", "disk"} {
		b.Run(source, func(b *testing.B) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			socket := discardingSocket(b)
			elapsed, cpu := map[bool]time.Duration{}, map[bool]time.Duration{}
			for b.Loop() {
				for _, checked := range []bool{false, true} { // in turn, since a machine's speed drifts
					if source == "disk" {
						vfs.Evict(v.file)
					}
					began, cpuBefore := time.Now(), threadCPU(b)
					replay(b, l, socket, checked)
					elapsed[checked] += time.Since(began)
					cpu[checked] += threadCPU(b) - cpuBefore
				}
			}
			gigabytes := float64(l.Size()) * float64(b.N) / 1e9
			for checked, name := range map[bool]string{false: "unchecked", true: "checked"} {
				b.ReportMetric(1000*gigabytes/elapsed[checked].Seconds(), name+"-MB/s")
				b.ReportMetric(cpu[checked].Seconds()/gigabytes, name+"-cpu-s/GB")
			}
		})
	}
}

func replay(b *testing.B, l *Log, socket net.Conn, checked bool) {
	bounds := Bounds{Limit: l.End().Offset, MaxBytes: mib, AtLeastOne: true}
	for at := batch.Offset(0); at < bounds.Limit; {
		var span Span
		var err error
		if checked {
			span, err = l.VerifiedSpan(at, bounds, plainEpochs)
		} else {
			span, err = l.Span(at, bounds)
		}
		must(b, errors.Join(err, vfs.Send(socket, nil, span.Range)))
		at = span.End.Offset
		span.Release()
	}
}

func threadCPU(b *testing.B) time.Duration {
	var usage unix.Rusage
	must(b, unix.Getrusage(unix.RUSAGE_THREAD, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func discardingSocket(b *testing.B) net.Conn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	defer listener.Close()
	sender, err := net.Dial("tcp", listener.Addr().String())
	must(b, err)
	receiver, err := listener.Accept()
	must(b, err)
	var reader errgroup.Group
	reader.Go(func() (err error) {
		for buf := make([]byte, mib); err == nil; {
			_, err = receiver.Read(buf)
		}
		return err
	})
	b.Cleanup(func() {
		must(b, sender.Close())
		wantError(b, reader.Wait(), io.EOF)
		must(b, receiver.Close())
	})
	return sender
}

func TestAnEvictionCostsOnlyTheCheckOfWhatWasEvicted(t *testing.T) {
	f := idleDisk(t, t.TempDir(), Tuning{}).log("partition", 1<<30)
	for f.Size() < 6*mib {
		f.write(64 << 10)
	}
	f.sync()
	v, err := f.segments.pinOffset(0)
	must(t, err)
	defer v.release()
	cached := func(from, to int64) bool {
		return vfs.AllCached(vfs.Range{File: v.file, Position: from, Length: to - from})
	}
	vfs.Drop(vfs.Range{File: v.file, Position: 2 * mib, Length: 2 * mib})
	if cached(2*mib, 4*mib) {
		t.Skip("this file system keeps its pages, or does not say")
	}
	v.pages().NoteEvictions(2*mib, 2*mib+1)
	equal(t, "whether what read-ahead may bring back is hot", v.s.pages.IsHot(3*mib, 4*mib), false)
	// The kernel may reclaim more for reasons of its own.
	for _, from := range []int64{0, 5 * mib} {
		equal(t, "whether cached records have stopped being hot", cached(from, from+mib) && !v.s.pages.IsHot(from, from+mib), false)
	}
}

func TestAnEvictionIsNoticedAsFarAsTheDeviceReadsAhead(t *testing.T) {
	f := idleDisk(t, t.TempDir(), Tuning{}).log("partition", 1<<30)
	f.disk.readAheadBytes = 8 * mib
	for f.Size() < 22*mib {
		f.write(mib)
	}
	f.sync()
	v, err := f.segments.pinOffset(0)
	must(t, err)
	defer v.release()
	vfs.Evict(v.file)
	if vfs.Cached(v.file, 0) || vfs.Cached(v.file, 21*mib) {
		t.Skip("this file system keeps its pages, or does not say")
	}
	v.pages().NoteEvictions(0, 1)
	equal(t, "whether what read-ahead may bring back is hot", v.s.pages.IsHot(21*mib, 21*mib+1), false)
}
