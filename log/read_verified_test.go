package log

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

func plainEpochs() VerifyOptions {
	return VerifyOptions{EpochAt: func(batch.Offset) int32 { return plainEpoch }}
}

// consume reads as a consumer does, up to the end of the log or the first error.
func (f *fixture) consume(from batch.Offset) (data []byte, err error) {
	for end := f.End().Offset; from < end; {
		span, err := f.VerifiedSpan(from, Bounds{Limit: end, MaxBytes: math.MaxInt64, AtLeastOne: true}, plainEpochs)
		if err != nil {
			return data, err
		}
		if span.Length == 0 {
			f.t.Fatalf("a reader is stuck at offset %d, with no error", from)
		}
		data, from = append(data, content(f.t, span)...), span.End.Offset
		span.Release()
	}
	return data, nil
}

func (f *fixture) expectDamageAt(offset batch.Offset) {
	f.t.Helper()
	data, err := f.consume(0)
	if _, located := errors.AsType[*CorruptError](err); !located || !bytes.Equal(data, plain(0, offset)) {
		f.t.Fatalf("a consumer got %d bytes and the error %v, want the batches before offset %d and a CorruptError", len(data), err, offset)
	}
}

func TestNoChangedByteReachesAConsumer(t *testing.T) {
	f := newFixture(t)
	f.fill(6)
	f.sync()
	f.reopen()
	for position, intact := range plain(0, 4) {
		for _, bit := range []byte{0x01, 0x40} {
			overwrite(t, f.path(0, logSuffix), int64(position), intact^bit)
			f.expectDamageAt(batch.Offset(position / plainSize))
		}
		overwrite(t, f.path(0, logSuffix), int64(position), intact)
	}
}

func TestBatchesAfterADamagedOneCanBeRead(t *testing.T) {
	f := newFixture(t)
	f.fill(4)
	f.sync()
	f.reopen()
	overwrite(t, f.path(0, logSuffix), 2*plainSize-5, 0)
	_, err := f.consume(1)
	if refused, ok := errors.AsType[*DamagedBatchError](err); !ok || refused.From != 1 {
		t.Fatalf("the error is %v, want damage from offset 1", err)
	}
	data, err := f.consume(2)
	must(t, err)
	equal(t, "what follows the damage", string(data), string(plain(2, 4)))
}

func TestRecordsStayHotOnlyWhileNothingSuggestsTheDisk(t *testing.T) {
	evict := func(f *fixture) {
		f.sync()
		file, err := os.Open(f.path(0, logSuffix))
		must(f.t, err)
		defer file.Close()
		vfs.Evict(file)
		if vfs.AllCached(vfs.Range{File: file, Length: 1}) {
			f.t.Skip("this file system keeps its pages, or does not say")
		}
	}
	for name, cool := range map[string]func(*fixture){
		"age": func(f *fixture) {
			must(f.t, errors.Join(f.ReleaseIdle(), f.ReleaseIdle()))
		},
		"eviction": evict,
		"eviction, and an earlier read that brought the page back": func(f *fixture) {
			evict(f)
			span, err := f.Span(0, Bounds{Limit: 1, AtLeastOne: true})
			must(f.t, err)
			content(f.t, span)
			span.Release()
		},
		"eviction, and a search by time": func(f *fixture) {
			evict(f)
			_, err := f.FindTime(0, 0, 4)
			must(f.t, err)
		},
		"the scrub": func(f *fixture) {
			_, _, err := f.Verify(0, plainEpochs())
			must(f.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.fill(4)
			overwrite(t, f.path(0, logSuffix), 3*plainSize-5, 0)
			data, err := f.consume(0)
			must(t, err)
			equal(t, "the size of the hot records, which go unchecked", len(data), 4*plainSize)
			cool(f)
			f.expectDamageAt(2)
		})
	}
}

func TestAppendsAreHotAfterARestartAndAfterATruncation(t *testing.T) {
	f := newFixture(t)
	f.fill(2)
	f.sync()
	f.reopen()
	for _, from := range []batch.Offset{2, 1} {
		must(t, f.Truncate(Ordinal(from), f.store))
		f.fill(3)
		for offset := range batch.Offset(3) {
			span, err := f.Span(offset, everything)
			must(t, err)
			equal(t, fmt.Sprint("whether offset ", offset, " is hot"), span.hot, offset >= from)
			span.Release()
		}
	}
}

func TestASearchByTimeDoesNotPassOverADamagedTimestamp(t *testing.T) {
	f := newFixture(t)
	f.fill(4)
	f.sync()
	f.reopen()
	const maxTimestampEnd = 42
	overwrite(t, f.path(0, logSuffix), 2*plainSize+maxTimestampEnd, 0)
	match, err := f.FindTime(2, 0, 4)
	if _, located := errors.AsType[*CorruptError](err); !located {
		t.Fatalf("the search gives %+v, %v", match, err)
	}
}

func TestARaisedOffsetInACompactedSegmentDoesNotSkipRecords(t *testing.T) {
	f := newFixture(t)
	f.fill(5)
	f.sync()
	f.reopen()
	f.segments.all[0].extent.Sparse = true
	const baseOffsetEnd = 7
	for _, raised := range []byte{2, 3, 200} {
		overwrite(t, f.path(0, logSuffix), plainSize+baseOffsetEnd, raised)
		f.expectDamageAt(1)
	}
}

func TestAReaderInsideABatchThatSeemsShorterIsNeitherStuckNorMovedOn(t *testing.T) {
	for _, sparse := range []bool{false, true} {
		for damaged := range 3 {
			t.Run(fmt.Sprint("sparse ", sparse, ", batch ", damaged), func(t *testing.T) {
				t.Parallel()
				f := newFixture(t)
				three := func(i int) []byte { return makeBatch(batch.Offset(3*i), plainEpoch, 1, 0, 0, 0) }
				must(t, f.Append(slices.Concat(three(0), three(1), three(2)), 0))
				f.sync()
				f.reopen()
				f.segments.all[0].extent.Sparse = sparse
				const lastOffsetDeltaEnd = 26
				overwrite(t, f.path(0, logSuffix), int64(damaged*len(three(0))+lastOffsetDeltaEnd), 0)
				data, err := f.consume(batch.Offset(3*damaged + 2))
				if _, located := errors.AsType[*CorruptError](err); !located || len(data) > 0 {
					t.Fatalf("a consumer got %d bytes and the error %v, want only a CorruptError", len(data), err)
				}
			})
		}
	}
}

func TestAReaderInAGapGetsTheNextBatch(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(SegmentPath(dir, 0), slices.Concat(plain(2, 3), plain(6, 7)), 0o600))
	must(t, Compaction{Sparse: 7}.Store(dir))
	f := openFixture(t, Options{Dir: dir})
	for from := range batch.Offset(7) {
		data, err := f.consume(from)
		must(t, err)
		want := plain(6, 7)
		if from <= 2 {
			want = slices.Concat(plain(2, 3), want)
		}
		equal(t, fmt.Sprint("what a read from ", from, " gives"), string(data), string(want))
	}
}
