package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"millrace/internal/pool"
)

// Codec is a batch's compression.
type Codec uint8

// The codecs, by their number in the attributes.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = [...]string{"none", "gzip", "snappy", "lz4", "zstd"}

func (c Codec) String() string {
	if int(c) < len(codecNames) {
		return codecNames[c]
	}
	return fmt.Sprintf("codec %d", uint8(c))
}

// inflating admits one decompression per processor. More could not run anyway, and this bounds the
// memory that batches which inflate enormously can take.
var inflating = make(chan struct{}, runtime.GOMAXPROCS(0))

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}

	// Decoding into a whole buffer needs no window, so a frame's claim of a huge one costs nothing.
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
	})
)

var errOverLimit = errors.New("over the limit")

// decompress passes the decompressed form of src to use.
func decompress(codec Codec, src []byte, maxBytes int, use func([]byte) error) error {
	inflating <- struct{}{}
	defer func() { <-inflating }()
	dst := pool.Get(min(4*len(src), maxBytes))
	defer dst.Release()
	dst.Resize(0)

	var err error
	switch codec {
	case Gzip:
		err = inflateGzip(dst, src, maxBytes)
	case Snappy:
		err = inflateSnappy(dst, src, maxBytes)
	case LZ4:
		err = inflateLZ4(dst, src, maxBytes)
	case Zstd:
		err = inflateZstd(dst, src, maxBytes)
	default:
		return fmt.Errorf("%w: unknown compression %s", ErrInvalid, codec)
	}
	switch {
	case errors.Is(err, errOverLimit):
		return fmt.Errorf("%w: its records decompress to more than %d bytes", ErrTooLarge, maxBytes)
	case err != nil:
		return fmt.Errorf("%w: its records are not valid %s: %w", ErrInvalid, codec, err)
	}
	return use(dst.Bytes)
}

func inflateGzip(dst *pool.Buffer, src []byte, maxBytes int) error {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(src)); err != nil {
		return err
	}
	return readAll(dst, r, maxBytes)
}

func inflateLZ4(dst *pool.Buffer, src []byte, maxBytes int) error {
	r := lz4Readers.Get().(*lz4.Reader)
	defer lz4Readers.Put(r)
	r.Reset(bytes.NewReader(src))
	return readAll(dst, r, maxBytes)
}

func readAll(dst *pool.Buffer, r io.Reader, maxBytes int) error {
	for filled := 0; ; {
		// One byte past the limit tells a batch that just fits from one that does not.
		if filled == len(dst.Bytes) {
			dst.Resize(min(max(2*filled, cap(dst.Bytes)), maxBytes+1))
		}
		n, err := r.Read(dst.Bytes[filled:])
		switch filled += n; {
		case filled > maxBytes:
			return errOverLimit
		case err == io.EOF:
			dst.Resize(filled)
			return nil
		case err != nil:
			return err
		}
	}
}

func inflateZstd(dst *pool.Buffer, src []byte, maxBytes int) error {
	decoder, err := zstdDecoder()
	if err != nil {
		return err
	}
	// Streaming producers leave the size out of the frame, so grow until the output fits.
	for room := min(cap(dst.Bytes), maxBytes); ; room = min(4*room, maxBytes) {
		dst.Resize(room)
		out, err := decoder.DecodeAll(src, dst.Bytes[:0:room])
		if err == nil && len(out) <= room {
			dst.Bytes = append(dst.Bytes[:0], out...)
			return nil
		}
		if err != nil && !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return err
		}
		if room == maxBytes {
			return errOverLimit
		}
		dst.Resize(0)
	}
}

// Java's snappy writes this magic, two version words, and then blocks that each follow their
// length. librdkafka and others write one bare block.
var xerialMagic = []byte("\x82SNAPPY\x00")

const xerialHeaderSize = 16

func inflateSnappy(dst *pool.Buffer, src []byte, maxBytes int) error {
	if !bytes.HasPrefix(src, xerialMagic) {
		return appendSnappyBlock(dst, src, maxBytes)
	}
	for c := (cursor{data: src}); len(c.data) > 0; {
		if bytes.HasPrefix(c.data, xerialMagic) && len(c.data) >= xerialHeaderSize {
			c.take(xerialHeaderSize)
			continue
		}
		length := c.take(4)
		if c.failed {
			return io.ErrUnexpectedEOF
		}
		if err := appendSnappyBlock(dst, c.take(int64(be.Uint32(length))), maxBytes); err != nil {
			return err
		}
	}
	return nil
}

func appendSnappyBlock(dst *pool.Buffer, block []byte, maxBytes int) error {
	size, err := snappy.DecodedLen(block)
	filled := len(dst.Bytes)
	switch {
	case err != nil:
		return err
	case size > 32*len(block): // the format cannot expand this much, so allocate nothing for the claim
		return snappy.ErrCorrupt
	case size > maxBytes-filled:
		return errOverLimit
	}
	dst.Resize(filled + size)
	// The lenient decoder also takes S2, which consumers could not read.
	_, err = snappy.DecodeStrict(dst.Bytes[filled:], block)
	return err
}
