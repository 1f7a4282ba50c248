package broker

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/meter"
	"millrace/internal/budget"
	"millrace/internal/pool"
	"millrace/protocol"
)

const (
	// maxPipelined bounds the replies that one connection may have waiting for commits. Past it, the
	// broker stops reading.
	maxPipelined = 64
	// maxHeldBytes bounds the replies that share a write.
	maxHeldBytes = 4 << 10
)

type queuedReply struct {
	send   func() error
	timing meter.Timing
	lease  budget.Lease
}

// heldReplies are ready, and wait only for others that are about to be. A write to the socket costs more
// than all else that a small Produce does. Whoever holds one flushes before waiting for the client or a commit.
type heldReplies struct {
	byReader bool // the reading goroutine has held one; only it uses this
	mu       struct {
		sync.Mutex
		buf *pool.Buffer
	}
}

// hold adds a reply to the next write.
func (c *conn) hold(correlationID int32, response kmsg.Response) error {
	c.wroteAt = time.Now()
	h := &c.held.mu
	h.Lock()
	if h.buf == nil {
		h.buf = pool.Get(maxHeldBytes)
		h.buf.Resize(0)
	}
	h.buf.Bytes = protocol.AppendResponse(h.buf.Bytes, correlationID, response)
	full := len(h.buf.Bytes) >= maxHeldBytes
	h.Unlock()
	if full {
		return c.flush()
	}
	return nil
}

func (c *conn) flush() error {
	h := &c.held.mu
	h.Lock()
	defer h.Unlock()
	buf := h.buf
	if h.buf = nil; buf == nil {
		return nil
	}
	defer buf.Release()
	err := c.socket.SetWriteDeadline(c.idleDeadline())
	if err == nil {
		err = c.send(buf.Bytes)
	}
	if err != nil {
		_ = c.socket.Close() // a part may have gone out, after which no reply could be read
	}
	return err
}

func (c *conn) send(replies []byte) error {
	if len(replies) > budget.Free {
		defer c.backlog(int64(cap(replies)))()
	}
	c.writing.begin()
	defer c.writing.end()
	_, err := c.socket.Write(replies)
	return err
}

// flushOwn is flush for the reading goroutine, which leaves the writer's replies to it.
func (c *conn) flushOwn() error {
	if !c.held.byReader {
		return nil
	}
	c.held.byReader = false
	return c.flush()
}

func (c *conn) write(correlationID int32, response kmsg.Response) error {
	if err := c.hold(correlationID, response); err != nil {
		return err
	}
	return c.flush()
}

// flushingReader is read only when no whole request is buffered.
type flushingReader struct{ c *conn }

func (r flushingReader) Read(p []byte) (int, error) {
	if err := r.c.flushOwn(); err != nil {
		return 0, err
	}
	if r.c.turn.Held() && !r.c.socketHas(1) {
		r.c.turn.End() // nobody waits for a slow client
	}
	n, err := r.c.socket.Read(p)
	r.c.unread = max(0, r.c.unread-n)
	return n, err
}

// inOrder delivers the reply to the present request.
func (c *conn) inOrder(mayBlock bool, send func() error) error {
	reply := queuedReply{send, c.timing, c.leases.work.Remove()}
	c.timing = meter.Timing{}
	return c.deliver(mayBlock, reply)
}

// deliver sends a reply after all earlier ones: at once if it will not block and none is waiting.
func (c *conn) deliver(mayBlock bool, reply queuedReply) error {
	c.queuedBytes.Add(reply.lease.Bytes())
	if !mayBlock && c.waiting.Load() == 0 {
		c.held.byReader = true
		defer c.finish(reply)
		return reply.send()
	}
	if c.pipeline == nil {
		c.pipeline = make(chan queuedReply, maxPipelined)
		c.writer.Go(c.writeReplies)
	}
	c.waiting.Add(1)
	c.drained.Add(1)
	c.pipeline <- reply
	return nil
}

func (c *conn) writeReplies() {
	var err error
	for reply := range c.pipeline {
		c.replying.begin()
		if err == nil {
			if err = reply.send(); err == nil && len(c.pipeline) == 0 {
				err = c.flush()
			}
			if err != nil {
				_ = c.socket.Close() // which ends the reader too
			}
		} else {
			reply.timing = meter.Timing{} // it was never answered
		}
		c.replying.end()
		c.finish(reply)
		c.waiting.Add(-1)
		c.drained.Done()
	}
}

func (c *conn) finish(reply queuedReply) {
	c.probe.End(reply.timing, c.wroteAt)
	c.queuedBytes.Add(-reply.lease.Bytes())
	reply.lease.Release()
}
