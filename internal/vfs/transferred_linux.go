package vfs

import (
	"net"

	"golang.org/x/sys/unix"
)

// Transferred is how many bytes have arrived on a socket, and how many the other end has acknowledged.
// It shows progress inside one long read or write. Both are 0 for a closed socket.
func Transferred(socket *net.TCPConn) (received, sent uint64) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails only on a closed socket
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				received, sent = info.Bytes_received, info.Bytes_acked
			}
		})
	}
	return received, sent
}

// Unread is how many bytes a read of the socket could take now.
func Unread(socket *net.TCPConn) (bytes int) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // a failure leaves 0
	}
	return bytes
}
