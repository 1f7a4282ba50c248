//go:build !portable

package vfs

import (
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// UsesSendfile reports whether Send gives conn its ranges by sendfile.
func UsesSendfile(conn io.Writer) bool {
	_, ok := conn.(syscall.Conn)
	return ok
}

// A larger file is judged by so many evenly spread runs of pages, which bounds the cost.
const (
	sampleRuns  = 64
	samplePages = 64
)

// Resident is how many of a file's first bytes are in the page cache. It reads none of them. Above
// 4,096 pages it is an estimate.
func Resident(f *os.File, size int64) (int64, error) {
	if size == 0 {
		return 0, nil
	}
	data, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, pathError("mmap", f.Name(), err)
	}
	defer func() { _ = unix.Munmap(data) }() // it fails only for what is not a mapping
	pageSize := os.Getpagesize()
	pages := (len(data) + pageSize - 1) / pageSize
	var flags [samplePages]byte
	looked, found := 0, 0
	for first := 0; first < pages; first += max(samplePages, pages/sampleRuns) {
		n := min(samplePages, pages-first)
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&data[first*pageSize])), uintptr(n*pageSize), uintptr(unsafe.Pointer(&flags)))
		if errno != 0 {
			return 0, pathError("mincore", f.Name(), errno)
		}
		for _, flag := range flags[:n] {
			looked, found = looked+1, found+int(flag&1)
		}
	}
	return size * int64(found) / int64(looked), nil
}
