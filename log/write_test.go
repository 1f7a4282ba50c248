package log

import (
	"errors"
	"math"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"millrace/index"
	"millrace/protocol/batch"
)

func (f *fixture) wantBases(want ...batch.Offset) {
	f.t.Helper()
	var got []batch.Offset
	for _, e := range f.Segments() {
		got = append(got, e.Start.Offset)
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("segments start at %v, want %v", got, want)
	}
}

func TestSegmentsRollAtEachLimit(t *testing.T) {
	for name, c := range map[string]struct {
		limit func(*Limits)
		bases []batch.Offset
	}{
		"size":            {func(*Limits) {}, []batch.Offset{0, 4}},
		"oversized batch": {func(l *Limits) { l.SegmentBytes = 1 }, []batch.Offset{0, 1, 2, 3, 4}},
		"age":             {func(l *Limits) { l.SegmentMillis = 10 }, []batch.Offset{0, 2, 4}},
		"full index":      {func(l *Limits) { l.IndexBytes = 2 * index.SlotSize }, []batch.Offset{0, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			c.limit(&f.options.Limits)
			f.reopen()
			for offset := range batch.Offset(5) {
				must(t, f.Append(plain(offset, offset+1), 10*int64(offset)))
			}
			f.wantBases(c.bases...)
			f.holds(0, 5)
		})
	}
}

func TestAppendRefusesWhatDoesNotContinueTheLog(t *testing.T) {
	for name, data := range map[string][]byte{
		"gap":           plain(3, 4),
		"overlap":       plain(1, 2),
		"falling epoch": makeBatch(2, plainEpoch-1, 0, 0),
		"cut header":    plain(2, 3)[:30],
		"cut records":   plain(2, 3)[:plainSize-1],
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.fill(2)
			if f.Append(data, 0) == nil {
				t.Fatal("the batch was taken")
			}
			f.fill(3)
			f.holds(0, 3)
		})
	}
}

func TestTruncateKeepsTheLastEpochAndTheSegmentsAge(t *testing.T) {
	f := newFixture(t)
	must(t, f.Append(plain(0, 1), 10))
	must(t, f.Append(plain(1, 6), 20))
	must(t, f.Truncate(4, f.store))
	equal(t, "the last epoch", f.Tail().LastEpoch, plainEpoch)
	must(t, f.Truncate(1, f.store))
	equal(t, "the first append", f.Tail().FirstAppend, 10)
}

func TestTruncateChangesNothingUntilTheSyncedPointIsStored(t *testing.T) {
	f := newFixture(t)
	f.fill(6)
	f.sync()
	refusal := errors.New("cannot store")
	wantError(t, f.Truncate(2, func(Extent) error { return refusal }), refusal)
	wantError(t, f.Truncate(7, f.store), ErrOutOfRange)
	f.reopen()
	f.holds(0, 6)
}

func TestClosedLogRefusesUse(t *testing.T) {
	f := newFixture(t)
	f.fill(2)
	must(t, f.Close())
	wantError(t, f.Append(plain(2, 3), 0), ErrClosed)
	wantError(t, f.Truncate(1, f.store), ErrClosed)
	_, err := f.Sync()
	wantError(t, err, ErrClosed)
	_, err = f.Span(0, everything)
	wantError(t, err, ErrClosed)
}

func TestFailedSyncIsFinal(t *testing.T) {
	f := newFixture(t)
	f.fill(2)
	s := f.segments.all[0]
	good := s.file
	r, w, err := os.Pipe() // which cannot be synced
	must(t, err)
	defer r.Close()
	defer w.Close()
	s.file = w
	_, err = f.Sync()
	s.file = good
	wantError(t, err, ErrFailed)
	synced, err := f.Sync()
	wantError(t, err, ErrFailed)
	equal(t, "the synced end", synced.End, Point{})
	wantError(t, f.Append(plain(2, 3), 0), ErrFailed)
}

// The limit on file sizes binds a whole process, so the test runs in one of its own.
func TestFailedWriteIsUndone(t *testing.T) {
	const inChild = "LOG_TEST_CHILD"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	f := newFixture(t)
	f.options.Limits.SegmentBytes = math.MaxInt32
	f.reopen()
	f.fill(1)
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 350, Max: usual.Max}))
	f.fill(2) // the index has no room, which is no error
	err := f.Append(plain(2, 5), 0)
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
	wantError(t, err, syscall.EFBIG)
	size, err := fileSize(f.path(0, logSuffix))
	must(t, err)
	equal(t, "the file's size", size, 2*plainSize)
	f.holds(0, 2)
	f.fill(6)
	f.reopen()
	f.holds(0, 6)
}
