package server

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/auth"
	"millrace/broker/authz"
	"millrace/broker/meter"
	"millrace/broker/quota"
	"millrace/internal/budget"
	"millrace/internal/vfs"
	"millrace/protocol"
)

// DefaultTimeout applies where a request gives none.
const DefaultTimeout = 30 * time.Second

// ErrAcksZero closes a connection, which is the only way to tell a producer with acks=0 of a failure.
var ErrAcksZero = errors.New("a write with acks=0 failed, and closing is the only way to say so")

// Conn is one client's connection, and the request that it is handling. Only the handler's goroutine may use it. What
// outlives the handler must copy the Caller, and reply through a Responder.
type Conn struct {
	authz.Caller
	Frame protocol.Request
	// Permit lets the connection read and store a large Produce. The handler should end it before it waits for anything.
	Permit budget.Permit

	server   *Server
	id       uint64 // 0 for a relayed request
	listener *Listener
	tcp      *net.TCPConn // nil for a relayed request
	socket   net.Conn     // tcp, or TLS over it
	reader   *protocol.Reader
	replies  replyWriter
	login    login
	leases   leases
	timing   meter.Timing // of the request being handled, until its reply is queued
	served   uint64       // requests so far
	states   []any        // see State

	throttleMillis int32 // the least that the current request's reply states
	timer          requestTimer
	mute           mute
	muteTimer      *time.Timer // made when first needed
	unread         int         // at least so many bytes wait in the socket
	deferred       Deferred

	reading, handling           activity
	readProgress, writeProgress progress // only WatchStalls uses these
	wasReset                    atomic.Bool
}

func (s *Server) newConn(l *Listener, socket net.Conn) *Conn {
	c := &Conn{server: s, listener: l, socket: socket}
	c.tcp, _ = socket.(*net.TCPConn)
	c.Authorizer = s.authorizer
	c.Who = auth.Identity{Principal: auth.Anonymous, Host: socket.RemoteAddr().(*net.TCPAddr).IP.String()}
	c.login.server, c.login.listener, c.login.socket, c.login.who = s, l, socket, &c.Who
	c.replies.maxIdle, c.replies.backlog = s.config.ConnectionsMaxIdle, s.Memory.Replies
	c.replies.evict = func() {
		c.reset(&s.Refused.Memory, "it has yet to read a large reply, and queued.max.request.bytes is used up")
	}
	return c
}

// serve handles requests until the connection or the broker ends.
func (c *Conn) serve() {
	c.reader = protocol.NewReader(flushingReader{c}, c.server.config.RequestMaxBytes)
	c.replies.socket = c.socket
	if !c.FromConsole() { // so that looking at the figures does not change them
		c.replies.probe = c.server.Meter.Probe()
	}
	var err error
	for err == nil && c.server.ctx.Err() == nil {
		err = c.serveOne()
		if err == nil && c.Muted() {
			err = c.awaitUnmute()
		}
	}
	_ = c.FinishDeferred() // the next request was bad, or the broker is stopping
	c.replies.close()
	for _, state := range c.states {
		if closer, ok := state.(interface{ Close() }); ok {
			closer.Close()
		}
	}
	switch {
	case errors.Is(err, protocol.ErrMalformed), errors.Is(err, ErrAcksZero), errors.Is(err, errNoMemory):
		c.server.logger.Warn().Err(err).Stringer("client", c.RemoteAddr()).Msg("closing a connection")
	case errors.Is(err, vfs.ErrSource):
		c.server.logger.Error().Err(err).Stringer("client", c.RemoteAddr()).Msg("closing a connection")
	}
}

// serveOne reads a request and runs its handler.
func (c *Conn) serveOne() error {
	now := c.endTiming()
	if err := c.socket.SetReadDeadline(c.replies.idleDeadline(now)); err != nil {
		return err
	}
	header, err := c.reader.ReadHeader()
	if err == nil {
		err = c.login.check(header)
	}
	if err != nil {
		return err
	}
	handle, err := c.server.route(c, header)
	if err != nil {
		return err
	}
	defer c.ReleaseRequest()
	if c.Frame, err = c.readBody(header); err != nil {
		return err
	}
	c.handling.begin()
	defer c.handling.end()
	c.timing = c.replies.probe.Begin(meterSlot(header.Key), header.Size)
	if header.Key != kmsg.Produce && header.Key != kmsg.OffsetCommit {
		c.replies.unsent.Wait() // so that a request sees the effects of all that came before it
		if err := c.FlushReplies(); err != nil {
			return err
		}
	}
	c.throttleMillis = 0
	if c.UnderQuota(quota.Request) && header.Key != kmsg.SASLHandshake && header.Key != kmsg.SASLAuthenticate {
		return c.handleTimed(handle)
	}
	return handle(c)
}

// ReleaseRequest gives up the Frame and its memory, after which nothing that was decoded from it may be used. That
// happens anyway when the handler returns.
func (c *Conn) ReleaseRequest() {
	if c.Frame.Size > 0 {
		c.served++
		c.Frame.Release()
		c.Frame = protocol.Request{}
	}
	c.leases.release()
	if c.deferred == nil {
		c.Permit.End()
	}
}

// endTiming records the request that has just been handled. It returns the time, to save the caller a clock read.
func (c *Conn) endTiming() time.Time {
	now := time.Now()
	c.replies.probe.End(c.timing, now)
	c.timing = meter.Timing{}
	return now
}

// State returns what a handler keeps for a connection between requests, and calls create the first time. If that has a
// method Close, it is called after the last request.
func State[T any](c *Conn, create func() *T) *T {
	for _, state := range c.states {
		if found, ok := state.(*T); ok {
			return found
		}
	}
	created := create()
	c.states = append(c.states, created)
	return created
}

// Context ends when the broker stops.
func (c *Conn) Context() context.Context { return c.server.ctx }

// WithTimeout limits Context to a request's timeout.
func (c *Conn) WithTimeout(millis int32) (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.server.ctx, Timeout(millis))
}

// Timeout converts a request's timeout. Zero or less means DefaultTimeout.
func Timeout(millis int32) time.Duration {
	if millis <= 0 {
		return DefaultTimeout
	}
	return time.Duration(millis) * time.Millisecond
}

// ID tells the connection from all others. It is 0 for a request that a console has relayed.
func (c *Conn) ID() uint64 { return c.id }

// RemoteAddr is the client's address.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// ClientGone reports whether the client has closed its side.
func (c *Conn) ClientGone() bool { return vfs.PeerClosed(c.socket) }

// ListenerName names the listener that the client came in by.
func (c *Conn) ListenerName() string { return c.listener.Name }

// ReachedAt is the address by which the client reached this node, or empty if the listener has an advertised one.
func (c *Conn) ReachedAt() string {
	if c.listener.Advertised != "" {
		return ""
	}
	return BoundAddress(c.listener.Address, c.listener.Addr(), func() string { return c.socket.LocalAddr().(*net.TCPAddr).IP.String() })
}
