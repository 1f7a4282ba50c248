package batch

import (
	"errors"
	"math"
	"runtime"
	"sync/atomic"
	"weak"

	"github.com/klauspost/compress/zstd"

	"millrace/internal/pool"
)

const (
	// ordinaryBytes is the most that a batch decompresses to without counting as large. With a decoder's slack it fits 8 MiB.
	ordinaryBytes = 8<<20 - 2*zstdSlack
	// ordinaryCost covers such a buffer, those that it outgrew and the decoder.
	ordinaryCost = 16 << 20
	// largeCost is that of a batch at the default limit.
	largeCost = 64 << 20
	// wholeBelow is the limit up to which a large batch gets room for all of it at once, since growing takes twice that.
	wholeBelow = 256 << 20
)

// limiter admits only so many decompressions at a time. Large ones queue apart, so ordinary ones
// never wait for them.
type limiter struct {
	ordinary chan struct{}
	large    chan weak.Pointer[pool.Buffer] // each slot's buffer, until the collector takes it
}

var currentLimiter atomic.Pointer[limiter]

func init() { LimitDecompression(math.MaxInt64) }

// LimitDecompression sets how much memory all decompressions in the process take together. It always admits
// one ordinary and one large batch, and of each no more than there are processors.
func LimitDecompression(bytes int64) {
	slots := func(cost int64) int64 { return max(1, min(bytes/cost, int64(runtime.GOMAXPROCS(0)))) }
	l := &limiter{make(chan struct{}, slots(2*ordinaryCost)), make(chan weak.Pointer[pool.Buffer], slots(2*largeCost))}
	for range cap(l.large) {
		l.large <- weak.Pointer[pool.Buffer]{}
	}
	currentLimiter.Store(l)
}

// decompress passes the decompressed form of src to use.
func decompress(codec Codec, src []byte, maxBytes int, use func([]byte) error) error {
	l := currentLimiter.Load()
	maxBytes = min(maxBytes, math.MaxInt32) // keeps sums from overflowing
	if h := new(zstd.Header); codec == Zstd && h.Decode(src) == nil && h.HasFCS && h.FrameContentSize > uint64(maxBytes) {
		return decompressesTooFar(maxBytes) // without waiting for a slot
	}
	if len(src) < ordinaryBytes {
		if fits, err := l.tryOrdinary(codec, src, maxBytes, use); fits {
			return err
		}
	}
	slot := <-l.large
	defer func() { l.large <- slot }()
	room := min(maxBytes, max(4*len(src), 4*ordinaryBytes))
	if maxBytes <= wholeBelow {
		room = maxBytes + zstdSlack
	}
	dst := slot.Value()
	if dst == nil || cap(dst.Bytes) < room {
		dst = &pool.Buffer{Bytes: make([]byte, room)}
		slot = weak.Make(dst)
	}
	defer runtime.KeepAlive(dst)
	if err := decode(dst, codec, src, maxBytes); err != nil {
		return err
	}
	return use(dst.Bytes)
}

func (l *limiter) tryOrdinary(codec Codec, src []byte, maxBytes int, use func([]byte) error) (fits bool, _ error) {
	l.ordinary <- struct{}{}
	defer func() { <-l.ordinary }()
	room := min(maxBytes, ordinaryBytes)
	dst := pool.Get(min(4*len(src), room))
	defer dst.Release()
	if err := decode(dst, codec, src, room); err != nil {
		return room == maxBytes || !errors.Is(err, ErrTooLarge), err
	}
	return true, use(dst.Bytes)
}
