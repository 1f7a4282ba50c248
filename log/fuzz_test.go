package log

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"millrace/internal/sealed"
	"millrace/protocol/batch"
)

func anyEpoch(batch.Offset) int32 { return -1 }

// FuzzRecovery opens any bytes as an unsynced segment. What is kept must be an intact prefix of them.
func FuzzRecovery(f *testing.F) {
	f.Add(plain(0, 3), false)
	f.Add(plain(0, 3)[:250], false)
	f.Add(append(plain(0, 1), plain(5, 7)...), true)
	f.Fuzz(func(t *testing.T, data []byte, sparse bool) {
		dir := t.TempDir()
		must(t, os.WriteFile(SegmentPath(dir, 0), data, 0o600))
		if sparse {
			must(t, os.WriteFile(dir+"/"+compactionFile, sealed.Encode(Compaction{Sparse: 1}), 0o600))
		}
		l := openFixture(t, Options{Dir: dir})
		if kept := readFrom(t, l.Log, 0); !bytes.HasPrefix(data, kept) || int64(len(kept)) != l.Size() {
			t.Fatalf("it serves %d bytes of %d, up to %+v", len(kept), l.Size(), l.End())
		}
		if _, damage, err := l.Verify(0, VerifyOptions{EpochAt: anyEpoch}); l.Size() > 0 && (damage != nil || err != nil) {
			t.Fatalf("it has kept damage: %v, %v", damage, err)
		}
	})
}

// FuzzSalvage puts any bytes in the place of a synced segment. The salvaged log must open, and be intact and as long.
func FuzzSalvage(f *testing.F) {
	f.Add(plain(0, 4), false)
	f.Add(append(plain(0, 2)[:150], plain(2, 4)...), false)
	f.Add(append(plain(1, 2), plain(3, 9)...), true)
	f.Fuzz(func(t *testing.T, data []byte, sparse bool) {
		dir, into := t.TempDir(), t.TempDir()
		must(t, os.WriteFile(SegmentPath(dir, 0), data, 0o600))
		if sparse {
			must(t, os.WriteFile(dir+"/"+compactionFile, sealed.Encode(Compaction{Sparse: 4}), 0o600))
		}
		report, err := VerifyDir(DirOptions{Dir: dir, Synced: Extent{End: Point{4, 4}}, EpochAt: anyEpoch})
		must(t, err)
		synced, err := report.Salvage(into, t.TempDir())
		must(t, err)
		l := openFixture(t, Options{Dir: into, Synced: synced})
		equal(t, "the end", l.End().Offset, 4)
		if _, damage, err := l.Verify(0, VerifyOptions{EpochAt: anyEpoch}); damage != nil || err != nil {
			t.Fatalf("it has kept damage: %v, %v", damage, err)
		}
	})
}

// FuzzDerivedFiles puts any bytes in the place of the files that can be rebuilt, which must change no read.
func FuzzDerivedFiles(f *testing.F) {
	f.Add([]byte{}, sealed.Encode(Extent{End: Point{3, 3}}), sealed.Encode(Compaction{}))
	f.Add(bytes.Repeat([]byte{1}, 64), []byte("00000000 "), []byte("{}"))
	f.Fuzz(func(t *testing.T, slots, anchor, compaction []byte) {
		l := newFixture(t)
		l.fill(6)
		l.sync()
		must(t, errors.Join(l.Close(), os.WriteFile(l.path(0, ".index"), slots, 0o600), os.WriteFile(l.path(4, ".timeindex"), slots, 0o600),
			os.WriteFile(l.path(0, anchorSuffix), anchor, 0o600), os.WriteFile(l.dir+"/"+compactionFile, compaction, 0o600)))
		l.open()
		l.holds(0, 6)
	})
}

// FuzzRepair offers any bytes as the copy of a damaged segment, which must end up no worse.
func FuzzRepair(f *testing.F) {
	f.Add(plain(1, 4), false)
	f.Add(plain(0, 9), true)
	f.Fuzz(func(t *testing.T, copied []byte, compacted bool) {
		l, options := newFixture(t), VerifyOptions{EpochAt: func(batch.Offset) int32 { return plainEpoch }}
		l.fill(4)
		overwrite(t, l.path(0, logSuffix), plainSize+80, 0)
		_, damage, err := l.Verify(0, options)
		must(t, err)
		next, _ := l.Repair(damage, Copy{copied, compacted}, options)
		_, left, _ := l.Verify(0, options)
		if left != nil && left.Offset() < next || len(files(t, l.dir)[l.path(0, logSuffix)[len(l.dir)+1:]]) != 4*plainSize {
			t.Fatalf("it was repaired up to offset %d, and has %v", next, left)
		}
	})
}
