package batch

import (
	"bytes"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// TestMain fixes the seed of the property tests. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	check(flag.Set("rapid.seed", "1"))
	m.Run()
}

const now = 1_700_000_000_000

var lenient = Rules{
	MaxBytes: math.MaxInt32, MaxDecompressedBytes: 4 << 20,
	MaxMillisBefore: math.MaxInt64, MaxMillisAfter: math.MaxInt64,
}

// encoding is one way in which producers compress records.
type encoding struct {
	name     string
	codec    Codec
	compress func([]byte) []byte
}

var (
	plain        = encoding{"none", None, slices.Clone[[]byte]}
	gzipped      = encoding{"gzip", Gzip, func(p []byte) []byte { return stream(gzipWriter, p) }}
	snappyBare   = encoding{"snappy-bare", Snappy, func(p []byte) []byte { return snappy.Encode(nil, p) }}
	snappyXerial = encoding{"snappy-xerial", Snappy, func(p []byte) []byte { return xerial.Encode(nil, p) }}
	lz4Framed    = encoding{"lz4", LZ4, func(p []byte) []byte { return stream(lz4Writer(), p) }}
	zstdSized    = encoding{"zstd-sized", Zstd, func(p []byte) []byte { return zstdWriter.EncodeAll(p, nil) }}
	zstdStreamed = encoding{"zstd-streamed", Zstd, func(p []byte) []byte { return stream(zstdWriter, p) }}

	compressed = []encoding{gzipped, snappyBare, snappyXerial, lz4Framed, zstdSized, zstdStreamed}
	encodings  = append([]encoding{plain}, compressed...)

	// These are costly to make, so the tests share them and do not run in parallel.
	gzipWriter = must(gzip.NewWriterLevel(nil, gzip.BestSpeed))
	zstdWriter = must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest)))
)

func lz4Writer(options ...lz4.Option) *lz4.Writer {
	w := lz4.NewWriter(nil)
	check(w.Apply(append(options, lz4.BlockSizeOption(lz4.Block64Kb))...))
	return w
}

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
	Flush() error
}

// stream flushes before it closes, so that the header is written before the size is known.
func stream(w compressor, data []byte) []byte {
	var out bytes.Buffer
	w.Reset(&out)
	must(w.Write(data))
	check(w.Flush())
	check(w.Close())
	return out.Bytes()
}

// frame encodes records with kmsg, which shares no code with the package under test.
func frame(records ...kmsg.Record) (data []byte) {
	for _, r := range records {
		r.Length = int32(len(r.AppendTo(nil)) - 1) // less the one byte of a zero length
		data = r.AppendTo(data)
	}
	return data
}

// draft is a producer's batch around a payload of count records.
func draft(codec Codec, count int, payload []byte) kmsg.RecordBatch {
	return kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: int16(codec), LastOffsetDelta: int32(count - 1),
		FirstTimestamp: now, MaxTimestamp: now, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(count), Records: payload,
	}
}

// seal encodes a batch with a true length and checksum.
func seal(d kmsg.RecordBatch) Batch { return reseal(d.AppendTo(nil)) }

func reseal(b Batch) Batch {
	be.PutUint32(b[8:], uint32(len(b)-12))
	be.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func (e encoding) batch(records ...kmsg.Record) Batch {
	return seal(draft(e.codec, len(records), e.compress(frame(records...))))
}

// prose returns records whose values compress about threefold, with both literals and matches.
func prose(count, valueBytes int) []kmsg.Record {
	random := rand.New(rand.NewPCG(1, 2))
	records := make([]kmsg.Record, count)
	for i := range records {
		var value []byte
		for len(value) < valueBytes {
			value = fmt.Appendf(value, `{"sensor":%d,"state":"running"}`, random.Uint32())
		}
		records[i] = kmsg.Record{OffsetDelta: int32(i), Value: value[:valueBytes]}
	}
	return records
}

// collect verifies a batch and copies its records out.
func collect(b Batch, maxBytes int) (records []Record, err error) {
	h, err := b.Verify()
	if err != nil {
		return nil, err
	}
	err = b.EachRecord(h, maxBytes, func(r Record) error {
		r.Key, r.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
		records = append(records, r)
		return nil
	})
	return records, err
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
