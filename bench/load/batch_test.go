package load

import (
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestStampKeepsTheCRCRight(t *testing.T) {
	template := newTemplate(7, 1, Shape{RecordBytes: 100, BatchBytes: 1000})
	batch := slices.Clone(template.bytes)
	for _, sequence := range []int32{1, 126, 0, 0x2aaaaaaa, math.MaxInt32} {
		template.stamp(batch, sequence)
		var decoded kmsg.RecordBatch
		if err := decoded.ReadFrom(batch); err != nil {
			t.Fatal(err)
		}
		if decoded.FirstSequence != sequence || uint32(decoded.CRC) != checksum(batch) {
			t.Errorf("stamped %d: got sequence %d and CRC %x, want CRC %x",
				sequence, decoded.FirstSequence, uint32(decoded.CRC), checksum(batch))
		}
	}
}

func TestTemplateFillsItsLimit(t *testing.T) {
	for batchBytes, want := range map[int]int32{1: 1, 16 << 10: 15, 128 << 10: 126} {
		if got := newTemplate(7, 0, Shape{RecordBytes: 1024, BatchBytes: batchBytes}).records; got != want {
			t.Errorf("a limit of %d bytes holds %d records, want %d", batchBytes, got, want)
		}
	}
}
