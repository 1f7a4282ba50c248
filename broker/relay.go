package broker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/auth"
	"millrace/broker/console"
	"millrace/broker/metadata"
)

// relayed is a Kafka request that a console makes for its user. The node that serves it applies the ACLs.
type relayed struct {
	Who   auth.Identity `json:"who"`
	Frame []byte        `json:"frame"`
}

func (h consoleHost) Request(ctx context.Context, node int32, request kmsg.Request) (kmsg.Response, error) {
	who, _ := auth.From(ctx) // the console gives every request one
	r := relayed{who, kmsg.NewRequestFormatter(kmsg.FormatterClientID("millrace-console")).AppendRequest(nil, request, 0)}
	var reply peerReply
	var err error
	if node == h.Self() {
		reply.Frame, err = h.serveRelayed(r)
	} else {
		reply, err = h.askForConsole(ctx, metadata.NodeID(node), peerRequest{Relay: &r})
	}
	if err != nil {
		return nil, err
	}
	response, frame := request.ResponseKind(), kbin.Reader{Src: reply.Frame}
	frame.Span(8) // the length and the correlation id
	if response.IsFlexible() {
		kmsg.SkipTags(&frame)
	}
	if err := response.ReadFrom(frame.Src); err != nil {
		return nil, fmt.Errorf("node %d's reply to %s: %w", node, kmsg.NameForKey(request.Key()), err)
	}
	return response, nil
}

// serveRelayed runs the everyday connection loop over one frame, so no check can be missed.
func (b *Broker) serveRelayed(r relayed) ([]byte, error) {
	head := kbin.Reader{Src: r.Frame}
	head.Int32()
	key := kmsg.Key(head.Int16())
	if _, used := console.Versions[key]; !head.Ok() || !used || r.Who.Principal == "" {
		return nil, errUnknownRequest
	}
	if !b.recovered.Load() {
		return nil, errors.New("it is starting")
	}
	if !b.authorizer.canJudge(r.Who.Principal) {
		return nil, errStaleACLs
	}
	socket := &memorySocket{request: bytes.NewReader(r.Frame)}
	c := newConn(b, b.doors[0], socket) // any listener will do: the HTTP port has done the login
	c.who = r.Who
	c.serve()
	if socket.reply.Len() == 0 {
		return nil, fmt.Errorf("the %s request went unanswered: it is too large, or the node is stopping", key.Name())
	}
	return socket.reply.Bytes(), nil
}

// fromConsole reports whether the connection carries a relayed request.
func (c *conn) fromConsole() bool {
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
