package broker

import (
	"sync/atomic"
	"time"

	"millrace/internal/budget"
	"millrace/internal/vfs"
)

const (
	stallCheckInterval = 500 * time.Millisecond
	// pressedChecks is for how many checks in a row a client may be slow while others wait for its memory.
	pressedChecks = 2
	// A client is slow if it moves less than this part of that memory between two checks.
	slowBelowPart = 20
)

// transfer tells, without a clock, whether a connection is still at the same frame or reply: it is odd during one.
type transfer struct{ atomic.Uint32 }

func (t *transfer) begin() { t.Add(1) }
func (t *transfer) end()   { t.Add(1) }

// progress is what the last check saw of a transfer.
type progress struct {
	transfer    uint32
	bytes       uint64
	still, slow int // checks in a row
}

// stalled is called at each check. Wanted is the memory that the connection keeps from others.
func (p *progress) stalled(transfer uint32, bytes uint64, wanted int64, limit time.Duration) (why string) {
	last := *p
	if *p = (progress{transfer: transfer, bytes: bytes}); transfer != last.transfer {
		return ""
	}
	if bytes == last.bytes {
		p.still = last.still + 1
	}
	if wanted > 0 && bytes-last.bytes <= uint64(wanted/slowBelowPart) {
		p.slow = last.slow + 1
	}
	switch {
	case p.slow >= pressedChecks:
		return " while others wait for its part of queued.max.request.bytes"
	case time.Duration(p.still)*stallCheckInterval >= limit:
		return " for connections.max.stall.ms"
	}
	return ""
}

// watchStalls counts checks and not time, so a pause of the broker is not held against its clients.
func (b *Broker) watchStalls() {
	ticker := time.NewTicker(stallCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-b.ctx.Done():
			return
		case <-ticker.C:
			for _, c := range b.conns.transferring() {
				c.checkStall()
			}
		}
	}
}

func (c *conn) checkStall() {
	var wanted int64
	for _, slot := range []*budget.Slot{&c.leases.frame, &c.leases.work, &c.leases.records} {
		if lease := slot.Peek(); lease.Wanted() {
			wanted += lease.Bytes()
		}
	}
	reading, writing := c.reading.Load(), c.writing.Load()
	received, sent := vfs.Transferred(c.tcp)
	if reading%2 == 1 {
		if why := c.readProgress.stalled(reading, received, wanted, c.config.Limits.MaxStall); why != "" {
			c.cutOff(&c.refused.stalled, "it has stalled inside a request"+why)
			return
		}
	}
	if writing%2 == 1 {
		if c.memory.work.Waiting() > 0 {
			wanted += c.queuedBytes.Load()
		}
		if why := c.writeProgress.stalled(writing, sent, wanted, c.config.Limits.MaxStall); why != "" {
			c.cutOff(&c.refused.stalled, "it has not read its replies"+why)
		}
	}
}

// cutOff resets the connection, so that the kernel too drops what it holds for the client.
func (c *conn) cutOff(count *atomic.Uint64, why string) {
	if c.tcp == nil || c.cut.Swap(true) {
		return
	}
	count.Add(1)
	c.noisy.Warn().Stringer("client", c.tcp.RemoteAddr()).Msg("closing a connection: " + why)
	_ = c.tcp.SetLinger(0) // it may have ended already
	_ = c.tcp.Close()
}
