package server

import (
	"bytes"
	"net"
	"time"

	"millrace/broker/auth"
)

// ServeRelayed serves one request that a console makes for its user, and returns the reply's frame, or nothing if the
// request went unanswered. It runs the ordinary connection loop, so that no check can be missed.
func (s *Server) ServeRelayed(who auth.Identity, frame []byte) []byte {
	socket := &memorySocket{request: bytes.NewReader(frame)}
	c := s.newConn(s.Listeners[0], socket) // any listener will do: the HTTP port has done the login
	c.Who = who
	c.serve()
	return socket.reply.Bytes()
}

// FromConsole reports whether the connection carries a relayed request.
func (c *Conn) FromConsole() bool {
	_, own := c.socket.(*memorySocket)
	return own
}

// memorySocket carries one request and its reply, and never blocks.
type memorySocket struct {
	request *bytes.Reader
	reply   bytes.Buffer
}

func (m *memorySocket) Read(p []byte) (int, error)     { return m.request.Read(p) }
func (m *memorySocket) Write(p []byte) (int, error)    { return m.reply.Write(p) }
func (*memorySocket) Close() error                     { return nil }
func (*memorySocket) LocalAddr() net.Addr              { return &net.TCPAddr{IP: net.IPv6loopback} }
func (m *memorySocket) RemoteAddr() net.Addr           { return m.LocalAddr() }
func (*memorySocket) SetDeadline(time.Time) error      { return nil }
func (*memorySocket) SetReadDeadline(time.Time) error  { return nil }
func (*memorySocket) SetWriteDeadline(time.Time) error { return nil }
