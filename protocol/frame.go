package protocol

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/pool"
)

// ErrMalformed marks a request after which the connection must be closed.
var ErrMalformed = errors.New("malformed request")

const (
	// fixedHeaderSize covers the key, the version and the correlation id.
	fixedHeaderSize = 8
	// firstReadBytes is what a connection may make the broker allocate on the strength of a length alone.
	firstReadBytes = 64 << 10
)

// Header is the start of a request, which says whether the rest is worth reading.
type Header struct {
	Size          int // of the whole frame, without its length prefix
	Key           kmsg.Key
	Version       int16
	CorrelationID int32
}

// Request is a frame in a pooled buffer.
type Request struct {
	Header
	frame *pool.Buffer // all that follows the fixed header
}

// Reader reads a connection's requests.
type Reader struct {
	source   *bufio.Reader
	maxBytes int
	largest  int // the largest frame that has arrived whole
}

// NewReader refuses frames of more than maxBytes.
func NewReader(source io.Reader, maxBytes int) *Reader {
	// A small buffer, because large frames bypass it and every idle connection keeps one.
	return &Reader{source: bufio.NewReaderSize(source, 4<<10), maxBytes: maxBytes}
}

// ReadHeader returns io.EOF if the connection ends between requests.
func (r *Reader) ReadHeader() (Header, error) {
	prefix, err := r.source.Peek(4)
	if err != nil {
		return Header{}, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix)))
	if size < fixedHeaderSize || size > r.maxBytes {
		return Header{}, r.badSize(prefix, size)
	}
	head, err := r.source.Peek(4 + fixedHeaderSize)
	if err != nil {
		return Header{}, err
	}
	fields := kbin.Reader{Src: head[4:]}
	h := Header{size, kmsg.Key(fields.Int16()), fields.Int16(), fields.Int32()}
	_, err = r.source.Discard(len(head))
	return h, err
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

// ReadBody reads the rest of a request. Memory grows with the bytes that arrive, not with the claim.
func (r *Reader) ReadBody(h Header) (Request, error) {
	size := h.Size - fixedHeaderSize
	frame := pool.Get(min(size, max(firstReadBytes, 2*r.largest)))
	for filled := 0; ; frame.Resize(min(size, 4*filled)) {
		if _, err := io.ReadFull(r.source, frame.Bytes[filled:]); err != nil {
			frame.Release()
			return Request{}, err
		}
		if filled = len(frame.Bytes); filled == size {
			r.largest = max(r.largest, size)
			return Request{h, frame}, nil
		}
	}
}

// Release gives the frame back. Byte slices decoded from it are invalid afterwards.
func (r Request) Release() { r.frame.Release() }

// ClientID is the name that the client gave itself, or empty.
func (r Request) ClientID() string {
	fields := kbin.Reader{Src: r.frame.Bytes}
	if id := fields.NullableString(); id != nil {
		return *id
	}
	return ""
}

// body skips the rest of the header.
func (r Request) body(flexible bool) *kbin.Reader {
	fields := &kbin.Reader{Src: r.frame.Bytes}
	fields.Span(max(0, int(fields.Int16())))
	if flexible {
		skipTags(fields)
	}
	return fields
}

func skipTags(fields *kbin.Reader) {
	for n := fields.Uvarint(); n > 0 && fields.Ok(); n-- {
		fields.Uvarint()
		fields.Span(int(fields.Uvarint()))
	}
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
		return nil, fmt.Errorf("%w: unknown API key %d", ErrMalformed, r.Key)
	}
	message.SetVersion(r.Version)
	fields := r.body(message.IsFlexible())
	err := fields.Complete()
	if produce, ok := message.(*kmsg.ProduceRequest); ok {
		err = decodeProduce(produce, fields)
	} else if err == nil {
		err = message.ReadFrom(fields.Src)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %s v%d: %w", ErrMalformed, r.Key.Name(), r.Version, err)
	}
	return message, nil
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
