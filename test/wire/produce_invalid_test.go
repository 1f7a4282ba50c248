package wire

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func flipped(data []byte, at int) []byte {
	data = slices.Clone(data)
	data[at] ^= 0x55
	return data
}

type invalidRecords struct {
	name    string
	records []byte
	want    code
}

// expectRefusals sends each record set between two valid batches, which must end up adjacent.
func expectRefusals(c *conn, cases []invalidRecords) {
	for _, tc := range cases {
		c.run(tc.name, func(t *testing.T, c *conn) {
			p, good := c.newPartition(), batchOf(2)
			c.fill(p, good)
			got := c.produce(p, tc.records)
			if tc.want == none {
				equal(t, "outcome", got, accepted(2))
				return
			}
			if got != refusedByLog(tc.want) { // clients use the log start offset only after sequence errors
				equal(t, "outcome", got, refused(tc.want))
			}
			equal(t, "next batch", c.produce(p, good.bytes()), accepted(2))
			epoch := c.leaderEpoch(p)
			equal(t, "log", c.fetchBytes(p, 0), slices.Concat(good.stored(0, epoch), good.stored(2, epoch)))
		})
	}
}

func TestProduceInvalidFraming(t *testing.T) {
	good := batchOf(3).bytes()
	withLength := func(length int32) []byte {
		return slices.Concat(good[:lengthAt], binary.BigEndian.AppendUint32(nil, uint32(length)), good[leaderEpochAt:])
	}
	withMagic := func(magic int8) []byte { return batchOf(3).with(func(b *batch) { b.Magic = magic }).bytes() }
	cases := []invalidRecords{
		{"damaged CRC", flipped(good, crcAt), corruptMessage},
		{"damaged record", flipped(good, len(good)-2), corruptMessage},
		{"empty", []byte{}, invalidRecord},
		{"cut inside the length", good[:10], invalidRecord},
		{"cut inside the header", good[:40], invalidRecord},
		{"cut by one byte", good[:len(good)-1], invalidRecord},
		{"a trailing byte", slices.Concat(good, []byte{0}), partialSecondBatch},
		{"trailing zeros", slices.Concat(good, make([]byte, 80)), zerosAfterBatch},
		{"a batch and a half", slices.Concat(good, good[:70]), partialSecondBatch},
		{"two batches", slices.Concat(good, good), invalidRecord},
		{"length negative", withLength(-1), corruptMessage},
		{"length zero", withLength(0), corruptMessage},
		{"length less than a header", withLength(30)[:42], lengthBelowHeader},
		{"length huge", withLength(math.MaxInt32 - 12), invalidRecord},
		{"magic 0", legacyMessage(0, []byte("short")), invalidRecord},
		{"magic 1", legacyMessage(1, []byte("short")), invalidRecord},
		{"magic 1, as long as a batch", legacyMessage(1, make([]byte, 200)), invalidRecord},
		{"magic 3", withMagic(3), corruptMessage},
		{"magic negative", withMagic(-1), corruptMessage},
	}
	if answersNullRecords {
		cases = append(cases, invalidRecords{"null", nil, invalidRecord})
	}
	expectRefusals(begin(t), cases)
}

func TestProduceInvalidHeader(t *testing.T) {
	edited := func(edit func(*batch)) []byte { return batchOf(3).with(edit).bytes() }
	expectRefusals(begin(t), []invalidRecords{
		{"no records", batchOf(0).bytes(), invalidRecord},
		{"count negative", edited(func(b *batch) { b.NumRecords = -1 }), invalidRecord},
		{"count disagrees with last delta", edited(func(b *batch) { b.NumRecords = 2 }), invalidRecord},
		{"last delta too large", edited(func(b *batch) { b.LastOffsetDelta = 9 }), invalidRecord},
		{"last delta negative", edited(func(b *batch) { b.LastOffsetDelta = -2 }), invalidRecord},
		{"base offset", edited(func(b *batch) { b.FirstOffset = 2 }), invalidRecord},
		{"control batch", edited(func(b *batch) { b.Attributes = controlBit }), invalidRecord},
		{"transactional without an id", edited(func(b *batch) { b.from(5, 0, 0).Attributes = transactionalBit }), transactionalIDNotAllowed},
		{"claims LogAppendTime", edited(func(b *batch) { b.Attributes = logAppendTimeBit }), claimedLogAppendTime},
		{"producer without a sequence", batchOf(3).from(5, 0, -1).bytes(), invalidRecord},
		{"codec 5", edited(func(b *batch) { b.Attributes = 5 }), undecodableRecords},
		{"codec 7", edited(func(b *batch) { b.Attributes = 7 }), undecodableRecords},
	})
}

func TestProduceInvalidRecords(t *testing.T) {
	c := begin(t)
	for _, tc := range []struct {
		with                     codec
		wrongDeltas, wrongLength code
	}{
		{plainCodec, wrongPlainOffsetDeltas, invalidRecord},
		{gzipCodec, undecodableRecords, wrongCompressedRecordLength},
	} {
		three := func() *batch { return batchOf(3).compressed(tc.with) }
		claiming := func(count int32) []byte {
			return three().with(func(b *batch) { b.NumRecords, b.LastOffsetDelta = count, count-1 }).bytes()
		}
		deltas := func(deltas ...int32) []byte {
			b := three()
			for i, delta := range deltas {
				b.records[i].OffsetDelta = delta
			}
			return b.bytes()
		}
		// Each record is: length, attributes, timestamp delta, offset delta, key length, key,
		// value length, five bytes of value, header count. Lengths are zigzag varints.
		withByte := func(at int, value byte) []byte {
			return three().mangled(func(data []byte) []byte { data[at] = value; return data }).bytes()
		}
		c.run(tc.with.name, func(_ *testing.T, c *conn) {
			expectRefusals(c, []invalidRecords{
				{"fewer than counted", claiming(4), invalidRecord},
				{"far fewer than counted", claiming(math.MaxInt32), invalidRecord},
				{"more than counted", claiming(2), invalidRecord},
				{"offset deltas repeat", deltas(0, 0, 2), tc.wrongDeltas},
				{"offset deltas out of order", deltas(1, 0, 2), tc.wrongDeltas},
				{"offset deltas with a gap", deltas(0, 1, 5), tc.wrongDeltas},
				{"last record cut", three().mangled(func(data []byte) []byte { return data[:len(data)-3] }).bytes(), invalidRecord},
				{"byte after the last record", three().mangled(func(data []byte) []byte { return append(data, 0) }).bytes(), invalidRecord},
				{"record length too short", withByte(0, 2*5), tc.wrongLength},
				{"record length too long", withByte(0, 2*13), tc.wrongLength},
				{"record length negative", withByte(0, 1), invalidRecord},
				{"key longer than its record", withByte(4, 2*60), invalidRecord},
				{"header count negative", withByte(12, 1), invalidRecord},
				{"header missing", withByte(12, 2*1), invalidRecord},
			})
		})
	}
}

func TestProduceCorruptCompression(t *testing.T) {
	var cases []invalidRecords
	for _, with := range codecs[1:] {
		for damage, compress := range map[string]func([]byte) []byte{
			"not compressed": plainCodec.compress,
			"cut short":      func(data []byte) []byte { data = with.compress(data); return data[:len(data)*2/3] },
			"empty":          func([]byte) []byte { return nil },
		} {
			b := batchOf(20).compressed(codec{id: with.id, compress: compress})
			want := undecodableRecords
			if with.id == zstdCodec.id && damage == "empty" { // valid zstd, which holds too few records
				want = invalidRecord
			}
			cases = append(cases, invalidRecords{with.name + " " + damage, b.bytes(), want})
		}
	}
	expectRefusals(begin(t), cases)
}

func TestProduceHugeWhenDecompressed(t *testing.T) {
	b := batchOf(1).compressed(zstdCodec)
	b.records[0].Value = make([]byte, 64*mebibyte)
	expectRefusals(begin(t), []invalidRecords{{"zstd", b.bytes(), hugeWhenDecompressed}})
}

// Clients from before INVALID_RECORD get it all the same.
func TestProduceRefusalAtEveryVersion(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	c.eachVersion(kmsg.Produce, func(t *testing.T, c *conn, _ int16) {
		equal(t, "damaged CRC", c.produce(p, flipped(batchOf(1).bytes(), crcAt)), refused(corruptMessage))
		equal(t, "magic 1", c.produce(p, legacyMessage(1, []byte("old"))), refused(invalidRecord))
	})
	c.expectBounds(p, 0, 0)
}
