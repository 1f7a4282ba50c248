//go:build !linux || portable

package vfs

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

func datasync(f *os.File) error { return f.Sync() }

// SyncfsWorks is false: there is no such call here.
func SyncfsWorks(*os.File) bool { return false }

func syncfs(f *os.File) error { return pathError("syncfs", f.Name(), errors.ErrUnsupported) }

func grow(f *os.File, from, to int64) error { return writeZeros(f, from, to) }

// CacheID is empty: here it cannot be known whether the page cache has survived.
func CacheID(string) string { return "" }

// UsesSendfile is false here.
func UsesSendfile(io.Writer) bool { return false }

func send(conn io.Writer, head []byte, r Range) error { return sendByCopy(conn, head, r) }

// peerClosed sees the close only when no unread input precedes it.
func peerClosed(socket int) bool {
	n, _, err := unix.Recvfrom(socket, make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return err == nil && n == 0 || errors.Is(err, unix.ECONNRESET)
}

// FileID tells a file from its copies on one file system.
func FileID(path string) (string, error) { return inodeOf(path) }

// IsLastReference is false: here it cannot be known.
func IsLastReference(*os.File) bool { return false }
