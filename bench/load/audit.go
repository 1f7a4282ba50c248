package load

import (
	"encoding/binary"
	"fmt"
	"maps"
)

type producerID int64

// counts is the number of records that each producer has in one partition. Sequences start at 0, so a producer's count is
// also its next sequence number.
type counts map[producerID]int32

func (t counts) records() (sum int64) {
	for _, n := range t {
		sum += int64(n)
	}
	return sum
}

// audit checks that one partition, read from its start or from a mark, holds exactly what was written to it.
type audit struct {
	written    counts
	end        int64 // the offset after the last record written
	verifyCRCs bool
	// arrived, if set, is told of each batch of a log that is still growing towards end.
	arrived func(id producerID, sequence int32)
	trimmed bool // retention has taken the head, so a producer's first sequence may be any

	read  counts
	next  int64 // the offset to fetch
	bytes int64 // of whole batches
}

func newAudit(written counts, verifyCRCs bool) *audit {
	return &audit{written: written, end: written.records(), verifyCRCs: verifyCRCs, read: counts{}}
}

// skip leaves out records that were checked before.
func (a *audit) skip(checked counts) *audit {
	maps.Copy(a.read, checked)
	a.next = checked.records()
	return a
}

// trim moves on to the log's first offset, if retention has deleted what comes next.
func (a *audit) trim(start int64) {
	if start > a.next {
		a.next, a.read, a.trimmed = start, counts{}, true
	}
}

// done reports whether everything has been read. The offset is enough to tell: no producer may exceed its count, so if
// the sum is right, every count is.
func (a *audit) done() bool { return a.next == a.end }

// accept checks the partition's share of a fetch reply. A broker may cut the last batch short;
// those bytes count for nothing and are fetched again.
func (a *audit) accept(highWatermark int64, batches []byte) error {
	if highWatermark > a.end || highWatermark < a.end && a.arrived == nil {
		return fmt.Errorf("the log ends at offset %d, but %d records were acknowledged", highWatermark, a.end)
	}
	for len(batches) >= batchHeaderBytes {
		size := lengthEnd + int(int32At(batches, lengthAt))
		if size < batchHeaderBytes {
			return fmt.Errorf("offset %d: a batch claims to be %d bytes long", a.next, size)
		}
		if size > len(batches) {
			break
		}
		if err := a.acceptBatch(batches[:size]); err != nil {
			return fmt.Errorf("offset %d: %w", a.next, err)
		}
		batches = batches[size:]
	}
	return nil
}

func (a *audit) acceptBatch(batch []byte) error {
	base := int64(binary.BigEndian.Uint64(batch))
	id := producerID(binary.BigEndian.Uint64(batch[producerIDAt:]))
	sequence, records := int32At(batch, sequenceAt), int32At(batch, recordCountAt)
	if _, seen := a.read[id]; a.trimmed && !seen {
		a.read[id] = sequence
	}
	switch {
	case base != a.next:
		return fmt.Errorf("the next batch starts at offset %d", base)
	case records < 1 || records != int32At(batch, lastOffsetDeltaAt)+1:
		return fmt.Errorf("the batch's %d records do not match its offsets", records)
	case sequence != a.read[id]:
		return fmt.Errorf("producer %d has sequence %d in place of %d", id, sequence, a.read[id])
	case records > a.written[id]-sequence:
		return fmt.Errorf("producer %d wrote only %d records", id, a.written[id])
	case a.verifyCRCs && checksum(batch) != binary.BigEndian.Uint32(batch[crcAt:]):
		return fmt.Errorf("the CRC of producer %d's batch is wrong", id)
	}
	if a.arrived != nil {
		a.arrived(id, sequence)
	}
	a.read[id] += records
	a.next += int64(records)
	a.bytes += int64(len(batch))
	return nil
}

func int32At(b []byte, at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
