package protocol

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/pool"
)

// ErrMalformed marks a request after which the connection must be closed.
var ErrMalformed = errors.New("malformed request")

const (
	// fixedHeaderSize covers the key, the version and the correlation id.
	fixedHeaderSize = 8
	// HeaderBytes precede a request's body. They include its length.
	HeaderBytes = 4 + fixedHeaderSize
	// bufferBytes is small, because large frames bypass the buffer and every idle connection keeps one.
	bufferBytes = 4 << 10
)

// Header is the start of a request, which says whether the rest is worth reading.
type Header struct {
	Size          int // of the whole frame, without its length prefix
	Key           kmsg.Key
	Version       int16
	CorrelationID int32
}

// BodySize is what follows the header.
func (h Header) BodySize() int { return h.Size - fixedHeaderSize }

// Request is a frame in a pooled buffer.
type Request struct {
	Header
	frame *pool.Buffer // all that follows the fixed header
}

// Reader reads a connection's requests.
type Reader struct {
	source   *bufio.Reader
	maxBytes int
}

// NewReader returns a Reader that refuses frames of more than maxBytes.
func NewReader(source io.Reader, maxBytes int) *Reader {
	return &Reader{source: bufio.NewReaderSize(source, bufferBytes), maxBytes: maxBytes}
}

// ReadHeader returns io.EOF if the connection ends between requests.
func (r *Reader) ReadHeader() (Header, error) {
	h, err := r.PeekHeader()
	if err == nil {
		_, err = r.source.Discard(HeaderBytes)
	}
	return h, err
}

// Buffered is how many bytes have been taken from the source and not yet read.
func (r *Reader) Buffered() int { return r.source.Buffered() }

// PeekHeader is ReadHeader, but leaves the header to be read again.
func (r *Reader) PeekHeader() (Header, error) {
	prefix, err := r.source.Peek(4)
	if err != nil {
		return Header{}, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix)))
	if size < fixedHeaderSize || size > r.maxBytes {
		return Header{}, r.badSize(prefix, size)
	}
	head, err := r.source.Peek(HeaderBytes)
	if err != nil {
		return Header{}, err
	}
	fields := kbin.Reader{Src: head[4:]}
	return Header{size, kmsg.Key(fields.Int16()), fields.Int16(), fields.Int32()}, nil
}

func (r *Reader) badSize(prefix []byte, size int) error {
	switch string(prefix) {
	case "GET ", "POST", "HEAD":
		return fmt.Errorf("%w: this is HTTP, and the port speaks Kafka's protocol", ErrMalformed)
	}
	if prefix[0] == 0x16 && prefix[1] == 0x03 {
		return fmt.Errorf("%w: this is TLS, and the port is plaintext; set security.protocol=PLAINTEXT", ErrMalformed)
	}
	return fmt.Errorf("%w: a frame of %d bytes; socket.request.max.bytes is %d", ErrMalformed, size, r.maxBytes)
}

// HasBody reports whether the rest of a request has been buffered.
func (r *Reader) HasBody(h Header) bool { return r.source.Buffered() >= h.BodySize() }

// AwaitBody waits, without allocating, until the rest of a request or a few KiB of it have arrived.
func (r *Reader) AwaitBody(h Header) error {
	_, err := r.source.Peek(min(h.BodySize(), bufferBytes/2))
	return err
}

// ReadBody reads the rest of a request. It allocates all that the header claims, so the caller must
// have found room for that.
func (r *Reader) ReadBody(h Header) (Request, error) {
	frame := pool.Get(h.BodySize())
	if _, err := io.ReadFull(r.source, frame.Bytes); err != nil {
		frame.Release()
		return Request{}, err
	}
	return Request{h, frame}, nil
}

// Release gives the frame back. Byte slices decoded from it are invalid afterwards.
func (r Request) Release() { r.frame.Release() }

// ClientID is the name that the client gave itself, or empty.
func (r Request) ClientID() string { return strings.Clone(r.BorrowClientID()) }

// BorrowClientID is ClientID without a copy. The string points into the frame, and must not outlive it.
func (r Request) BorrowClientID() string {
	fields := kbin.Reader{Src: r.frame.Bytes}
	return fields.UnsafeString() // empty for null
}

// body skips the rest of the header.
func (r Request) body(flexible bool) kbin.Reader {
	fields := kbin.Reader{Src: r.frame.Bytes}
	fields.Span(max(0, int(fields.Int16())))
	if flexible {
		skipTags(&fields)
	}
	return fields
}

// Body is what follows the header of a request that is not one of Kafka's. It points into the frame.
func (r Request) Body() []byte { return r.body(false).Src }

// WriteBody frames the reply to such a request.
func WriteBody(conn io.Writer, correlationID int32, body []byte) error {
	_, err := conn.Write(kbin.AppendBytes(nil, append(kbin.AppendInt32(nil, correlationID), body...)))
	return err
}

// Decode parses the request. Its byte slices point into the frame.
func (r Request) Decode() (kmsg.Request, error) {
	message := r.Key.Request()
	if message == nil {
		return nil, r.unknown()
	}
	message.SetVersion(r.Version)
	fields := r.body(message.IsFlexible())
	err := fields.Complete()
	if err == nil {
		err = message.ReadFrom(fields.Src)
	}
	if err != nil {
		return nil, r.malformed(err)
	}
	return message, nil
}

func (r Request) unknown() error {
	return fmt.Errorf("%w: unknown API key %d, or version %d of it", ErrMalformed, r.Key, r.Version)
}

// malformed returns nil for nil.
func (r Request) malformed(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %s v%d: %w", ErrMalformed, r.Key.Name(), r.Version, cause)
}

// AppendResponse frames a response at the end of dst.
func AppendResponse(dst []byte, correlationID int32, response kmsg.Response) []byte {
	start := len(dst)
	dst = response.AppendTo(appendResponseHeader(dst, correlationID, response))
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

func appendResponseHeader(dst []byte, correlationID int32, response kmsg.Response) []byte {
	dst = kbin.AppendInt32(append(dst, 0, 0, 0, 0), correlationID)
	// A client reads the reply to ApiVersions before it knows what the broker speaks.
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		dst = append(dst, 0)
	}
	return dst
}
