// Package tlsconn is TLS for bulk transfer. crypto/tls makes a system call to write each record of 16 KiB.
// A Conn writes many records with one call, from a pooled buffer that it holds only during the write.
//
// A Conn is never a syscall.Conn, so nothing can sendfile past the encryption.
package tlsconn

import (
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"millrace/internal/pool"
	"millrace/internal/vfs"
)

const (
	recordBytes = 16 << 10
	// batchBytes leaves room for the records' headers in a buffer of bufferBytes.
	batchBytes  = 15 * recordBytes
	bufferBytes = 16 * recordBytes
	// largestRecordBytes is the most that a record takes on the wire.
	largestRecordBytes = recordBytes + 5 + 2048
	// closeTimeout bounds Close's wait for a peer that does not read.
	closeTimeout = 50 * time.Millisecond
)

// Conn may be read, written and closed at the same time.
type Conn struct {
	*tls.Conn
	wire    *wire
	writing sync.Mutex
}

// Server is like tls.Server.
func Server(socket *net.TCPConn, config *tls.Config) *Conn {
	w := &wire{TCPConn: socket}
	return &Conn{Conn: tls.Server(w, config), wire: w}
}

// Client is like tls.Client.
func Client(socket *net.TCPConn, config *tls.Config) *Conn {
	w := &wire{TCPConn: socket}
	return &Conn{Conn: tls.Client(w, config), wire: w}
}

// Begins waits for a client's first byte, and reports whether that begins a TLS handshake. It leaves the byte unread.
func Begins(socket *net.TCPConn) (bool, error) {
	const handshakeRecord = 0x16
	raw, err := socket.SyscallConn()
	if err != nil {
		return false, err
	}
	first := make([]byte, 1)
	err = raw.Read(func(fd uintptr) bool {
		_, _, err := syscall.Recvfrom(int(fd), first, syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN) // the next read meets any other error again
	})
	return first[0] == handshakeRecord, err
}

// Write closes the connection if it fails, since records may have been lost.
func (c *Conn) Write(p []byte) (sent int, err error) {
	if err := c.Handshake(); err != nil {
		return 0, err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if len(p) <= recordBytes {
		return c.Conn.Write(p)
	}
	for sent < len(p) {
		batch := p[sent:min(len(p), sent+batchBytes)]
		c.wire.hold(len(batch) + bufferBytes - batchBytes)
		_, err := c.Conn.Write(batch)
		if flushErr := c.wire.flush(); err == nil {
			err = flushErr
		}
		if err != nil {
			_ = c.wire.Close()
			return sent, err
		}
		sent += len(batch)
	}
	return sent, nil
}

// HasArrived reports whether so many encrypted bytes wait in the socket, and a whole record at least. Those hold slightly
// fewer bytes than that. Only the goroutine that reads may call it.
func (c *Conn) HasArrived(bytes int) bool { return c.wire.has(max(bytes, largestRecordBytes)) }

// BeforeWaiting has Read call do, once, before it next waits for the peer. Only the goroutine that reads may call it.
func (c *Conn) BeforeWaiting(do func() error) { c.wire.beforeWaiting = do }

// Close sends close_notify, unless the peer keeps it waiting.
func (c *Conn) Close() error {
	force := time.AfterFunc(closeTimeout, func() { _ = c.wire.Close() })
	defer force.Stop()
	return c.Conn.Close()
}

// wire is the socket as crypto/tls sees it. Between hold and flush it collects the writes.
type wire struct {
	*net.TCPConn
	unread        int // at least so many bytes wait in the socket
	beforeWaiting func() error
	mu            struct {
		sync.Mutex
		held *pool.Buffer
	}
}

func (w *wire) has(bytes int) bool {
	if bytes > w.unread {
		w.unread = vfs.Unread(w.TCPConn)
	}
	return bytes <= w.unread
}

func (w *wire) Read(p []byte) (int, error) {
	if do := w.beforeWaiting; do != nil && !w.has(1) {
		w.beforeWaiting = nil
		if err := do(); err != nil {
			return 0, err
		}
	}
	n, err := w.TCPConn.Read(p)
	w.unread = max(0, w.unread-n)
	return n, err
}

func (w *wire) hold(size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mu.held = pool.Get(size)
	w.mu.held.Bytes = w.mu.held.Bytes[:0]
}

func (w *wire) flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := w.TCPConn.Write(w.mu.held.Bytes)
	w.mu.held.Release()
	w.mu.held = nil
	return err
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mu.held == nil {
		return w.TCPConn.Write(p)
	}
	w.mu.held.Bytes = append(w.mu.held.Bytes, p...)
	return len(p), nil
}
