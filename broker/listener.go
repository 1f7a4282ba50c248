package broker

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// closeGrace is how long a stopping broker waits for clients to take their last replies.
const closeGrace = 2 * time.Second

func listen(address, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("address %s is in use; stop the program that listens there, or choose another with %s", address, flag)
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("cannot listen on %s: %w; choose another address with %s", address, opErr.Err, flag)
	}
	return listener, err
}

func (b *Broker) accept(d *door) {
	for {
		socket, err := d.socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			b.noisy.Error().Err(err).Msg("cannot accept a connection")
			time.Sleep(100 * time.Millisecond) // descriptors have run out, and an instant retry would spin
			continue
		}
		from := addressOf(socket)
		if err := b.conns.admission.enter(from); err != nil {
			b.conns.admission.leave(from)
			b.refuseConnection(socket, err)
			continue
		}
		b.conns.serve(newConn(b, d, socket), from)
	}
}

// connSet owns the goroutines of all connections.
type connSet struct {
	admission admission
	logins    loginKeeper
	running   sync.WaitGroup
	mu        struct {
		sync.Mutex
		sockets  map[*net.TCPConn]*conn
		accepted uint64
		closed   bool
	}
}

func (s *connSet) serve(c *conn, from netip.Addr) {
	socket := c.tcp
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mu.closed {
		s.admission.leave(from)
		_ = socket.Close()
		return
	}
	if s.mu.sockets == nil {
		s.mu.sockets = map[*net.TCPConn]*conn{}
	}
	s.mu.sockets[socket] = c
	s.mu.accepted++
	c.login.number = s.mu.accepted
	s.running.Go(func() {
		c.serveSecurely()
		c.sessions.Disconnect(c.login.number)
		s.admission.leave(from)
		_ = socket.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.mu.sockets, socket)
	})
}

// transferring lists the connections that are inside a frame or a reply.
func (s *connSet) transferring() (busy []*conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.mu.sockets {
		if (c.reading.Load()|c.writing.Load())%2 == 1 {
			busy = append(busy, c)
		}
	}
	return busy
}

func (s *connSet) closeAll() {
	s.each((*net.TCPConn).CloseRead)
	force := time.AfterFunc(closeGrace, func() { s.each((*net.TCPConn).Close) })
	defer force.Stop()
	s.running.Wait()
}

func (s *connSet) each(end func(*net.TCPConn) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mu.closed = true
	for socket := range s.mu.sockets {
		_ = end(socket) // it may have ended already
	}
}
