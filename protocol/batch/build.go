package batch

import "encoding/binary"

// Single makes a batch of one record with a null key and no headers, from no particular producer.
func Single(value []byte, timestamp int64) (Batch, Header) {
	record := binary.AppendVarint([]byte{0, 0, 0}, -1) // attributes and two deltas, then the key
	record = append(append(binary.AppendVarint(record, int64(len(value))), value...), 0)
	b := Batch(append(binary.AppendVarint(make([]byte, HeaderSize), int64(len(record))), record...))
	be.PutUint32(b[lengthAt:], uint32(len(b)-leaderEpochAt))
	b[magicAt] = magic
	be.PutUint64(b[baseTimestampAt:], uint64(timestamp))
	be.PutUint64(b[maxTimestampAt:], uint64(timestamp))
	for i := producerIDAt; i < recordCountAt; i++ {
		b[i] = 0xff // -1 for the producer's id, epoch and sequence
	}
	be.PutUint32(b[recordCountAt:], 1)
	be.PutUint32(b[checksumAt:], b.checksum())
	h, _ := ParseHeader(b) // it was just written
	return b, h
}
