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
