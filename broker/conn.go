package broker

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/auth"
	"millrace/broker/meter"
	"millrace/internal/budget"
	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol"
)

// conn is one client's connection.
type conn struct {
	*Broker
	door    *door
	socket  net.Conn // takes sendfile, unless the listener has TLS
	login   login
	who     auth.Identity
	reader  *protocol.Reader
	request protocol.Request // the one being handled
	wake    chan struct{}    // for the partitions that a fetch waits on
	replay  log.Replay

	probe   meter.Probe
	timing  meter.Timing // of the request being handled, unless its reply is queued
	wroteAt time.Time    // when the last write began

	mute      mute
	muteTimer *time.Timer // made when first needed

	tcp                         *net.TCPConn // beneath socket; nil for a relayed request
	leases                      leases
	queuedBytes                 atomic.Int64 // leased by the replies in the pipeline
	reading, writing            transfer
	handling, replying          transfer // a request, and a queued reply
	readProgress, writeProgress progress // only watchStalls uses these
	served                      uint64   // requests
	cut                         atomic.Bool

	turn       budget.Turn
	unread     int        // at least so many bytes wait in the socket
	gathered   *gathering // nil unless the next request is a Produce that has arrived whole
	gatherFrom uint64     // the count of served requests from which it is tried again

	held     heldReplies
	pipeline chan queuedReply // made when first needed
	waiting  atomic.Int32
	drained  sync.WaitGroup
	writer   sync.WaitGroup
}

func newConn(b *Broker, d *door, socket net.Conn) *conn {
	who := auth.Identity{Principal: auth.Anonymous, Host: socket.RemoteAddr().(*net.TCPAddr).IP.String()}
	tcp, _ := socket.(*net.TCPConn)
	return &conn{Broker: b, door: d, socket: socket, tcp: tcp, who: who, wake: make(chan struct{}, 1)}
}

func (c *conn) serve() {
	c.reader = protocol.NewReader(flushingReader{c}, c.config.RequestMaxBytes)
	c.probe = c.newProbe()
	var err error
	for err == nil && c.ctx.Err() == nil {
		if err = c.serveOne(); err == nil && c.mute.under != nil {
			err = c.sitOut()
		}
	}
	_ = c.storeGathered() // the next request was bad, or the broker is stopping
	if c.pipeline != nil {
		close(c.pipeline)
		c.writer.Wait()
	}
	_ = c.flush() // the connection ends either way
	switch {
	case errors.Is(err, protocol.ErrMalformed), errors.Is(err, errUnacknowledged), errors.Is(err, errNoMemory):
		c.noisy.Warn().Err(err).Stringer("client", c.socket.RemoteAddr()).Msg("closing a connection")
	case errors.Is(err, vfs.ErrSource):
		c.noisy.Error().Err(err).Stringer("client", c.socket.RemoteAddr()).Msg("closing a connection")
	}
}

func (c *conn) serveOne() error {
	if err := c.socket.SetReadDeadline(c.idleAfter(c.endTiming())); err != nil {
		return err
	}
	header, err := c.reader.ReadHeader()
	if err == nil {
		err = c.checkLogin(header)
	}
	if err != nil {
		return err
	}
	serve, err := c.route(header)
	if err != nil {
		return err
	}
	defer c.endRequest()
	if c.request, err = c.readBody(header); err != nil {
		return err
	}
	c.handling.begin()
	defer c.handling.end()
	c.timing = c.probe.Begin(meterSlot(header.Key), header.Size)
	if header.Key != kmsg.Produce && header.Key != kmsg.OffsetCommit {
		c.drained.Wait() // a request sees the effects of all that came before it
		if err := c.flushOwn(); err != nil {
			return err
		}
	}
	return serve(c)
}

// endRequest leaves an idle connection nothing that keeps a frame alive.
func (c *conn) endRequest() {
	if c.request.Size > 0 {
		c.served++
		c.request.Release()
		c.request = protocol.Request{}
	}
	if c.leases.release(); c.gathered == nil {
		c.turn.End()
	}
}

func (c *conn) idleDeadline() time.Time { return c.idleAfter(time.Now()) }

func (c *conn) idleAfter(now time.Time) time.Time {
	if c.config.ConnectionsMaxIdle <= 0 {
		return time.Time{}
	}
	return now.Add(c.config.ConnectionsMaxIdle)
}
