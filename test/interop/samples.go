package interop

import (
	"bytes"
	"fmt"
	"math/rand/v2"
)

// firstTimestampMillis is in 2020, so no client's or broker's clock can give it by accident.
const firstTimestampMillis = 1_600_000_000_123

// samples returns the batches that go to one partition. The label makes them differ from any
// other partition's.
//
// Every batch holds a long run of repeated bytes, because most clients send a batch uncompressed
// when compression would not shrink it. Null and empty fields are in separate batches, because
// kcat chooses between the two once per run.
func samples(label string) [][]Record {
	compressible := Record{Key: []byte(label), Value: bytes.Repeat([]byte(label+" "), 200)}
	batches := [][]Record{
		{compressible},
		{
			{Key: nil, Value: []byte("null key")},
			{Key: []byte("null value"), Value: nil},
			{Key: nil, Value: nil},
			compressible,
		},
		{
			{Key: []byte{}, Value: []byte("empty key")},
			{Key: []byte("empty value"), Value: []byte{}},
			{Key: []byte{}, Value: []byte{}},
			compressible,
		},
		append(withHeaders(), compressible),
		{
			{Key: everyByte(), Value: everyByte()},
			{Key: []byte("ключ"), Value: []byte("水車 \r\n\t\"\\")},
			// Longer than a block of snappy (32 KiB) or lz4 (64 KiB), and noise is stored raw in both.
			{Key: []byte("large"), Value: append(noise(70_000), bytes.Repeat(everyByte(), 300)...)},
			compressible,
		},
		append(numbered(200), compressible), // past 63, an offset delta takes a second byte
	}
	stamp(batches)
	return batches
}

func withHeaders() []Record {
	return []Record{
		{Key: []byte("one"), Value: []byte("header"), Headers: []Header{{"trace", []byte("abc")}}},
		{Key: []byte("odd"), Value: []byte("headers"), Headers: []Header{
			{"null", nil},
			{"empty", []byte{}},
			{"twice", []byte("first")},
			{"twice", []byte("second")},
			{"binary", everyByte()},
			{"größe", []byte{0xff, 0xfe}},
		}},
	}
}

func numbered(count int) []Record {
	records := make([]Record, count)
	for i := range records {
		records[i] = Record{Key: fmt.Appendf(nil, "key %d", i), Value: fmt.Appendf(nil, "value %d", i)}
	}
	return records
}

// stamp gives each record its own timestamp. Every third steps back, so that batches hold negative
// deltas and the last record is not always the latest.
func stamp(batches [][]Record) {
	var n int64
	for _, batch := range batches {
		for i := range batch {
			batch[i].TimestampMillis = firstTimestampMillis + n*1001
			if n%3 == 2 {
				batch[i].TimestampMillis -= 60_000
			}
			n++
		}
	}
}

func everyByte() []byte {
	b := make([]byte, 256)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

// noise returns incompressible bytes, the same on every run.
func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}
