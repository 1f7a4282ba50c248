//go:build !portable

package vfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Reserve allocates blocks past a file's end, and leaves its size alone. Truncating it to its size
// gives them back. The error is errors.ErrUnsupported on a file system that cannot.
func Reserve(f *os.File, position, length int64) error {
	return fileChange(OpAllocate, f).run(func() error {
		err := retry(func() error { return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, position, length) })
		return pathError("fallocate", f.Name(), err)
	})
}

// StartWriteBack sends a range to the disk, and waits only for room in the disk's queue. It makes
// nothing durable, and leaves any error for the next sync to report.
func StartWriteBack(r Range) {
	_ = unix.SyncFileRange(int(r.File.Fd()), r.Position, r.Length, unix.SYNC_FILE_RANGE_WRITE)
}

// ReadAhead starts to bring a range into the page cache.
func ReadAhead(r Range) {
	size := int64(512 << 10) // the kernel shortens each request to what the device takes at once
	if r.Pacer != nil {
		size = StepBytes
	}
	for step := range r.Steps(size) {
		_ = unix.Fadvise(int(r.File.Fd()), step.Position, step.Length, unix.FADV_WILLNEED) // it is only advice
	}
}

// WidenReadAhead doubles the window of the kernel's own read-ahead, for as long as the file is open.
func WidenReadAhead(f *os.File) { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_SEQUENTIAL) } // it is only advice

// DeviceReadAhead is the window of the kernel's own read-ahead on a file's device, or 0 where that cannot be known.
func DeviceReadAhead(f *os.File) int64 {
	var stat unix.Statx_t
	if unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, 0, &stat) != nil {
		return 0
	}
	for _, dir := range []string{"/sys/class/bdi/%d:%d", "/sys/dev/block/%d:%d/../queue"} { // a partition's window is its disk's
		text, _ := os.ReadFile(fmt.Sprintf(dir+"/read_ahead_kb", stat.Dev_major, stat.Dev_minor))
		if kiB, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32); err == nil {
			return kiB << 10
		}
	}
	return 0
}

// Drop takes a range's clean pages out of the page cache.
func Drop(r Range) {
	for step := range r.Steps(LargestFolio) {
		_ = unix.Fadvise(int(r.File.Fd()), step.Position, step.Length, unix.FADV_DONTNEED) // it is only advice
	}
}

// Evict drops all of a file's clean pages from the page cache.
func Evict(f *os.File) { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) }

// YieldCPU lets the threads that wait for this one's processor run first.
func YieldCPU() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Cached reports whether a byte of a file is in the page cache, and true where that cannot be known.
func Cached(f *os.File, position int64) bool {
	var stat unix.Cachestat_t
	if unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{Off: uint64(position), Len: 1}, &stat, 0) == nil {
		return stat.Cache > 0
	}
	_, err := unix.Preadv2(int(f.Fd()), [][]byte{{0}}, position, unix.RWF_NOWAIT)
	return !errors.Is(err, unix.EAGAIN)
}

// AllCached reports whether every page of a range is in the page cache. Before Linux 6.5 it looks only at both ends.
func AllCached(r Range) bool {
	first, last, pageSize := r.Position, r.Position+r.Length-1, int64(os.Getpagesize())
	var stat unix.Cachestat_t
	if unix.Cachestat(uint(r.File.Fd()), &unix.CachestatRange{Off: uint64(first), Len: uint64(r.Length)}, &stat, 0) != nil {
		return Cached(r.File, last) && Cached(r.File, first)
	}
	return int64(stat.Cache) > last/pageSize-first/pageSize
}

// Prefault maps pages now, inside a system call. A fault later would stall one of Go's scheduler
// threads, with no hand-off. The data must begin a page.
func Prefault(data []byte, forWriting bool) {
	advice := unix.MADV_POPULATE_READ
	if forWriting {
		advice = unix.MADV_POPULATE_WRITE
	}
	_ = unix.Madvise(data, unix.MADV_WILLNEED) // both are only advice
	_ = unix.Madvise(data, advice)
}

// Memory is the size of the machine's memory, or the limit of this process's control group if that is lower.
var Memory = sync.OnceValue(func() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return assumedMemory
	}
	total := int64(info.Totalram) * int64(info.Unit)
	groups, _ := os.ReadFile("/proc/self/cgroup") // without it there is no limit to find
	for line := range strings.Lines(string(groups)) {
		for marker, place := range map[string][2]string{"::": {"", "memory.max"}, ":memory:": {"memory", "memory.limit_in_bytes"}} {
			_, group, found := strings.Cut(strings.TrimSpace(line), marker)
			for ; found; group, found = filepath.Dir(group), len(group) > 1 {
				text, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", place[0], group, place[1]))
				if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
					total = min(total, limit)
				}
			}
		}
	}
	return total
})

// MemoryIsKnown says that Memory is no guess.
const MemoryIsKnown = true

// BypassCache sends a file's writes straight to the disk, if its file system can. They still need a sync.
func BypassCache(f *os.File) {
	var stat unix.Statx_t
	err := unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat)
	if err == nil && max(stat.Dio_mem_align, stat.Dio_offset_align) > DirectAlignment {
		return
	}
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT) // a refusal leaves them going through the page cache
}

// Resident looks at no more than sampleRuns evenly spread runs of a file, which bounds its cost.
const (
	sampleRuns  = 64
	sampleBytes = 256 << 10
)

// Resident is how many of a file's first bytes are in the page cache. It neither reads nor maps them.
// Above 16 MiB it is an estimate. Before Linux 6.5 the error is errors.ErrUnsupported.
func Resident(f *os.File, size int64) (int64, error) {
	pageSize := int64(os.Getpagesize())
	var looked, found int64
	for at := int64(0); at < size; at += max(1, size/sampleRuns/sampleBytes) * sampleBytes {
		length := min(sampleBytes, size-at)
		var stat unix.Cachestat_t
		if err := unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{Off: uint64(at), Len: uint64(length)}, &stat, 0); err != nil {
			return 0, pathError("cachestat", f.Name(), err)
		}
		looked, found = looked+length, found+min(length, int64(stat.Cache)*pageSize)
	}
	return size * found / max(looked, 1), nil
}
