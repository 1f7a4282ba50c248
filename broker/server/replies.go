package server

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/meter"
	"millrace/internal/budget"
	"millrace/internal/pool"
	"millrace/protocol"
)

const (
	// MaxPipelined bounds the replies that one connection may have waiting for commits. Past it, the broker stops reading.
	MaxPipelined = 64
	// maxBufferedBytes bounds the replies that share a write.
	maxBufferedBytes = 4 << 10
)

// replyWriter sends a connection's replies in the order of their requests.
//
// A write to the socket costs more than all else that a small Produce does, so replies that are ready at the same time
// share one. Whoever has buffered a reply flushes before waiting for the client or for a commit.
type replyWriter struct {
	socket  net.Conn
	maxIdle time.Duration
	probe   meter.Probe
	backlog *budget.Backlog
	evict   func() // resets the connection

	mu struct {
		sync.Mutex
		buf *pool.Buffer
	}
	bufferedByReader bool      // only the reading goroutine uses this
	bufferedAt       time.Time // of the last reply

	queue       chan queuedReply // made when first needed, with a goroutine of its own
	queued      atomic.Int32
	queuedBytes atomic.Int64 // leased by those replies
	unsent      sync.WaitGroup
	goroutine   sync.WaitGroup

	writing  activity // a write to the socket
	replying activity // a queued reply, with its wait for a commit
}

type queuedReply struct {
	send   func() error
	timing meter.Timing
	lease  budget.Lease
}

// Responder sends the reply to one request, and may outlive its handler.
type Responder struct {
	w              *replyWriter
	correlationID  int32
	throttleMillis int32
}

// Responder is for the reply to the current request.
func (c *Conn) Responder() Responder {
	return Responder{&c.replies, c.Frame.CorrelationID, c.throttleMillis}
}

// Buffer adds the reply to the next write.
func (r Responder) Buffer(response kmsg.Response) error {
	if r.throttleMillis > 0 {
		stateThrottleTime(response, r.throttleMillis)
	}
	w := r.w
	w.probe.Replied(response)
	w.bufferedAt = time.Now()
	w.mu.Lock()
	if w.mu.buf == nil {
		w.mu.buf = pool.Get(maxBufferedBytes)
		w.mu.buf.Resize(0)
	}
	w.mu.buf.Bytes = protocol.AppendResponse(w.mu.buf.Bytes, r.correlationID, response)
	full := len(w.mu.buf.Bytes) >= maxBufferedBytes
	w.mu.Unlock()
	if full {
		return w.flush()
	}
	return nil
}

// Send writes the reply now.
func (r Responder) Send(response kmsg.Response) error {
	if err := r.Buffer(response); err != nil {
		return err
	}
	return r.w.flush()
}

// FlushEarlier writes the replies before this one. Call it before a wait. A failure closes the connection.
func (r Responder) FlushEarlier() { _ = r.w.flush() }

// Reply answers the current request now. The handlers of Produce and OffsetCommit must use ReplyInOrder, since they
// run while earlier replies are still queued.
func (c *Conn) Reply(response kmsg.Response) error { return c.Responder().Send(response) }

// ReplyInOrder runs send once all earlier replies have gone. If send may block, it runs on another goroutine.
func (c *Conn) ReplyInOrder(mayBlock bool, send func() error) error {
	reply := queuedReply{send, c.timing, c.leases.work.Remove()}
	c.timing = meter.Timing{}
	return c.replies.enqueue(mayBlock, reply)
}

// ReplyWithBody answers the current request with bytes that are already encoded.
func (c *Conn) ReplyWithBody(body []byte) error {
	return c.replies.write(2*int64(len(body)), func() error { return protocol.WriteBody(c.socket, c.Frame.CorrelationID, body) })
}

// FlushReplies writes the replies that earlier handlers have buffered. A handler calls it before a long wait.
func (c *Conn) FlushReplies() error {
	if !c.replies.bufferedByReader {
		return nil
	}
	c.replies.bufferedByReader = false
	return c.replies.flush()
}

// enqueue sends a reply at once if it will not block and no other is waiting, and otherwise queues it.
func (w *replyWriter) enqueue(mayBlock bool, reply queuedReply) error {
	w.queuedBytes.Add(reply.lease.Bytes())
	if !mayBlock && w.queued.Load() == 0 {
		w.bufferedByReader = true
		defer w.finish(reply)
		return reply.send()
	}
	if w.queue == nil {
		w.queue = make(chan queuedReply, MaxPipelined)
		w.goroutine.Go(w.sendQueued)
	}
	w.queued.Add(1)
	w.unsent.Add(1)
	w.queue <- reply
	return nil
}

func (w *replyWriter) sendQueued() {
	var err error
	for reply := range w.queue {
		w.replying.begin()
		if err == nil {
			if err = reply.send(); err == nil && len(w.queue) == 0 {
				err = w.flush()
			}
			if err != nil {
				_ = w.socket.Close() // which ends the reading goroutine too
			}
		} else {
			reply.timing = meter.Timing{} // it was never answered
		}
		w.replying.end()
		w.finish(reply)
		w.queued.Add(-1)
		w.unsent.Done()
	}
}

func (w *replyWriter) finish(reply queuedReply) {
	w.probe.End(reply.timing, w.bufferedAt)
	w.queuedBytes.Add(-reply.lease.Bytes())
	reply.lease.Release()
}

func (w *replyWriter) flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	buf := w.mu.buf
	if buf == nil {
		return nil
	}
	w.mu.buf = nil
	defer buf.Release()
	var memory int64
	if len(buf.Bytes) > budget.UncountedBytes {
		memory = int64(cap(buf.Bytes))
	}
	err := w.write(memory, func() error {
		_, err := w.socket.Write(buf.Bytes)
		return err
	})
	if err != nil {
		_ = w.socket.Close() // a part may have gone out, after which no reply could be read
	}
	return err
}

// write runs a write to the socket. The memory that the reply takes counts against queued.max.request.bytes meanwhile.
func (w *replyWriter) write(memory int64, write func() error) error {
	now := time.Now()
	if err := w.socket.SetWriteDeadline(w.idleDeadline(now)); err != nil {
		return err
	}
	if memory > budget.UncountedBytes {
		remove := w.backlog.Add(memory, now, w.evict)
		defer remove()
	}
	w.writing.begin()
	defer w.writing.end()
	return write()
}

func (w *replyWriter) idleDeadline(now time.Time) time.Time {
	if w.maxIdle <= 0 {
		return time.Time{}
	}
	return now.Add(w.maxIdle)
}

// close sends all that is queued or buffered.
func (w *replyWriter) close() {
	if w.queue != nil {
		close(w.queue)
		w.goroutine.Wait()
	}
	_ = w.flush() // the connection ends either way
}
