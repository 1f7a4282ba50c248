// Package iobench measures the ways in which a host can move a broker's bytes: from a file to a
// socket, and from memory to files.
//
// Each file is unlinked as soon as it is made, so the kernel takes its space back however the
// process ends. Only one case's files exist at a time.
package iobench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"millrace/internal/vfs"
)

const (
	spareDescriptors = 32
	// fileOverhead allows for an inode, an extent block and a partly used data block.
	fileOverhead = 16 << 10
)

// Options bound a run. Size must be at least Files times Block.
type Options struct {
	Dir      string
	Size     int64         // the most bytes on disk at any time
	Block    int64         // the bytes of one write to a file
	Files    int           // how many files the many-file cases use
	Time     time.Duration // how long a case may go on
	KeepFree int64         // the bytes that must stay free for others
	// Progress is called before each case.
	Progress func(done, total int, name string)
}

// Result is the outcome of one case. A call is one chunk sent, or one block written and, if the
// case says so, synced.
type Result struct {
	Name           string  `json:"name"`
	Bytes          int64   `json:"bytes"`
	Calls          int     `json:"calls"`
	Seconds        float64 `json:"seconds"`
	BytesPerSecond float64 `json:"bytes_per_second"`
	CPUSeconds     float64 `json:"cpu_seconds"` // of the sending or writing thread alone
	P50Seconds     float64 `json:"p50_seconds"`
	P99Seconds     float64 `json:"p99_seconds"`
	MaxSeconds     float64 `json:"max_seconds"`
	// FlushSeconds is how long the disk then took to catch up with writes that were not synced.
	FlushSeconds float64 `json:"flush_seconds"`
}

type benchmark struct {
	name string
	run  func(context.Context, Options) (Result, error)
}

// Run measures every case in turn. The sends come first: their file warms the memory that the
// writes will use, which on a virtual machine is several times slower when first touched.
func Run(ctx context.Context, o Options) ([]Result, error) {
	if err := o.checkRoom(); err != nil {
		return nil, err
	}
	benchmarks := slices.Concat(sendBenchmarks(), writeBenchmarks(o.Files))
	var results []Result
	for i, b := range benchmarks {
		o.Progress(i, len(benchmarks), b.name)
		result, err := b.run(ctx, o)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", b.name, err)
		}
		result.Name = b.name
		results = append(results, result)
	}
	return results, nil
}

func (o Options) checkRoom() error {
	free, _, err := vfs.Space(o.Dir)
	if err != nil {
		return fmt.Errorf("cannot use the directory: %w; choose another with --dir", err)
	}
	probe, err := o.create()
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w; choose another directory with --dir", o.Dir, errors.Unwrap(err))
	}
	_ = probe.Close() // nothing in these files is wanted
	if need := o.Size + int64(o.Files)*fileOverhead; free-need < o.KeepFree {
		return fmt.Errorf("%s has %s free, and the run needs %s with %s left over; lower --size or --keep-free, or choose another --dir",
			o.Dir, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(need)), humanize.IBytes(uint64(o.KeepFree)))
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return os.NewSyscallError("getrlimit", err)
	}
	if uint64(o.Files+spareDescriptors) > limit.Cur {
		return fmt.Errorf("%d files do not fit in the limit of %d open files; lower --files or raise 'ulimit -n'", o.Files, limit.Cur)
	}
	return nil
}

// create makes a file that has no name. For the moment that it has one, the dot keeps a broker from
// taking it for a stranger's data.
func (o Options) create() (*os.File, error) {
	f, err := os.CreateTemp(o.Dir, ".millrace-bench-*")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// noise is bytes that no file system or disk can compress.
func noise(n int64) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}

// measure times calls that move size bytes each, until the count is reached or the time is up.
func measure(ctx context.Context, limit time.Duration, count int, size int64, call func(i int) error) (Result, error) {
	runtime.LockOSThread() // so that the thread's clock counts this goroutine and no other
	defer runtime.UnlockOSThread()
	latencies := make([]time.Duration, 0, count)
	cpu, began := threadTime(), time.Now()
	var elapsed time.Duration
	for i := 0; i < count && elapsed < limit; i++ {
		if err := ctx.Err(); err != nil {
			return Result{}, err
		}
		if err := call(i); err != nil {
			return Result{}, err
		}
		now := time.Since(began)
		latencies, elapsed = append(latencies, now-elapsed), now
	}
	cpu = threadTime() - cpu
	slices.Sort(latencies)
	calls := len(latencies)
	bytes := int64(calls) * size
	return Result{
		Bytes: bytes, Calls: calls, Seconds: elapsed.Seconds(), CPUSeconds: cpu.Seconds(),
		BytesPerSecond: float64(bytes) / max(elapsed, 1).Seconds(),
		P50Seconds:     latencies[calls/2].Seconds(),
		P99Seconds:     latencies[calls*99/100].Seconds(),
		MaxSeconds:     latencies[calls-1].Seconds(),
	}, nil
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}
