package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// inflates reports how src fails to decompress to want.
func inflates(codec Codec, src []byte, maxBytes int, want []byte) error {
	return decompress(codec, src, maxBytes, func(got []byte) error {
		if !bytes.Equal(got, want) {
			return fmt.Errorf("got %d bytes that are not the %d wanted", len(got), len(want))
		}
		return nil
	})
}

func refusal(codec Codec, src []byte, maxBytes int) error {
	return decompress(codec, src, maxBytes, func([]byte) error { return nil })
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestDecompressionLimitIsExact(t *testing.T) {
	const largest = 1<<20 + 1
	noise := make([]byte, largest)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	contents := map[string][]byte{
		"noise": noise, "zeros": make([]byte, largest), "prose": prose(1, largest)[0].Value,
		"echoes": bytes.Repeat(noise[:100], largest/100+1),
	}
	for _, e := range compressed {
		t.Run(e.name, func(t *testing.T) {
			for name, content := range contents {
				// The sizes straddle the pool's classes and the codecs' blocks.
				for _, size := range []int{1, 512, 513, 5000, 64 << 10, 128<<10 + 1, largest} {
					src := e.compress(content[:size])
					for limit, want := range map[int]error{size / 3: ErrTooLarge, size - 1: ErrTooLarge, size: nil, math.MaxInt: nil} {
						if err := inflates(e.codec, src, limit, content[:size]); !errors.Is(err, want) {
							t.Errorf("%d bytes of %s under a limit of %d: got %v, want %v", size, name, limit, err, want)
						}
					}
				}
			}
		})
	}
}

func TestTheTwoZstdEncodingsDiffer(t *testing.T) {
	var sized, streamed zstd.Header
	content := frame(prose(10, 100)...)
	check(errors.Join(sized.Decode(zstdSized.compress(content)), streamed.Decode(zstdStreamed.compress(content))))
	if !sized.HasFCS || streamed.HasFCS {
		t.Errorf("content size in the sized frame: %t, in the streamed one: %t", sized.HasFCS, streamed.HasFCS)
	}
}

func TestConcatenatedStreams(t *testing.T) {
	for _, e := range []encoding{gzipped, snappyXerial, zstdSized, zstdStreamed} {
		for _, size := range []int{1000, 300 << 10} {
			part := prose(1, size)[0].Value
			src, want := bytes.Repeat(e.compress(part), 3), bytes.Repeat(part, 3)
			if err := inflates(e.codec, src, len(want), want); err != nil {
				t.Errorf("%s, three parts of %d bytes: %v", e.name, size, err)
			}
			if err := refusal(e.codec, src, len(want)-1); !errors.Is(err, ErrTooLarge) {
				t.Errorf("%s, three parts of %d bytes, over the limit: got %v", e.name, size, err)
			}
		}
	}
}

func TestLZ4FrameOptions(t *testing.T) {
	content := prose(1, 100<<10)[0].Value
	for _, option := range []lz4.Option{lz4.ChecksumOption(false), lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(content)))} {
		var src bytes.Buffer
		w := lz4.NewWriter(&src)
		check(w.Apply(option))
		must(w.Write(content))
		check(w.Close())
		if err := inflates(LZ4, src.Bytes(), len(content), content); err != nil {
			t.Errorf("%v: %v", option, err)
		}
	}
}

func TestCutOrPaddedPayloadsAreInvalid(t *testing.T) {
	for _, e := range compressed {
		payload := e.compress(frame(prose(3, 100)...))
		for n := range len(payload) + 5 {
			want := ErrInvalid
			if n == len(payload) {
				want = nil
			}
			changed := append(slices.Clone(payload), "junk"...)[:n]
			if _, err := seal(draft(e.codec, 3, changed)).Accept(lenient, now); !errors.Is(err, want) {
				t.Errorf("%s, %d bytes in place of %d: got %v, want %v", e.name, n, len(payload), err, want)
			}
		}
	}
}

// zstdRun is a frame of blocks that each repeat one byte 128 KiB times. The header follows the magic.
func zstdRun(blocks int, header ...byte) []byte {
	const block, lastBlock = "\x02\x00\x10a", "\x03\x00\x10a"
	return slices.Concat([]byte("\x28\xb5\x2f\xfd"), header, bytes.Repeat([]byte(block), blocks-1), []byte(lastBlock))
}

// zstdWindow is the descriptor of a window of 2^log bytes.
func zstdWindow(log byte) byte { return (log - 10) << 3 }

// Our decoders could read all of these, but stored, they would stop some consumers for good.
func TestPayloadsThatConsumersCannotReadAreInvalid(t *testing.T) {
	content := bytes.Repeat(prose(1, 100)[0].Value, 1000)
	// The descriptor of dependent blocks of 64 KiB and its checksum, then one stored block.
	dependent := []byte("\x04\x22\x4d\x18\x40\x40\xc0" + "\x01\x00\x00\x80a" + "\x00\x00\x00\x00")
	for _, c := range []struct {
		name  string
		codec Codec
		src   []byte
	}{
		{"S2 as snappy", Snappy, s2.Encode(nil, content)},
		{"lz4 with dependent blocks", LZ4, dependent},
		{"lz4's legacy frame", LZ4, stream(lz4Writer(lz4.LegacyOption(true)), content)},
		{"two lz4 frames", LZ4, bytes.Repeat(lz4Framed.compress(content), 2)},
		{"a zstd window of 256 MiB", Zstd, zstdRun(1, 0, zstdWindow(28))},
	} {
		if err := refusal(c.codec, c.src, 1<<20); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v, want ErrInvalid", c.name, err)
		}
	}
}

func TestBombsCostNoMoreThanTheLimit(t *testing.T) {
	const limit, mebibytes = 1 << 20, 64
	zeros := make([]byte, 1<<20)
	lz4Frame := stream(lz4Writer(lz4.ChecksumOption(false)), zeros)
	lz4Blocks, lz4End := lz4Frame[7:len(lz4Frame)-4], lz4Frame[len(lz4Frame)-4:]
	for _, c := range []struct {
		name  string
		codec Codec
		src   []byte
	}{
		{"gzip", Gzip, bytes.Repeat(gzipped.compress(zeros), mebibytes)},
		{"snappy", Snappy, bytes.Repeat(snappyXerial.compress(zeros), mebibytes)},
		{"lz4", LZ4, slices.Concat(lz4Frame[:7], bytes.Repeat(lz4Blocks, mebibytes), lz4End)},
		{"zstd, one frame", Zstd, zstdRun(8*mebibytes, 0, zstdWindow(17))},
		{"zstd, sized frames", Zstd, bytes.Repeat(zstdSized.compress(zeros), mebibytes)},
		{"zstd, streamed frames", Zstd, bytes.Repeat(zstdStreamed.compress(zeros), mebibytes)},
	} {
		var err error
		allocated := allocatedBy(func() { err = refusal(c.codec, c.src, limit) })
		if !errors.Is(err, ErrTooLarge) || allocated > 12*limit {
			t.Errorf("%s: got %v after allocating %d bytes", c.name, err, allocated)
		}
	}
}

func TestAClaimAloneAllocatesLittle(t *testing.T) {
	const limit = 100 << 20
	zstdClaim := func(size uint64) []byte {
		return zstdRun(1, binary.LittleEndian.AppendUint64([]byte{0xc0, zstdWindow(17)}, size)...)
	}
	for _, c := range []struct {
		name  string
		codec Codec
		src   []byte
		want  error
	}{
		{"a snappy size", Snappy, append(binary.AppendUvarint(nil, limit), 0, 'a'), ErrInvalid},
		{"a xerial block length", Snappy, append(snappyXerial.compress([]byte("a")), 0x7f, 0xff, 0xff, 0xff), ErrInvalid},
		{"a zstd size that is true", Zstd, zstdClaim(128 << 10), nil},
		{"a zstd size over the limit", Zstd, zstdClaim(limit + 1), ErrTooLarge},
		{"a zstd window of 128 MiB", Zstd, zstdRun(1, 0, zstdWindow(27)), nil},
	} {
		var err error
		allocated := allocatedBy(func() { err = refusal(c.codec, c.src, limit) })
		if !errors.Is(err, c.want) || allocated > 4<<20 {
			t.Errorf("%s: got %v after allocating %d bytes, want %v", c.name, err, allocated, c.want)
		}
	}
}

func TestPooledDecodersServeManyGoroutinesAndSurviveErrors(t *testing.T) {
	var group sync.WaitGroup
	for i := range 3 * len(compressed) {
		e, content := compressed[i%len(compressed)], bytes.Repeat(fmt.Append(nil, "goroutine ", i), 1000)
		src := e.compress(content)
		group.Go(func() {
			for range 10 {
				if refusal(e.codec, src[:len(src)-5], len(content)) == nil || refusal(e.codec, src, 10) == nil {
					t.Errorf("%s: a bad payload passed", e.name)
				}
				if err := inflates(e.codec, src, len(content), content); err != nil {
					t.Errorf("%s: %v", e.name, err)
				}
			}
		})
	}
	group.Wait()
}
