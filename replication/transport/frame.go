package transport

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"

	"millrace/internal/pool"
	"millrace/internal/vfs"
)

// Kind says what a request asks for. The mesh's user numbers its own from FirstKind.
type Kind uint8

const (
	kindReply Kind = iota
	kindFailure
	kindHello
	kindStatus
	kindChallenge
	// FirstKind is the lowest kind that the mesh passes to its Handler.
	FirstKind Kind = 16
)

const (
	// A frame begins with its id, its kind, and the lengths of its head and body.
	prefixBytes = 8 + 1 + 4 + 4
	// maxFrameBytes admits the largest batch that a topic can take.
	maxFrameBytes = 1<<31 + 1<<20
	// copyBelowBytes is the size under which a body is cheaper copied than sent by sendfile.
	copyBelowBytes = 32 << 10
)

// frame is a request or a reply. Its head and body lie in a pooled buffer.
type frame struct {
	id         uint64
	kind       Kind
	head, body []byte
	buf        *pool.Buffer
}

// link carries frames over one connection, for any number of senders and one receiver.
type link struct {
	socket net.Conn
	reader *bufio.Reader
	// These sign the two hellos. They are nil without a secret, or with a node of an older release.
	sendKey, receiveKey []byte

	writeMu sync.Mutex
	mu      struct {
		sync.Mutex
		flushing bool
		queued   []byte
	}
}

func newLink(socket net.Conn) *link {
	return &link{socket: socket, reader: bufio.NewReaderSize(socket, copyBelowBytes)}
}

func (l *link) receive(maxBytes int64) (f frame, err error) {
	prefix, err := l.reader.Peek(prefixBytes)
	if err != nil {
		return f, err
	}
	f.id, f.kind = binary.BigEndian.Uint64(prefix), Kind(prefix[8])
	head, body := int64(binary.BigEndian.Uint32(prefix[9:])), int64(binary.BigEndian.Uint32(prefix[13:]))
	if head+body > maxBytes {
		return f, fmt.Errorf("%w: a frame of %d bytes", errNotPeer, head+body)
	}
	_, _ = l.reader.Discard(prefixBytes) // it has been peeked
	f.buf = pool.Get(int(head + body))
	f.head, f.body = f.buf.Bytes[:head], f.buf.Bytes[head:]
	if _, err := io.ReadFull(l.reader, f.buf.Bytes); err != nil {
		f.buf.Release()
		return frame{}, err
	}
	return f, nil
}

// send writes a frame, and closes the connection if that fails part of the way. Concurrent small frames share one write.
func (l *link) send(id uint64, kind Kind, head []byte, body vfs.Range) error {
	copied := 0
	if body.Length < copyBelowBytes {
		copied = int(body.Length)
	}
	buf := pool.Get(prefixBytes + len(head) + copied)
	defer buf.Release()
	out := append(binary.BigEndian.AppendUint64(buf.Bytes[:0], id), byte(kind))
	out = binary.BigEndian.AppendUint32(out, uint32(len(head)))
	out = append(binary.BigEndian.AppendUint32(out, uint32(body.Length)), head...)
	if body.Length >= copyBelowBytes {
		return l.write(out, body)
	}
	if copied > 0 {
		if err := body.Read(buf.Bytes[len(out):]); err != nil {
			return err
		}
	}
	return l.combine(buf.Bytes)
}

// combine writes data, or leaves it to the sender that is already writing.
func (l *link) combine(data []byte) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mu.flushing {
		l.mu.queued = append(l.mu.queued, data...)
		return nil
	}
	l.mu.flushing = true
	for ; len(data) > 0 && err == nil; data, l.mu.queued = l.mu.queued, nil {
		l.mu.Unlock()
		err = l.write(data, vfs.Range{})
		l.mu.Lock()
	}
	l.mu.flushing = false
	return err
}

func (l *link) write(data []byte, body vfs.Range) (err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if body.Length > 0 {
		err = vfs.Send(l.socket, data, body)
	} else {
		_, err = l.socket.Write(data)
	}
	if err != nil {
		_ = l.socket.Close()
	}
	return err
}
