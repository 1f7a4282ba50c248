package log

import (
	"bytes"
	"testing"

	"millrace/protocol/batch"
)

// readOne reads a batch by its offset and by its ordinal, which leaves a bookmark after it.
func (f *fixture) readOne(at Point, want []byte) {
	f.t.Helper()
	one := Bounds{Limit: f.End().Offset, AtLeastOne: true}
	byOffset, err := f.Span(at.Offset, one)
	must(f.t, err)
	defer byOffset.Release()
	byOrdinal, err := f.SpanAt(at.Ordinal, one)
	must(f.t, err)
	defer byOrdinal.Release()
	if !bytes.Equal(content(f.t, byOffset), want) || !bytes.Equal(content(f.t, byOrdinal), want) {
		f.t.Fatalf("a read from %+v returns other bytes than were appended", at)
	}
}

func TestBookmarkDoesNotOutliveATruncation(t *testing.T) {
	for name, late := range map[string]bool{"made before it": false, "made after it, by a read from before": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.fill(3)
			v, err := f.pinOffset(1)
			must(t, err)
			defer v.release()
			end, err := v.seekOffset(2)
			must(t, err)
			if !late {
				f.readOne(Point{1, 1}, plain(1, 2))
				_, found := v.resume(func(p Point) bool { return p == end.End })
				equal(t, "a bookmark after the read", found, true)
			}
			must(t, f.Truncate(1, f.store))
			last := makeBatch(2, plainEpoch, 32, 2)
			must(t, f.Append(append(makeBatch(1, plainEpoch, 5, 1), last...), 0))
			if late {
				v.bookmark(end)
			}
			f.readOne(Point{2, 2}, last)
		})
	}
}

func TestBookmarkDoesNotOutliveACompaction(t *testing.T) {
	f := newFixture(t)
	f.fill(5)
	f.sync()
	f.readOne(Point{1, 1}, plain(1, 2))
	old := f.Segments()[0]
	w, err := f.BeginRewrite(old)
	must(t, err)
	defer w.Close()
	must(t, f.EachBatch(old, func(b batch.Batch, h batch.Header) error {
		if h.BaseOffset == 0 {
			return nil
		}
		return w.Write(b, h, old)
	}))
	must(t, w.Sync())
	must(t, w.Commit(old))
	f.readOne(Point{2, 1}, plain(2, 3))
}
