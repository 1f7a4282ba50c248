package batch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Filter returns a verified batch with only the records that keep accepts, at their offsets and in
// its codec. That is b itself if it accepts all, and a bare header if none.
func (b Batch) Filter(h Header, maxBytes int, keep func(Record) bool) (Batch, Header, error) {
	var records []byte
	count, newest := int32(0), NoTimestamp
	err := b.withRecords(h, maxBytes, func(data []byte) error {
		rest := cursor{data: data}
		return walk(h, data, func(r Record) error {
			from := rest.data
			rest.take(rest.varint())
			if keep(r) {
				records, count, newest = append(records, from[:len(from)-len(rest.data)]...), count+1, max(newest, r.Timestamp)
			}
			return nil
		})
	})
	if err != nil || count == h.RecordCount {
		return b, h, err
	}
	h.RecordCount, h.MaxTimestamp = count, newest
	if count == 0 {
		return b.rebuild(h, None, 0, nil)
	}
	return b.rebuild(h, h.Codec(), 0, records)
}

// Recompress returns a verified batch in another codec. Level 0 is the codec's default.
func (b Batch) Recompress(h Header, codec Codec, level int, maxBytes int) (out Batch, outHeader Header, err error) {
	err = b.withRecords(h, maxBytes, func(records []byte) (err error) {
		out, outHeader, err = b.rebuild(h, codec, level, records)
		return err
	})
	return out, outHeader, err
}

// rebuild takes the count and the maximum timestamp from h, and the rest of the header from b.
func (b Batch) rebuild(h Header, codec Codec, level int, records []byte) (Batch, Header, error) {
	data, err := compress(bytes.Clone(b[:HeaderSize]), codec, level, records)
	if err != nil {
		return nil, h, err
	}
	out := Batch(data)
	be.PutUint32(out[lengthAt:], uint32(len(out)-leaderEpochAt))
	be.PutUint16(out[attributesAt:], h.Attributes&^codecMask|uint16(codec))
	be.PutUint64(out[maxTimestampAt:], uint64(h.MaxTimestamp))
	be.PutUint32(out[recordCountAt:], uint32(h.RecordCount))
	be.PutUint32(out[checksumAt:], out.checksum())
	h, err = ParseHeader(out)
	return out, h, err
}

var (
	gzipWriters  [gzip.BestCompression + 1]sync.Pool
	lz4Writers   = sync.Pool{New: func() any { return lz4.NewWriter(nil) }}
	zstdEncoders [zstd.SpeedBestCompression + 1]sync.Pool
)

// compress appends to dst.
func compress(dst []byte, codec Codec, level int, records []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	switch codec {
	case None:
		return append(dst, records...), nil
	case Snappy:
		return append(dst, snappy.Encode(nil, records)...), nil
	case Gzip:
		level = min(cmp.Or(max(level, 0), 6), gzip.BestCompression)
		w, _ := gzipWriters[level].Get().(*gzip.Writer)
		if w == nil {
			w, _ = gzip.NewWriterLevel(nil, level) // the level is valid
		}
		defer gzipWriters[level].Put(w)
		w.Reset(out)
		_, err := w.Write(records)
		err = errors.Join(err, w.Close())
		return out.Bytes(), err
	case LZ4:
		w := lz4Writers.Get().(*lz4.Writer)
		defer lz4Writers.Put(w)
		w.Reset(out)
		err := w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(lz4Level(level)))
		if err == nil {
			_, err = w.Write(records)
		}
		err = errors.Join(err, w.Close())
		return out.Bytes(), err
	case Zstd:
		speed := zstd.EncoderLevelFromZstd(cmp.Or(level, 3))
		e, _ := zstdEncoders[speed].Get().(*zstd.Encoder)
		if e == nil {
			// The options are valid.
			e, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
		}
		defer zstdEncoders[speed].Put(e)
		return e.EncodeAll(records, dst), nil
	}
	return nil, fmt.Errorf("%w: unknown compression %s", ErrInvalid, codec)
}

// lz4Level follows Kafka, for which the default of 9 means the fast compressor.
func lz4Level(level int) lz4.CompressionLevel {
	if level <= 0 || level == 9 {
		return lz4.Fast
	}
	return lz4.Level1 << ((min(level, 17) - 1) / 2)
}
