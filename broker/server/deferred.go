package server

import (
	"errors"

	"millrace/broker/meter"
	"millrace/internal/budget"
	"millrace/internal/tlsconn"
	"millrace/protocol"
)

// Deferred is work that a handler has put off, because the next request has already arrived and can share it.
type Deferred interface {
	// Finish does the work, and replies to the requests that were detached for it.
	Finish() error
}

// Defer has the connection finish d before it waits for anything, and keep its Permit until then.
func (c *Conn) Defer(d Deferred) {
	c.deferred = d
	if encrypted, ok := c.socket.(*tlsconn.Conn); ok { // where the end of a request may seem to have arrived, and has not
		encrypted.BeforeWaiting(func() error { return errors.Join(c.FinishDeferred(), c.FlushReplies()) })
	}
}

// FinishDeferred finishes what was given to Defer, if anything.
func (c *Conn) FinishDeferred() error {
	d := c.deferred
	if d == nil {
		return nil
	}
	c.deferred = nil
	return d.Finish()
}

// Detached is a request that outlives its handler. It needs ReleaseFrame, and then ReplyInOrder.
type Detached struct {
	w                     *replyWriter
	frame                 protocol.Request
	frameLease, workLease budget.Lease
	timing                meter.Timing
}

// Detach takes over the current request and its memory.
func (c *Conn) Detach() Detached {
	d := Detached{&c.replies, c.Frame, c.leases.frame.Remove(), c.leases.work.Remove(), c.timing}
	c.served++
	c.Frame, c.timing = protocol.Request{}, meter.Timing{}
	return d
}

// ReleaseFrame frees the request's bytes. From here its reply counts as queued, so that a client which reads none is
// seen to hold the memory of them all.
func (d *Detached) ReleaseFrame() {
	d.frame.Release()
	d.frameLease.Release()
	d.frame = protocol.Request{}
	d.w.queuedBytes.Add(d.workLease.Bytes())
}

// ReplyInOrder is Conn.ReplyInOrder for the detached request.
func (d *Detached) ReplyInOrder(mayBlock bool, send func() error) error {
	d.w.queuedBytes.Add(-d.workLease.Bytes()) // enqueue adds it again
	return d.w.enqueue(mayBlock, queuedReply{send, d.timing, d.workLease})
}
