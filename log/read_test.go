package log

import (
	"bytes"
	"math"
	"testing"

	"millrace/protocol/batch"
)

func TestSpanAtCountsBatchesNotRecords(t *testing.T) {
	for _, interval := range []int64{1, 1 << 20} {
		limits := Limits{SegmentBytes: 4 * plainSize, SegmentMillis: math.MaxInt64, IndexBytes: 1 << 20, IndexIntervalBytes: interval}
		f := openFixture(t, Options{Dir: t.TempDir(), Limits: limits})
		var batches [][]byte
		for i := range batch.Offset(10) {
			batches = append(batches, makeBatch(3*i, plainEpoch, 10, 1, 2, 3))
			must(t, f.Append(batches[i], 0))
		}
		for i, want := range batches {
			start, end := Point{batch.Offset(3 * i), Ordinal(i)}, Point{batch.Offset(3*i + 3), Ordinal(i + 1)}
			for _, bounds := range []Bounds{{Limit: math.MaxInt64, AtLeastOne: true}, {Limit: end.Offset, MaxBytes: math.MaxInt64}} {
				span, err := f.SpanAt(start.Ordinal, bounds)
				must(t, err)
				equal(t, "the range", [2]Point{span.Start, span.End}, [2]Point{start, end})
				equal(t, "its holding the batch", bytes.Equal(content(t, span), want), true)
				span.Release()
			}
		}
		span, err := f.SpanAt(1, everything)
		must(t, err)
		equal(t, "the end of an unbounded span", span.End, Point{12, 4})
		span.Release()
		f.sync()
		must(t, f.DeleteBefore(12))
		for _, outside := range []Ordinal{3, 10} {
			_, err := f.SpanAt(outside, everything)
			wantError(t, err, ErrOutOfRange)
		}
	}
}

// readOne reads a batch by its offset and by its ordinal.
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

func TestReadAfterATruncationFindsTheNewBatches(t *testing.T) {
	f := newFixture(t)
	f.fill(3)
	f.readOne(Point{1, 1}, plain(1, 2))
	must(t, f.Truncate(1, f.store))
	last := makeBatch(2, plainEpoch, 32, 2)
	must(t, f.Append(append(makeBatch(1, plainEpoch, 5, 1), last...), 0))
	f.readOne(Point{2, 2}, last)
}

func TestReadAfterACompactionFindsTheNewSegment(t *testing.T) {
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
