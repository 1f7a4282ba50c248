// Package load generates the benchmark's load, as cheaply as it can, since it may share the brokers' cores.
// It speaks Kafka's protocol over bare connections, builds each request once, and reads only the batch headers
// of what it fetches. Nothing is retried once a run has begun: any error code fails it.
//
// Steady, Keyed, Transactors and Consume use franz-go instead, and Trickle retries: they need to outlive a leader, or
// a real client's behaviour.
package load

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions sent. All are flexible, all name topics, and every peer serves them.
const (
	produceVersion        = 11
	fetchVersion          = 12
	metadataVersion       = 12
	listOffsetsVersion    = 6
	createTopicsVersion   = 7
	deleteTopicsVersion   = 5
	initProducerIDVersion = 4
)

const (
	// replyTimeout bounds the wait for a reply.
	replyTimeout = 2 * time.Minute
	// startTimeout outlasts Kafka's recovery of thousands of partitions.
	startTimeout = 5 * time.Minute

	maxReplyBytes = 2 * fetchMaxBytes

	correlationAt    = 8 // in a request frame: after the size, key and version
	replyHeaderBytes = 5 // the correlation id and an empty tag section
)

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("millrace-bench"))

// conn is one connection. One goroutine may send while another receives.
type conn struct {
	socket net.Conn

	sent    uint32
	request []byte

	received uint32
	reader   *bufio.Reader // takes small replies in one call; large ones bypass it
	reply    []byte
}

func dial(ctx context.Context, addr string, secure *tls.Config) (*conn, error) {
	open := new(net.Dialer).DialContext
	if secure != nil {
		open = (&tls.Dialer{Config: secure}).DialContext
	}
	socket, err := open(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return &conn{socket: socket, reader: bufio.NewReader(socket)}, nil
}

// close ignores the error, since every request that matters has had its reply by then.
func (c *conn) close() { _ = c.socket.Close() }

// send numbers a framed request and writes it.
func (c *conn) send(frame []byte) error {
	c.sent++
	binary.BigEndian.PutUint32(frame[correlationAt:], c.sent)
	_, err := c.socket.Write(frame)
	return err
}

// receive decodes the next reply. Its byte fields are valid until the following call.
func (c *conn) receive(into kmsg.Response) error {
	if err := c.socket.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return err
	}
	var prefix [4]byte
	if _, err := io.ReadFull(c.reader, prefix[:]); err != nil {
		return fmt.Errorf("await %s reply: %w", kmsg.NameForKey(into.Key()), err)
	}
	size := int(binary.BigEndian.Uint32(prefix[:]))
	if size < replyHeaderBytes || size > maxReplyBytes {
		return fmt.Errorf("a reply claims to be %d bytes long", size)
	}
	if size > len(c.reply) {
		c.reply = make([]byte, size+size/4)
	}
	if _, err := io.ReadFull(c.reader, c.reply[:size]); err != nil {
		return fmt.Errorf("read %s reply: %w", kmsg.NameForKey(into.Key()), err)
	}
	c.received++
	if id := binary.BigEndian.Uint32(c.reply); id != c.received {
		return fmt.Errorf("got the reply to request %d in place of %d", id, c.received)
	}
	return into.ReadFrom(c.reply[replyHeaderBytes:size])
}

// call sends a request and waits for its reply, which has type R.
func call[R kmsg.Response](c *conn, request kmsg.Request) (R, error) {
	reply := request.ResponseKind().(R)
	c.request = formatter.AppendRequest(c.request[:0], request, 0)
	if err := c.send(c.request); err != nil {
		return reply, err
	}
	return reply, c.receive(reply)
}
