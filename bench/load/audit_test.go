package load

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
)

// stored is a batch of two records as a broker would hold it.
func stored(offset int64, id producerID, sequence int32) []byte {
	template := newTemplate(id, 0, Shape{RecordBytes: 10, BatchBytes: batchHeaderBytes + 40})
	template.stamp(template.bytes, sequence)
	binary.BigEndian.PutUint64(template.bytes, uint64(offset))
	return template.bytes
}

// written is two batches from producer 1 and one from producer 2.
var written = counts{1: 4, 2: 2}

func TestAuditCountsOnlyWholeBatches(t *testing.T) {
	first, second, third := stored(0, 1, 0), stored(2, 2, 0), stored(4, 1, 2)
	for cut := range len(third) {
		a := newAudit(written, true)
		if err := a.accept(6, slices.Concat(first, second, third[:cut])); err != nil {
			t.Fatal(err)
		}
		if a.done() || a.next != 4 || a.bytes != int64(len(first)+len(second)) {
			t.Fatalf("with %d bytes of the last batch: at offset %d with %d bytes", cut, a.next, a.bytes)
		}
		if err := a.accept(6, third); err != nil || !a.done() {
			t.Fatalf("with all of it: done is %t, error %v", a.done(), err)
		}
	}
}

func TestAuditRejects(t *testing.T) {
	first := stored(0, 1, 0)
	damaged := slices.Clone(first)
	damaged[len(damaged)-2] ^= 1
	for _, c := range []struct {
		name          string
		highWatermark int64
		batches       [][]byte
		want          string
	}{
		{"a missing batch", 6, [][]byte{first, stored(4, 1, 2)}, "starts at offset 4"},
		{"a missing batch, offsets closed up", 6, [][]byte{stored(0, 1, 2)}, "sequence 2 in place of 0"},
		{"a missing last batch", 4, [][]byte{first, stored(2, 2, 0)}, "ends at offset 4"},
		{"a batch served twice", 6, [][]byte{first, first}, "starts at offset 0"},
		{"a batch stored twice", 6, [][]byte{first, stored(2, 1, 0)}, "sequence 0 in place of 2"},
		{"an extra last batch", 8, [][]byte{first}, "ends at offset 8"},
		{"a stranger's batch", 6, [][]byte{stored(0, 3, 0)}, "wrote only 0"},
		{"a damaged value", 6, [][]byte{damaged}, "CRC"},
		{"zeros", 6, [][]byte{make([]byte, 100)}, "12 bytes long"},
	} {
		err := newAudit(written, true).accept(c.highWatermark, slices.Concat(c.batches...))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", c.name, err, c.want)
		}
	}
}

func TestATrimmedLogIsCheckedFromItsFirstOffset(t *testing.T) {
	a := newAudit(written, true)
	a.trim(4)
	if err := a.accept(6, stored(4, 1, 2)); err != nil || !a.done() {
		t.Errorf("done is %t, error %v", a.done(), err)
	}
	a = newAudit(written, true)
	a.trim(2)
	if err := a.accept(6, slices.Concat(stored(2, 1, 0), stored(4, 1, 0))); err == nil {
		t.Error("a batch stored twice passed")
	}
}
