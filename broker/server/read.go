package server

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/pool"
	"millrace/internal/tlsconn"
	"millrace/internal/vfs"
	"millrace/protocol"
)

const (
	// PermitBytes is the size from which a Produce is read only with a permit. Without that limit a thousand producers
	// would each read a frame into memory, only to queue for a partition with it.
	PermitBytes    = 4 << 10
	permitsPerCore = 2
	// permitTimeout takes a permit back from a connection that is stuck. On a busy machine a healthy one may wait half as
	// long for a processor.
	permitTimeout = 50 * time.Millisecond
)

// flushingReader sends buffered replies before it reads from the socket, which may block.
type flushingReader struct{ c *Conn }

func (r flushingReader) Read(p []byte) (int, error) {
	if err := r.c.FlushReplies(); err != nil {
		return 0, err
	}
	if r.c.Permit.Held() && !r.c.socketHas(1) {
		r.c.Permit.End() // nobody should wait for a slow client
	}
	n, err := r.c.socket.Read(p)
	r.c.unread = max(0, r.c.unread-n)
	return n, err
}

// readBody reads the rest of a request. It reserves no memory for a client that has sent little more than a length.
func (c *Conn) readBody(h protocol.Header) (protocol.Request, error) {
	if c.reader.HasBody(h) {
		return c.reader.ReadBody(h)
	}
	c.reading.begin()
	err := c.reader.AwaitBody(h)
	c.reading.end()
	if err == nil {
		err = c.awaitPermit(h)
	}
	if err == nil {
		err = c.reserve(c.server.Memory.Frames, int64(pool.Capacity(h.BodySize())), &c.leases.frame)
	}
	if err != nil {
		return protocol.Request{}, err
	}
	c.reading.begin()
	defer c.reading.end()
	return c.reader.ReadBody(h)
}

func (c *Conn) awaitPermit(h protocol.Header) error {
	plain := c.tcp != nil && c.listener.Certificates == nil // under TLS the socket does not show whether a read would wait
	if h.Key != kmsg.Produce || h.Size < PermitBytes || !plain || c.deferred != nil {
		return nil
	}
	err := c.FlushReplies()
	if err == nil {
		c.Permit = c.server.Memory.permits.Take()
	}
	return err
}

// socketHas reports whether so many bytes can be read from the socket without waiting.
func (c *Conn) socketHas(bytes int) bool {
	if encrypted, ok := c.socket.(*tlsconn.Conn); ok {
		return encrypted.HasArrived(bytes)
	}
	if bytes > c.unread {
		c.unread = vfs.Unread(c.tcp)
	}
	return bytes <= c.unread
}

// LooksIntoSocket reports whether NextProduceHasArrived counts what waits in the socket, and not only the connection's
// buffer. That takes a system call, so small requests go without.
func (c *Conn) LooksIntoSocket() bool {
	_, encrypted := c.socket.(*tlsconn.Conn)
	return c.Permit.Held() || encrypted && c.Frame.Size >= PermitBytes
}

// NextProduceHasArrived reports whether the next request is a Produce of up to maxBytes that can be read without waiting.
func (c *Conn) NextProduceHasArrived(maxBytes int) bool {
	arrived := func(bytes int) bool {
		bytes -= c.reader.Buffered()
		return bytes <= 0 || c.LooksIntoSocket() && c.socketHas(bytes)
	}
	if !arrived(protocol.HeaderBytes) {
		return false
	}
	h, err := c.reader.PeekHeader()
	return err == nil && h.Key == kmsg.Produce && h.Size <= maxBytes && arrived(protocol.HeaderBytes+h.BodySize())
}
