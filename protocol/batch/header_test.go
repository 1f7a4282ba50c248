package batch

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestParseHeaderReadsEveryField(t *testing.T) {
	d := kmsg.RecordBatch{
		FirstOffset: 1 << 40, Length: 1000, PartitionLeaderEpoch: 3, Magic: 2, CRC: -2, Attributes: 0x1b,
		LastOffsetDelta: 5, FirstTimestamp: 6 << 40, MaxTimestamp: 7 << 40, ProducerID: 8 << 40,
		ProducerEpoch: 9, FirstSequence: 10, NumRecords: 4,
	}
	want := Header{
		BaseOffset: 1 << 40, Size: 1012, LeaderEpoch: 3, Checksum: 0xfffffffe, Attributes: 0x1b,
		LastOffsetDelta: 5, BaseTimestamp: 6 << 40, MaxTimestamp: 7 << 40, ProducerID: 8 << 40,
		ProducerEpoch: 9, BaseSequence: 10, RecordCount: 4,
	}
	h, err := ParseHeader(d.AppendTo(nil))
	if err != nil || h != want {
		t.Fatalf("got %+v, %v\nwant %+v", h, err, want)
	}
	if h.NextOffset() != 1<<40+6 || h.LastSequence() != 15 || h.Codec() != LZ4 || !h.LogAppendTime() || !h.Transactional() {
		t.Errorf("next offset %d, last sequence %d, %s, LogAppendTime %t, transactional %t",
			h.NextOffset(), h.LastSequence(), h.Codec(), h.LogAppendTime(), h.Transactional())
	}
}

// Recovery meets zeros where a power cut took a page, and must not take them for format 0.
func TestZerosAreCorrupt(t *testing.T) {
	if _, err := ParseHeader(make([]byte, 4096)); !errors.Is(err, ErrCorrupt) {
		t.Errorf("got %v, want ErrCorrupt", err)
	}
}

func TestLastSequenceWraps(t *testing.T) {
	for delta, want := range []int32{math.MaxInt32 - 1, math.MaxInt32, 0, 1} {
		h := Header{BaseSequence: math.MaxInt32 - 1, LastOffsetDelta: int32(delta)}
		if got := h.LastSequence(); got != want {
			t.Errorf("delta %d: got %d, want %d", delta, got, want)
		}
	}
}

func TestStampKeepsTheChecksum(t *testing.T) {
	b := plain.batch(prose(2, 10)...)
	b.Stamp(1<<33, 7)
	if h, err := b.Verify(); err != nil || h.BaseOffset != 1<<33 || h.LeaderEpoch != 7 {
		t.Fatalf("got %+v, %v", h, err)
	}
	if records := must(collect(b, 0)); records[1].Offset != 1<<33+1 {
		t.Errorf("the second record has offset %d", records[1].Offset)
	}
}

func TestChecksumInPieces(t *testing.T) {
	b := plain.batch(prose(3, 50)...)
	var sum uint32
	for piece := range slices.Chunk(b[ChecksumStart:], 7) {
		sum = UpdateChecksum(sum, piece)
	}
	if want := must(ParseHeader(b)).Checksum; sum != want {
		t.Errorf("got %08x, want %08x", sum, want)
	}
}

func TestVerifySeesEveryFlippedBitOutsideTheStamp(t *testing.T) {
	b := plain.batch(prose(2, 10)...)
	for bit := range 8 * len(b) {
		at := bit / 8
		b[at] ^= 1 << (bit % 8)
		stamped := at < lengthAt || at >= leaderEpochAt && at < magicAt
		if _, err := b.Verify(); (err == nil) != stamped {
			t.Errorf("bit %d of byte %d: got %v", bit%8, at, err)
		}
		b[at] ^= 1 << (bit % 8)
	}
}

func TestVerifySeesEveryCut(t *testing.T) {
	b := plain.batch(prose(2, 10)...)
	for n := range b {
		if _, err := b[:n:n].Verify(); err == nil {
			t.Errorf("the first %d of %d bytes passed", n, len(b))
		}
	}
}
