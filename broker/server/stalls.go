package server

import (
	"slices"
	"sync/atomic"
	"time"

	"millrace/internal/budget"
	"millrace/internal/vfs"
	"millrace/replication/stall"
)

const (
	stallCheckInterval = 500 * time.Millisecond
	// maxSlowChecks is for how many checks in a row a client may be slow while others wait for its memory.
	maxSlowChecks = 2
	// A client is slow if it moves less than 1/slowFraction of that memory between two checks.
	slowFraction = 20
)

// activity is a counter that is odd while something is under way. Two equal odd readings show, without a clock, that
// the same thing still is.
type activity struct{ atomic.Uint32 }

func (a *activity) begin() { a.Add(1) }
func (a *activity) end()   { a.Add(1) }

func underWay(reading uint32) bool { return reading%2 == 1 }

// progress is what the last check saw of a read or a write.
type progress struct {
	activity    uint32
	bytes       uint64
	still, slow int // checks in a row
}

// check returns the end of a sentence that says why the client counts as stalled, or "". wanted is the memory that the
// connection holds and others wait for.
func (p *progress) check(reading uint32, bytes uint64, wanted int64, limit time.Duration) (why string) {
	last := *p
	*p = progress{activity: reading, bytes: bytes}
	if reading != last.activity {
		return ""
	}
	if bytes == last.bytes {
		p.still = last.still + 1
	}
	if wanted > 0 && bytes-last.bytes <= uint64(wanted/slowFraction) {
		p.slow = last.slow + 1
	}
	switch {
	case p.slow >= maxSlowChecks:
		return " while others wait for its part of queued.max.request.bytes"
	case time.Duration(p.still)*stallCheckInterval >= limit:
		return " for connections.max.stall.ms"
	}
	return ""
}

// WatchStalls closes connections that are stuck, on their client or on a hung disk, until the broker stops. It counts
// checks and not time, so a pause of the broker is not held against its clients.
func (s *Server) WatchStalls(disks func() stall.State) {
	ticker := time.NewTicker(stallCheckInterval)
	defer ticker.Stop()
	var hung hungDiskWatch
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
		for _, c := range s.conns.filter(func(c *Conn) bool { return underWay(c.reading.Load() | c.replies.writing.Load()) }) {
			s.checkClient(c)
		}
		hung.check(s, disks())
	}
}

func (s *Server) checkClient(c *Conn) {
	var wanted int64
	for _, slot := range []*budget.Slot{&c.leases.frame, &c.leases.work, &c.leases.records} {
		if lease := slot.Peek(); lease.Wanted() {
			wanted += lease.Bytes()
		}
	}
	reading, writing := c.reading.Load(), c.replies.writing.Load()
	received, sent := vfs.Transferred(c.tcp)
	if underWay(reading) {
		if why := c.readProgress.check(reading, received, wanted, s.config.Limits.MaxStall); why != "" {
			c.reset(&s.Refused.Stalled, "it has stalled inside a request"+why)
			return
		}
	}
	if underWay(writing) {
		if s.Memory.Work.Waiting() > 0 {
			wanted += c.replies.queuedBytes.Load()
		}
		if why := c.writeProgress.check(writing, sent, wanted, s.config.Limits.MaxStall); why != "" {
			c.reset(&s.Refused.Stalled, "it has not read its replies"+why)
		}
	}
}

// hungDiskWatch closes the connections that were inside a request when the node gave up the leaderships of a hung disk,
// and still are at the next check. A system call cannot be cancelled, but a client that loses its connection asks where
// the leader is. If it asked any sooner it would be sent back here. Later requests are refused without touching the disk.
type hungDiskWatch struct {
	handled []stall.State // in this stall
	busy    []busyConn
}

// busyConn is a connection, and what it was doing at the last check.
type busyConn struct {
	c                  *Conn
	handling, replying uint32
}

func (w *hungDiskWatch) check(s *Server, state stall.State) {
	for _, b := range w.busy {
		if underWay(b.handling) && b.c.handling.Load() == b.handling || underWay(b.replying) && b.c.replies.replying.Load() == b.replying {
			b.c.reset(&s.Refused.Stalled, "its request may be waiting for a hung disk")
		}
	}
	w.busy = nil
	switch {
	case !state.Stalled:
		w.handled = nil
	case state.Hung && state.Withdrawn && !slices.Contains(w.handled, state):
		w.handled = append(w.handled, state)
		for _, c := range s.conns.filter(func(c *Conn) bool { return underWay(c.handling.Load() | c.replies.replying.Load()) }) {
			w.busy = append(w.busy, busyConn{c, c.handling.Load(), c.replies.replying.Load()})
		}
	}
}

// reset closes the connection with a TCP reset, so that the kernel too drops what it holds for the client.
func (c *Conn) reset(count *atomic.Uint64, why string) {
	if c.tcp == nil || c.wasReset.Swap(true) {
		return
	}
	count.Add(1)
	c.server.logger.Warn().Stringer("client", c.tcp.RemoteAddr()).Msg("closing a connection: " + why)
	_ = c.tcp.SetLinger(0) // it may have ended already
	_ = c.tcp.Close()
}
