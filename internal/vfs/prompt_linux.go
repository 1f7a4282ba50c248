//go:build !portable && !race

package vfs

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Prompt makes a TCP connection's reads and writes without telling Go's scheduler, which is safe since
// they never block. A write on loopback or a large read lasts long enough for the scheduler to hand
// the processor to another thread, and those hand-offs cost more than the calls.
func Prompt(conn net.Conn) net.Conn {
	socket, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return conn
	}
	c := &promptConn{TCPConn: socket, raw: raw}
	c.in.step, c.out.step = c.in.read, c.out.write
	return c
}

type promptConn struct {
	*net.TCPConn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is a call in progress. It is kept with the connection, so that none allocates.
type transfer struct {
	sync.Mutex
	step  func(fd uintptr) (done bool)
	data  []byte
	n     int
	errno syscall.Errno
}

func (c *promptConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.run(&c.in, "read", syscall.RawConn.Read, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *promptConn) Write(p []byte) (int, error) {
	return c.run(&c.out, "write", syscall.RawConn.Write, p)
}

func (c *promptConn) run(t *transfer, op string, poll func(syscall.RawConn, func(uintptr) bool) error, p []byte) (int, error) {
	t.Lock()
	defer t.Unlock()
	t.data, t.n, t.errno = p, 0, 0
	err := poll(c.raw, t.step)
	if t.data = nil; err == nil && t.errno != 0 {
		err = &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, t.errno)}
	}
	return t.n, err
}

func (t *transfer) read(fd uintptr) (done bool) {
	t.call(unix.SYS_RECVFROM, fd, 0)
	return t.errno != unix.EAGAIN
}

func (t *transfer) write(fd uintptr) (done bool) {
	for t.errno = 0; t.errno == 0 && t.n < len(t.data); {
		t.call(unix.SYS_SENDTO, fd, unix.MSG_NOSIGNAL)
	}
	return t.errno != unix.EAGAIN
}

func (t *transfer) call(trap, fd, flags uintptr) {
	rest := t.data[t.n:]
	for {
		n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), flags|unix.MSG_DONTWAIT, 0, 0)
		if t.errno = errno; errno == 0 {
			t.n += int(n)
		}
		if errno != unix.EINTR {
			return
		}
	}
}
