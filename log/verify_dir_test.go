package log

import (
	"errors"
	"os"
	"slices"
	"testing"

	"millrace/protocol/batch"
)

func TestAnyFlippedByteCostsOnlyItsBatch(t *testing.T) {
	l := newFixture(t)
	l.fill(7)
	l.sync()
	options := DirOptions{Dir: l.dir, Synced: l.options.Synced, EpochAt: func(batch.Offset) int32 { return plainEpoch }}
	for at, intact := range plain(0, 7) {
		offset := batch.Offset(at / plainSize)
		path, position := l.path(offset/4*4, logSuffix), int64(at%(4*plainSize))
		for _, bit := range []byte{1, 0x80} {
			overwrite(t, path, position, intact^bit)
			report, err := VerifyDir(options)
			must(t, err)
			f := report.Faults
			if len(f) != 1 || f[0].From != offset || f[0].To != offset+1 || f[0].Length != plainSize ||
				f[0].Position != position-position%plainSize {
				t.Fatalf("byte %d gives %+v", at, f)
			}
		}
		overwrite(t, path, position, intact)
	}
}

func TestVerifyDirTellsATornTailFromDamage(t *testing.T) {
	l := newFixture(t)
	l.fill(2)
	l.sync()
	l.fill(6)
	overwrite(t, l.path(0, logSuffix), 3*plainSize+80, 0)
	report, err := VerifyDir(DirOptions{Dir: l.dir, Synced: l.options.Synced, EpochAt: anyEpoch})
	must(t, err)
	l.reopen()
	if len(report.Faults) > 0 || report.Torn == nil || report.End != l.End() || !l.damaged {
		t.Fatalf("got %v and %v up to %+v, and Open ends at %+v", report.Faults, report.Torn, report.End, l.End())
	}
}

func TestRaisedOffsetInACompactedSegmentCostsOnlyItsBatch(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(SegmentPath(dir, 0), slices.Concat(plain(1, 2), plain(7, 8), plain(4, 6), plain(9, 10)), 0o600))
	must(t, Compaction{Sparse: 10}.Store(dir))
	report, err := VerifyDir(DirOptions{Dir: dir, Synced: Extent{End: Point{10, 10}}, EpochAt: anyEpoch})
	must(t, err)
	if f := report.Faults; len(f) != 1 || f[0].From != 2 || f[0].To != 4 {
		t.Fatalf("got %+v", f)
	}
}

func TestTruncateRemovesADamagedBatch(t *testing.T) {
	l := newFixture(t)
	l.fill(3)
	overwrite(t, l.path(0, logSuffix), 2*plainSize+16, 9)
	must(t, l.Truncate(2, l.store))
	l.holds(0, 2)
}

func TestDamageIsNotTruncatedUntilTheCallerHasNotedIt(t *testing.T) {
	l := newFixture(t)
	l.fill(4)
	overwrite(t, l.path(0, logSuffix), plainSize+80, 0)
	must(t, l.Close())
	full := errors.New("no room to note it")
	l.options.OnDamage = func() error { return full }
	if _, err := Open(l.options); !errors.Is(err, full) {
		t.Fatalf("got %v", err)
	}
	l.open()
	equal(t, "the report of damage at the next start", l.damaged, true)
}
