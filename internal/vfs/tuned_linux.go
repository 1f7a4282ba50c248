//go:build !portable

package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func datasync(f *os.File) error {
	return pathError("fdatasync", f.Name(), retry(func() error { return unix.Fdatasync(int(f.Fd())) }))
}

func grow(f *os.File, from, to int64) error {
	if from == to {
		return nil // fallocate refuses a length of zero
	}
	err := retry(func() error { return unix.Fallocate(int(f.Fd()), 0, from, to-from) })
	if errors.Is(err, unix.EOPNOTSUPP) {
		return writeZeros(f, from, to)
	}
	return pathError("fallocate", f.Name(), err)
}

// CacheID names the page cache behind a file: this boot, this mount, and its inode and birth time. While
// the id is unchanged, bytes written but not synced are still there. It is empty where that cannot be known.
func CacheID(path string) string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	var stat unix.Statx_t
	err = unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID_UNIQUE|unix.STATX_INO|unix.STATX_BTIME, &stat)
	if err != nil || stat.Mask&unix.STATX_MNT_ID_UNIQUE == 0 {
		return ""
	}
	return fmt.Sprintf("%s/%d/%d/%d.%d", bytes.TrimSpace(boot), stat.Mnt_id, stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}

// UsesSendfile reports whether Send gives conn its ranges by sendfile.
func UsesSendfile(conn io.Writer) bool {
	_, ok := conn.(syscall.Conn)
	return ok
}

func send(conn io.Writer, head []byte, r Range) error {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return sendByCopy(conn, head, r)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Write(func(fd uintptr) (done bool) {
		sendErr = retry(func() error { return sendSome(int(fd), &head, &r) })
		return !errors.Is(sendErr, unix.EAGAIN)
	})
	switch {
	case err != nil:
		return err
	case errors.Is(sendErr, unix.EINVAL), errors.Is(sendErr, unix.ENOSYS), errors.Is(sendErr, unix.ENOTSOCK):
		return sendByCopy(conn, head, r) // this file system cannot splice, or conn is a pipe or a file
	case errors.Is(sendErr, unix.EIO), errors.Is(sendErr, unix.EBADF), errors.Is(sendErr, io.ErrUnexpectedEOF):
		return r.sourceError(sendErr)
	}
	return os.NewSyscallError("sendfile", sendErr)
}

// sendSome advances head and r until both are sent or a call fails.
func sendSome(socket int, head *[]byte, r *Range) error {
	flags := unix.MSG_NOSIGNAL
	if r.Length > 0 {
		// This lets the head share a packet with the records. With none to follow, it would wait 200 ms.
		flags |= unix.MSG_MORE
	}
	for len(*head) > 0 {
		n, err := unix.SendmsgN(socket, *head, nil, nil, flags)
		if err != nil {
			return err
		}
		*head = (*head)[n:]
	}
	for r.Length > 0 {
		n, err := unix.Sendfile(socket, int(r.File.Fd()), &r.Position, int(r.Length))
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrUnexpectedEOF
		}
		r.Length -= int64(n)
	}
	return nil
}

func peerClosed(socket int) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLRDHUP}}, 0)
	return err == nil && n > 0
}

// FileID tells a file from its copies on one machine. It outlasts a reboot.
func FileID(path string) (string, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &stat)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // an old kernel, or an old container runtime's filter
		return inodeOf(path)
	}
	return fmt.Sprintf("%d/%d.%d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec), pathError("statx", path, err)
}

// IsLastReference reports whether a file has no name left, and no process has it open or mapped but for f. It is false where
// that cannot be known.
func IsLastReference(f *os.File) bool {
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) != nil || stat.Nlink > 0 {
		return false
	}
	// The kernel grants a write lease only to a file's sole user.
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return false
	}
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	return err == nil
}
