package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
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

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}

	// Decoding into a whole buffer needs no window, so a frame's claim of a huge one costs nothing.
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true),
			zstd.WithDecoderMaxWindow(zstdMaxWindow))
	})
)

// zstdMaxWindow is the most that the reference library lets a streaming consumer allocate.
const zstdMaxWindow = 128 << 20

var errOverLimit = errors.New("over the limit")

func decompressesTooFar(maxBytes int) error {
	return fmt.Errorf("%w: its records decompress to more than %d bytes", ErrTooLarge, maxBytes)
}

// decode replaces the content of dst with the decompressed form of src.
func decode(dst *pool.Buffer, codec Codec, src []byte, maxBytes int) error {
	dst.Resize(0)

	var err error
	switch codec {
	case Gzip:
		err = decodeGzip(dst, src, maxBytes)
	case Snappy:
		err = decodeSnappy(dst, src, maxBytes)
	case LZ4:
		err = decodeLZ4(dst, src, maxBytes)
	case Zstd:
		err = decodeZstd(dst, src, maxBytes)
	default:
		return fmt.Errorf("%w: unknown compression %s", ErrInvalid, codec)
	}
	switch {
	case errors.Is(err, errOverLimit):
		return decompressesTooFar(maxBytes)
	case err != nil:
		return fmt.Errorf("%w: its records are not valid %s: %w", ErrInvalid, codec, err)
	}
	return nil
}

func decodeGzip(dst *pool.Buffer, src []byte, maxBytes int) error {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(src)); err != nil {
		return err
	}
	return readAll(dst, r, maxBytes)
}

func decodeLZ4(dst *pool.Buffer, src []byte, maxBytes int) error {
	if !isPlainLZ4Frame(src) {
		return errors.New("want one whole frame of independent blocks")
	}
	r := lz4Readers.Get().(*lz4.Reader)
	defer lz4Readers.Put(r)
	r.Reset(bytes.NewReader(src))
	return readAll(dst, r, maxBytes)
}

// isPlainLZ4Frame reports whether src has the one shape that the Java client reads. Our decoder also
// takes dependent blocks, the legacy format and several frames in a row.
func isPlainLZ4Frame(src []byte) bool {
	const (
		independent, blockChecksums, contentSize, contentChecksum = 0x20, 0x10, 0x08, 0x04

		storedBlock = 1 << 31
	)
	c := cursor{data: src}
	start := c.take(7) // magic, flags, block size and the descriptor's checksum
	if !bytes.HasPrefix(start, []byte("\x04\x22\x4d\x18")) || start[4]&independent == 0 {
		return false
	}
	skipIf := func(flag byte, n int64) {
		if start[4]&flag != 0 {
			c.take(n)
		}
	}
	skipIf(contentSize, 8)
	for word := c.take(4); !c.failed && binary.LittleEndian.Uint32(word) != 0; word = c.take(4) {
		c.take(int64(binary.LittleEndian.Uint32(word) &^ storedBlock))
		skipIf(blockChecksums, 4)
	}
	skipIf(contentChecksum, 4)
	return !c.failed && len(c.data) == 0
}

func readAll(dst *pool.Buffer, r io.Reader, maxBytes int) error {
	for filled := 0; ; {
		// One byte past the limit tells a batch that just fits from one that does not.
		if filled == len(dst.Bytes) {
			dst.Resize(min(max(2*filled, cap(dst.Bytes)), maxBytes+1))
		}
		n, err := r.Read(dst.Bytes[filled:])
		filled += n
		switch {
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

// The decoder does not always say that it ran out of room: in the middle of a block it fails as it
// does for corruption. So it is lent a block more than the output may take, and how far it got tells
// the two apart. The 16 bytes let it use its faster copies, which overshoot.
const zstdSlack = 128<<10 + 16

func decodeZstd(dst *pool.Buffer, src []byte, maxBytes int) error {
	decoder, err := zstdDecoder()
	if err != nil {
		return err
	}
	room := min(cap(dst.Bytes), maxBytes)
	if h := new(zstd.Header); h.Decode(src) == nil && h.HasFCS {
		if h.FrameContentSize > uint64(maxBytes) {
			return errOverLimit
		}
		room = int(h.FrameContentSize)
	}
	// Streaming producers leave the size out of the frame, so grow until the output fits.
	for ; ; room *= 4 {
		dst.Resize(0) // so that growing copies nothing
		dst.Resize(min(room, maxBytes) + zstdSlack)
		room = cap(dst.Bytes) - zstdSlack
		out, err := decoder.DecodeAll(src, dst.Bytes[:0])
		switch {
		case len(out) > maxBytes:
			return errOverLimit
		case err == nil:
			dst.Bytes = out
			return nil
		case len(out) <= room && !errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return err
		case room >= maxBytes:
			return errOverLimit
		}
	}
}

// Java's snappy writes this magic, two version words, and then blocks that each follow their
// length. librdkafka and others write one bare block.
var xerialMagic = []byte("\x82SNAPPY\x00")

const xerialHeaderSize = 16

func decodeSnappy(dst *pool.Buffer, src []byte, maxBytes int) error {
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
