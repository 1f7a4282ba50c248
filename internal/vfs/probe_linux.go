//go:build !portable

package vfs

import (
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// UsesSendfile reports whether Send gives conn its ranges by sendfile.
func UsesSendfile(conn io.Writer) bool {
	_, ok := conn.(syscall.Conn)
	return ok
}

// A larger file is judged by so many evenly spread runs of bytes, which bounds the cost.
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
