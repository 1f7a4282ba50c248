package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// strict is what the bad batches are judged by.
var strict = Rules{MaxBytes: 1000, MaxDecompressedBytes: 2000, MaxMillisBefore: 100, MaxMillisAfter: 10}

type badBatch struct {
	name  string
	batch Batch
	want  error
}

// edited is a good batch of two records, changed before it is sealed.
func edited(edit func(*kmsg.RecordBatch)) Batch {
	d := draft(None, 2, frame(prose(2, 10)...))
	edit(&d)
	return seal(d)
}

// patched is a good batch of two records, overwritten after it is sealed.
func patched(at int, with ...byte) Batch {
	b := plain.batch(prose(2, 10)...)
	copy(b[at:], with)
	return b
}

func varints(values ...int64) (data []byte) {
	for _, v := range values {
		data = binary.AppendVarint(data, v)
	}
	return data
}

// withBody is a batch of one record, whose fields are attributes, timestamp delta, offset delta,
// key length, value length, header count, and a key length and value length for each header.
func withBody(fields ...[]byte) Batch {
	body := slices.Concat(fields...)
	return seal(draft(None, 1, append(varints(int64(len(body))), body...)))
}

func badBatches() []badBatch {
	type d = kmsg.RecordBatch
	good := plain.batch(prose(2, 10)...)
	return []badBatch{
		{"no bytes", nil, ErrInvalid},
		{"ten bytes", good[:10], ErrInvalid},
		{"a header cut short", good[:HeaderSize-1], ErrInvalid},
		{"records cut short", good[:len(good)-1], ErrInvalid},
		{"a byte after the batch", slices.Concat(good, Batch{0}), ErrInvalid},
		{"two batches", slices.Concat(good, good), ErrInvalid},
		{"a length below a header's", patched(lengthAt, 0, 0, 0, 48), ErrCorrupt},
		{"a negative length", patched(lengthAt, 0xff, 0xff, 0xff, 0xff), ErrCorrupt},
		{"a huge length", patched(lengthAt, 0x7f, 0xff, 0xff, 0xff), ErrInvalid},
		{"format 0", (&kmsg.MessageV0{MessageSize: 15, Value: []byte("v")}).AppendTo(nil), ErrOldFormat},
		{"format 1", (&kmsg.MessageV1{MessageSize: 23, Magic: 1, Value: []byte("v")}).AppendTo(nil), ErrOldFormat},
		{"format 3", patched(magicAt, 3), ErrCorrupt},
		{"a wrong checksum", patched(checksumAt, 1, 2, 3, 4), ErrCorrupt},
		{"a changed value", patched(len(good)-2, '!'), ErrCorrupt},
		{"too many bytes", plain.batch(prose(1, 1000)...), ErrTooLarge},
		{"too many bytes once decompressed", gzipped.batch(kmsg.Record{Value: make([]byte, 2000)}), ErrTooLarge},

		{"a base offset", edited(func(b *d) { b.FirstOffset = 1 }), ErrInvalid},
		{"no records", seal(draft(None, 0, nil)), ErrInvalid},
		{"a negative count", seal(draft(None, -1, nil)), ErrInvalid},
		{"a last offset delta beyond the count", edited(func(b *d) { b.LastOffsetDelta++ }), ErrInvalid},
		{"fewer records than claimed", edited(func(b *d) { b.NumRecords, b.LastOffsetDelta = 3, 2 }), ErrInvalid},
		{"far fewer records than claimed", seal(draft(None, 1<<31-1, frame(prose(1, 1)...))), ErrInvalid},
		{"more records than claimed", edited(func(b *d) { b.NumRecords, b.LastOffsetDelta = 1, 0 }), ErrInvalid},
		{"control records", edited(func(b *d) { b.Attributes = controlFlag }), ErrInvalid},
		{"a delete horizon", edited(func(b *d) { b.Attributes = deleteHorizonFlag }), ErrInvalid},
		{"a producer id without a sequence", edited(func(b *d) { b.ProducerID, b.ProducerEpoch = 0, 0 }), ErrInvalid},
		{"an unknown codec", edited(func(b *d) { b.Attributes = 5 }), ErrInvalid},
		{"a codec that was not applied", edited(func(b *d) { b.Attributes = int16(Gzip) }), ErrInvalid},
		{"LogAppendTime", edited(func(b *d) { b.Attributes = logAppendTimeFlag }), ErrTimestamp},
		{"a record too old", plain.batch(kmsg.Record{TimestampDelta64: -101}), ErrTimestamp},
		{"a later record too new", plain.batch(kmsg.Record{}, kmsg.Record{OffsetDelta: 1, TimestampDelta64: 11}), ErrTimestamp},

		{"a gap in the offsets", plain.batch(kmsg.Record{}, kmsg.Record{OffsetDelta: 2}), ErrInvalid},
		{"a repeated offset, compressed", lz4Framed.batch(kmsg.Record{}, kmsg.Record{}), ErrInvalid},
		{"an empty record", withBody(), ErrInvalid},
		{"a record of negative length", seal(draft(None, 1, varints(-6, 0, 0, 0, -1, -1, 0))), ErrInvalid},
		{"a record longer than the batch", seal(draft(None, 1, varints(7, 0, 0, 0, -1, -1, 0))), ErrInvalid},
		{"a byte after a record's fields", withBody(varints(0, 0, 0, -1, -1, 0, 0)), ErrInvalid},
		{"a key of length -2", withBody(varints(0, 0, 0, -2, -1, 0)), ErrInvalid},
		{"a value longer than its record", withBody(varints(0, 0, 0, -1, 2, 0)), ErrInvalid},
		{"no header count", withBody(varints(0, 0, 0, -1, -1)), ErrInvalid},
		{"a negative header count", withBody(varints(0, 0, 0, -1, -1, -1)), ErrInvalid},
		{"a huge header count", withBody(varints(0, 0, 0, -1, -1, 1<<31-1)), ErrInvalid},
		{"a null header key", withBody(varints(0, 0, 0, -1, -1, 1, -1, -1)), ErrInvalid},
		{"an offset delta beyond 32 bits", withBody(varints(0, 0, 1<<32, -1, -1, 0)), ErrInvalid},
		{"a varint of six bytes", withBody(varints(0, 0), bytes.Repeat([]byte{0x80}, 5), varints(0, -1, -1, 0)), ErrInvalid},
		{"a varlong of eleven bytes", withBody(varints(0), bytes.Repeat([]byte{0x80}, 10), varints(0, 0, -1, -1, 0)), ErrInvalid},
	}
}

func kindsOf(err error) []error {
	kinds := []error{ErrCorrupt, ErrInvalid, ErrOldFormat, ErrTooLarge, ErrTimestamp}
	return slices.DeleteFunc(kinds, func(kind error) bool { return !errors.Is(err, kind) })
}

func TestAcceptRefuses(t *testing.T) {
	for _, c := range badBatches() {
		t.Run(c.name, func(t *testing.T) {
			b := slices.Clone(c.batch)
			if _, err := b.Accept(strict, now); !slices.Equal(kindsOf(err), []error{c.want}) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if !bytes.Equal(b, c.batch) {
				t.Error("the refused batch was changed")
			}
		})
	}
}

// Without this, a mistake in a builder would have every bad batch refused for the wrong reason.
func TestTheBuildersOfBadBatchesStartFromGoodOnes(t *testing.T) {
	for name, b := range map[string]Batch{
		"edited":   edited(func(*kmsg.RecordBatch) {}),
		"patched":  patched(0),
		"withBody": withBody(varints(0, 0, 0, -1, -1, 1, 0, -1)),
	} {
		if _, err := b.Accept(strict, now); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
