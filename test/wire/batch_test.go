package wire

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Times are in milliseconds, as on the wire.
const (
	hour = int64(time.Hour / time.Millisecond)
	year = 365 * 24 * hour
)

// t0 dates records unless a test says otherwise: recent enough for default retention to keep them.
var t0 = time.Now().UnixMilli() - hour

// Positions in a batch, and bits of its attributes.
const (
	lengthAt      = 8
	leaderEpochAt = 12
	magicAt       = 16
	crcAt         = 17
	attributesAt  = 21
	recordsAt     = 61

	logAppendTimeBit = 1 << 3
	transactionalBit = 1 << 4
	controlBit       = 1 << 5
)

type codec struct {
	name     string
	id       int16
	compress func([]byte) []byte
}

var (
	plainCodec  = codec{"none", 0, func(data []byte) []byte { return data }}
	gzipCodec   = codec{"gzip", 1, streamed(gzip.NewWriter)}
	snappyCodec = codec{"snappy", 2, func(data []byte) []byte { return snappy.Encode(nil, data) }}
	xerialCodec = codec{"xerial snappy", 2, xerial}
	lz4Codec    = codec{"lz4", 3, streamed(lz4.NewWriter)}
	zstdCodec   = codec{"zstd", 4, func(data []byte) []byte { return zstd.EncodeTo(nil, data) }}

	codecs = []codec{plainCodec, gzipCodec, snappyCodec, xerialCodec, lz4Codec, zstdCodec}
)

func streamed[W io.WriteCloser](newWriter func(io.Writer) W) func([]byte) []byte {
	return func(data []byte) []byte {
		var out bytes.Buffer
		w := newWriter(&out)
		_, _ = w.Write(data) // a bytes.Buffer does not fail
		w.Close()
		return out.Bytes()
	}
}

// xerial is the Java client's snappy framing, in blocks so small that records straddle them.
func xerial(data []byte) []byte {
	out := []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")
	for chunk := range slices.Chunk(data, 16) {
		block := snappy.Encode(nil, chunk)
		out = append(binary.BigEndian.AppendUint32(out, uint32(len(block))), block...)
	}
	return out
}

// batch is a record batch under construction. Encoding fills in only the lengths and the CRC, so a
// test can make any other field lie.
type batch struct {
	kmsg.RecordBatch
	records []kmsg.Record
	codec   codec
}

// batchOf makes a valid batch of count records, all dated t0.
func batchOf(count int) *batch {
	b := &batch{codec: plainCodec, RecordBatch: kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: t0, MaxTimestamp: t0,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(count), LastOffsetDelta: int32(count - 1),
	}}
	for i := range count {
		b.records = append(b.records, kmsg.Record{OffsetDelta: int32(i), Key: []byte{byte(i)}, Value: []byte("value")})
	}
	return b
}

// batchAt makes a batch with one record for each timestamp.
func batchAt(timestamps ...int64) *batch {
	b := batchOf(len(timestamps))
	b.FirstTimestamp, b.MaxTimestamp = timestamps[0], slices.Max(timestamps)
	for i, timestamp := range timestamps {
		b.records[i].TimestampDelta64 = timestamp - timestamps[0]
	}
	return b
}

// sized pads the first record until the uncompressed batch takes exactly size bytes.
func (b *batch) sized(size int) *batch {
	for range 3 { // the padding widens two varints, which later rounds make up for
		b.records[0].Value = make([]byte, len(b.records[0].Value)+size-len(b.bytes()))
	}
	return b
}

func (b *batch) compressed(with codec) *batch {
	b.codec = with
	return b
}

func (b *batch) from(producerID int64, epoch int16, sequence int32) *batch {
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = producerID, epoch, sequence
	return b
}

// mangled changes the encoded records before they are compressed and checksummed.
func (b *batch) mangled(mangle func([]byte) []byte) *batch {
	compress := b.codec.compress
	b.codec.compress = func(data []byte) []byte { return compress(mangle(data)) }
	return b
}

func (b *batch) with(edit func(*batch)) *batch {
	edit(b)
	return b
}

func (b *batch) bytes() []byte {
	var records []byte
	for _, r := range b.records {
		r.Length = int32(len(r.AppendTo(nil)) - 1) // a length of 0 takes one byte
		records = r.AppendTo(records)
	}
	header := b.RecordBatch
	header.Attributes |= b.codec.id
	header.Records = b.codec.compress(records)
	header.Length = int32(recordsAt - leaderEpochAt + len(header.Records))
	data := header.AppendTo(nil)
	binary.BigEndian.PutUint32(data[crcAt:], checksum(data))
	return data
}

// stored is the batch as a broker should serve it.
func (b *batch) stored(offset int64, leaderEpoch int32) []byte {
	stamped := *b
	stamped.FirstOffset, stamped.PartitionLeaderEpoch = offset, leaderEpoch
	return stamped.bytes()
}

func checksum(data []byte) uint32 {
	return crc32.Checksum(data[attributesAt:], crc32.MakeTable(crc32.Castagnoli))
}

// legacyMessage is a valid message set of magic 0 or 1.
func legacyMessage(magic int8, value []byte) []byte {
	data := (&kmsg.MessageV0{Value: value}).AppendTo(nil)
	if magic == 1 {
		data = (&kmsg.MessageV1{Magic: 1, Timestamp: t0, Value: value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[12:], crc32.ChecksumIEEE(data[magicAt:]))
	return data
}

// splitBatches decodes the headers in a fetched record set and checks each CRC.
func (c *conn) splitBatches(data []byte) []kmsg.RecordBatch {
	c.t.Helper()
	var batches []kmsg.RecordBatch
	for len(data) > 0 {
		var b kmsg.RecordBatch
		if err := b.ReadFrom(data); err != nil {
			if !sendsPartialBatches {
				c.t.Errorf("the record set ends with %d bytes of a partial batch", len(data))
			}
			break
		}
		size := leaderEpochAt + int(b.Length)
		equal(c.t, "CRC of a fetched batch", uint32(b.CRC), checksum(data[:size]))
		batches, data = append(batches, b), data[size:]
	}
	return batches
}
