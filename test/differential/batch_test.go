//go:build compat

package differential

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in a record batch.
const (
	lengthAt      = 8
	leaderEpochAt = 12
	checksumAt    = 17
	attributesAt  = 21
	producerIDAt  = 43
	headerBytes   = 61
)

// longAgo is far from the clock, so that the brokers' own timestamps can be told from records'.
const longAgo = 1_600_000_000_000

// wholeBatches leaves out the part of a batch with which Kafka fills a size limit.
func wholeBatches(data []byte) (batches [][]byte) {
	for len(data) >= headerBytes {
		size := leaderEpochAt + int(binary.BigEndian.Uint32(data[lengthAt:]))
		if size > len(data) {
			break
		}
		batches, data = append(batches, data[:size]), data[size:]
	}
	return batches
}

// decodeBatches leaves out what depends on the compressor.
func decodeBatches(data []byte) []kmsg.RecordBatch {
	batches := []kmsg.RecordBatch{}
	for _, data := range wholeBatches(data) {
		var b kmsg.RecordBatch
		if b.ReadFrom(data) == nil && uint32(b.CRC) == checksum(data) {
			if plain, err := kgo.DefaultDecompressor().Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&7)); err == nil {
				b.Records, b.Length, b.CRC = plain, 0, 0
			}
		}
		batches = append(batches, b)
	}
	return batches
}

func checksum(batch []byte) uint32 {
	return crc32.Checksum(batch[attributesAt:], crc32.MakeTable(crc32.Castagnoli))
}

func (s *sequence) newBatch() kmsg.RecordBatch {
	b := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: longAgo + s.random.Int64N(100), NumRecords: 1 + s.random.Int32N(3),
	}
	for i := range b.NumRecords {
		r := kmsg.Record{
			OffsetDelta: i, TimestampDelta64: int64(i) * s.random.Int64N(9), Key: rarely(s, []byte{byte(i)}, nil, []byte{}),
			Value: rarely(s, []byte("a value"), nil, bytes.Repeat([]byte("long"), 500)), Headers: pick(s, nil, []kmsg.Header{{Key: "h"}}),
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1) // less the one byte of a zero length
		b.Records, b.LastOffsetDelta, b.MaxTimestamp = r.AppendTo(b.Records), i, max(b.MaxTimestamp, b.FirstTimestamp+r.TimestampDelta64)
	}
	if s.oneIn(2) {
		compressor, err := kgo.DefaultCompressor(pick(s, kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(),
			kgo.ZstdCompression()))
		must(s.T, err)
		packed, codec := compressor.Compress(new(bytes.Buffer), b.Records)
		b.Records, b.Attributes = slices.Clone(packed), int16(codec)
	}
	return b
}

func encode(b kmsg.RecordBatch) []byte {
	b.Length = int32(headerBytes - leaderEpochAt + len(b.Records))
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[checksumAt:], checksum(data))
	return data
}

// spoil gives a batch one fault.
func (s *sequence) spoil(b kmsg.RecordBatch) []byte {
	data := encode(b)
	switch s.random.IntN(8) {
	case 0:
		data[checksumAt]++
		return data
	case 1:
		return data[:len(data)-1]
	case 2:
		return slices.Concat(data, data)
	case 3:
		return []byte{}
	case 4:
		b.FirstOffset = 5
	case 5:
		b.LastOffsetDelta++
	case 6:
		b.Attributes |= controlBit
	default:
		b.FirstTimestamp, b.MaxTimestamp = b.FirstTimestamp+longAgo, b.MaxTimestamp+longAgo
	}
	return encode(b)
}
