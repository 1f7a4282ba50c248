package log

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rs/zerolog"

	"millrace/index"
	"millrace/protocol/batch"
)

// halfSynced is a closed log with segments at 0, 4, 8, 12 and 16, synced up to offset 10 of 18.
func halfSynced(t *testing.T) *fixture {
	f := newFixture(t)
	f.fill(10)
	f.sync()
	f.fill(18)
	must(t, f.Close())
	return f
}

type damage func(*fixture)

func truncateTo(base batch.Offset, size int64) damage {
	return func(f *fixture) { must(f.t, os.Truncate(f.path(base, logSuffix), size)) }
}

func lose(base batch.Offset, suffix string) damage {
	return func(f *fixture) { must(f.t, os.Remove(f.path(base, suffix))) }
}

func garble(base batch.Offset, suffix string, position int64, data ...byte) damage {
	return func(f *fixture) { overwrite(f.t, f.path(base, suffix), position, data...) }
}

func replace(base, with batch.Offset, suffix string) damage {
	return func(f *fixture) {
		data, err := os.ReadFile(f.path(with, suffix))
		must(f.t, errors.Join(err, os.WriteFile(f.path(base, suffix), data, 0o600)))
	}
}

func both(first, second damage) damage { return func(f *fixture) { first(f); second(f) } }

func wantCorrupt(t *testing.T, err error, path string, position int64) {
	t.Helper()
	corrupt, ok := errors.AsType[*CorruptError](err)
	if !ok || corrupt.Path != path || corrupt.Position != position {
		t.Fatalf("the error is %v, want damage in %s at byte %d", err, path, position)
	}
}

func TestDamageBeforeTheSyncedPointIsRefusedUntouched(t *testing.T) {
	for name, c := range map[string]struct {
		damage   damage
		base     batch.Offset
		position int64
	}{
		"synced segment cut in a batch":      {truncateTo(8, 199), 8, 199},
		"synced segment cut between batches": {truncateTo(8, 100), 8, 100},
		"synced segment missing":             {lose(8, logSuffix), 8, 0},
		"finished segment cut":               {truncateTo(4, 300), 4, 300},
		"finished segment emptied":           {truncateTo(0, 0), 0, 0},
		"finished segment grown":             {truncateTo(4, 401), 4, 400},
		"middle segment missing":             {lose(4, logSuffix), 0, 400},
		"cut, and no anchor":                 {both(truncateTo(4, 300), lose(4, anchorSuffix)), 4, 300},
		"bad record, and no anchor":          {both(garble(4, logSuffix, 180, 0), lose(4, anchorSuffix)), 4, 100},
		"cut, and another anchor missing":    {both(truncateTo(0, 300), lose(4, anchorSuffix)), 0, 300},
		"cut, and a torn tail":               {both(truncateTo(0, 300), truncateTo(12, 150)), 0, 300},
		"directory missing":                  {func(f *fixture) { must(f.t, os.RemoveAll(f.dir)) }, 8, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := halfSynced(t)
			c.damage(f)
			before := files(t, f.dir)
			_, err := Open(f.options)
			wantCorrupt(t, err, f.path(c.base, logSuffix), c.position)
			if !maps.Equal(before, files(t, f.dir)) {
				t.Error("the refused log was changed")
			}
		})
	}
}

func TestDamageAfterTheSyncedPointIsTruncated(t *testing.T) {
	for name, c := range map[string]struct {
		damage damage
		end    batch.Offset
	}{
		"cut at the synced point":   {truncateTo(8, 200), 10},
		"cut in a header":           {truncateTo(8, 330), 11},
		"cut in the records":        {truncateTo(12, 199), 13},
		"cut between batches":       {truncateTo(12, 200), 14},
		"segment emptied":           {truncateTo(12, 0), 12},
		"segment missing":           {lose(12, logSuffix), 12},
		"zeros after the end":       {truncateTo(16, 4096), 18},
		"zeros in place of a batch": {garble(12, logSuffix, 100, make([]byte, plainSize)...), 13},
		"wrong base offset":         {garble(12, logSuffix, 107, 99), 13},
		"huge length":               {garble(12, logSuffix, 108, 0x7f), 13},
		"negative length":           {garble(12, logSuffix, 108, 0xff), 13},
		"falling epoch":             {garble(12, logSuffix, 15, plainEpoch-1), 12},
		"old magic":                 {garble(12, logSuffix, 116, 1), 13},
		"bad record":                {garble(8, logSuffix, 280, 0), 10},
		"another segment's bytes":   {replace(12, 4, logSuffix), 12},
	} {
		t.Run(name, func(t *testing.T) {
			f := halfSynced(t)
			c.damage(f)
			f.open()
			var onDisk int
			for name, data := range files(t, f.dir) {
				if strings.HasSuffix(name, logSuffix) {
					onDisk += len(data)
				}
			}
			equal(t, "the size of the files", onDisk, int(c.end)*plainSize)
			f.fill(19)
			f.reopen()
			f.holds(0, 19)
		})
	}
}

func TestDerivedFilesAreRebuilt(t *testing.T) {
	for name, damage := range map[string]damage{
		"index missing":           lose(4, index.OffsetSuffix),
		"time index missing":      lose(4, index.TimeSuffix),
		"index garbled":           garble(4, index.OffsetSuffix, index.SlotSize+3, 0xff),
		"time index garbled":      garble(4, index.TimeSuffix, 7, 0xff),
		"another segment's index": replace(4, 0, index.OffsetSuffix),
		"anchor missing":          lose(4, anchorSuffix),
		"all anchors missing":     both(lose(0, anchorSuffix), lose(4, anchorSuffix)),
		"anchor garbled":          garble(4, anchorSuffix, 30, 'x'),
		"another's anchor":        replace(4, 0, anchorSuffix),
	} {
		t.Run(name, func(t *testing.T) {
			f := halfSynced(t)
			before := files(t, f.dir)
			damage(f)
			f.open()
			f.holds(0, 18)
			for offset := range batch.Offset(18) {
				match, err := f.FindTime(int64(offset), 0, 18)
				must(t, err)
				equal(t, "the match", match, Match{offset, int64(offset)})
			}
			must(t, f.Close())
			after := files(t, f.dir)
			for _, base := range []batch.Offset{0, 4} {
				anchor, err := f.Log.dir.readAnchor(base)
				must(t, err)
				equal(t, "the anchor's start", anchor.Start, Point{base, Ordinal(base)})
			}
			// A rebuilt anchor takes its times from the file, and so differs.
			isAnchor := func(name, _ string) bool { return strings.HasSuffix(name, anchorSuffix) }
			maps.DeleteFunc(before, isAnchor)
			maps.DeleteFunc(after, isAnchor)
			if diff := cmp.Diff(before, after); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestRecoveryReadsOnlyWhatFollowsTheSyncedPoint(t *testing.T) {
	f := halfSynced(t)
	for base, synced := range map[batch.Offset]int{0: 400, 4: 400, 8: 200} {
		garble(base, logSuffix, 0, make([]byte, synced)...)(f)
	}
	f.open()
	equal(t, "the end", f.End(), Point{18, 18})
}

func TestReadsStopAtDamageAndThenLocateIt(t *testing.T) {
	f := halfSynced(t)
	both(garble(4, logSuffix, 207, 99), lose(4, index.OffsetSuffix))(f)
	garble(0, logSuffix, 180, 0)(f)
	f.open()
	span, err := f.Span(4, Bounds{Limit: 18, MaxBytes: 399})
	must(t, err)
	equal(t, "the span's end", span.End.Offset, 6)
	span.Release()
	_, err = f.Span(6, everything)
	wantCorrupt(t, err, f.path(4, logSuffix), 200)
	_, err = f.FindTime(1, 0, 18)
	wantCorrupt(t, err, f.path(0, logSuffix), 100)
}

func TestOpenFinishesADeletion(t *testing.T) {
	f := halfSynced(t)
	lose(4, logSuffix)(f) // unlinks may reach the disk in any order
	must(t, os.WriteFile(f.path(8, anchorSuffix+".tmp"), nil, 0o600))
	f.options.Start = 9
	f.open()
	f.holds(8, 18)
	for name := range files(t, f.dir) {
		if name < "00000000000000000008" || strings.HasSuffix(name, ".tmp") {
			t.Errorf("%s was left behind", name)
		}
	}
}

func TestWrongLengthIsNotTakenForATornTail(t *testing.T) {
	for name, c := range map[string]struct {
		damage             damage
		cacheLost, damaged bool
	}{
		"too long":                       {garble(16, logSuffix, 9, 1), false, true},
		"too long in the last batch":     {garble(16, logSuffix, 110, 1), false, true},
		"too long after a power cut":     {garble(16, logSuffix, 9, 1), true, true},
		"too short after a power cut":    {garble(16, logSuffix, 11, 80), true, true},
		"negative after a power cut":     {garble(16, logSuffix, 8, 0x80), true, true},
		"an unfinished write":            {truncateTo(16, 199), false, false},
		"zeros in a batch":               {garble(16, logSuffix, 70, 0, 0), false, true},
		"zeros after a power cut":        {garble(16, logSuffix, 70, 0, 0), true, false},
		"a lost epoch after a power cut": {garble(16, logSuffix, 15, 0), true, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := halfSynced(t)
			c.damage(f)
			var logged strings.Builder
			f.options.Reread, f.options.Logger = c.cacheLost, zerolog.New(&logged)
			f.open()
			equal(t, "whether damage was truncated", f.damaged, c.damaged)
			equal(t, "whether that is logged", strings.Contains(logged.String(), "cutting off a damaged tail"), c.damaged)
		})
	}
}

func TestLeftoverTruncatingFileRemovesNothing(t *testing.T) {
	for _, end := range []batch.Offset{0, 4, 6} {
		f := newFixture(t)
		f.fill(min(end, 4))
		f.sync()
		f.fill(end)
		must(t, os.MkdirAll(f.options.Dir, 0o700))
		must(t, os.WriteFile(filepath.Join(f.options.Dir, truncatingFile), nil, 0o600))
		f.reopen()
		_, left := files(t, f.options.Dir)[truncatingFile]
		equal(t, "the mark's being left", left, false)
		equal(t, "the report of damage", f.damaged, false)
		f.fill(9)
		f.holds(0, 9)
	}
}
