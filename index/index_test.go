package index

import (
	"bytes"
	"errors"
	"flag"
	"math"
	"os"
	"path/filepath"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const (
	testSalt     = 0x0123456789abcdef
	slotsPerPage = firstFileSize / SlotSize
)

var suffixes = []string{OffsetSuffix, TimeSuffix}

func sequence(count int) []Entry {
	entries := make([]Entry, count)
	for i := range entries {
		n := uint32(i + 1)
		entries[i] = Entry{Offset: 10 * n, Ordinal: 2 * n, Position: 4096 * n, MaxTimestamp: 1000 * int64(n)}
	}
	return entries
}

func open(t testing.TB, prefix string, salt uint64) *Index {
	x := must(Open(prefix, salt))
	t.Cleanup(func() { check(x.Close()) })
	return x
}

func fill(x *Index, entries []Entry) {
	for _, e := range entries {
		check(x.Append(e))
	}
}

// filled returns an open index of entries in a directory of its own.
func filled(t testing.TB, entries []Entry) (x *Index, prefix string) {
	prefix = filepath.Join(t.TempDir(), "0")
	x = open(t, prefix, testSalt)
	fill(x, entries)
	return x, prefix
}

// crash leaves the files as a killed process would.
func crash(x *Index) { check(errors.Join(x.offsets.unmap(), x.times.unmap())) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func TestGoldenFiles(t *testing.T) {
	entries := []Entry{
		{Offset: 1, Ordinal: 1, Position: 4100, MaxTimestamp: -1},
		{Offset: 0x01020304, Ordinal: 0x00060708, Position: 0x090a0b0c, MaxTimestamp: 1_700_000_000_000},
		{Offset: math.MaxUint32, Ordinal: math.MaxUint32, Position: math.MaxUint32, MaxTimestamp: math.MaxInt64 - 2},
	}
	x, prefix := filled(t, entries)
	check(x.Close())
	copied := filepath.Join(t.TempDir(), "0")
	for _, suffix := range suffixes {
		golden, got := filepath.Join("testdata", "golden"+suffix), must(os.ReadFile(prefix+suffix))
		if *update {
			check(os.WriteFile(golden, got, 0o644))
		}
		want := must(os.ReadFile(golden))
		if !bytes.Equal(got, want) {
			t.Errorf("the format of %s has changed:\ngot  %x\nwant %x", suffix, got, want)
		}
		check(os.WriteFile(copied+suffix, want, 0o600))
	}
	agrees(t, open(t, copied, testSalt), entries, entries)
}

func TestAnEmptyIndexHasNoFiles(t *testing.T) {
	x, prefix := filled(t, nil)
	agrees(t, x, nil, nil)
	check(errors.Join(x.Truncate(0), x.Reset(), x.Close()))
	if files := must(os.ReadDir(filepath.Dir(prefix))); len(files) > 0 {
		t.Errorf("found %v", files)
	}
}

func TestAnEntryOfZerosIsNotAnEmptySlot(t *testing.T) {
	x, prefix := filled(t, []Entry{{}})
	crash(x)
	agrees(t, open(t, prefix, testSalt), []Entry{{}}, nil)
}

func TestAFailedAppendChangesNothing(t *testing.T) {
	entries := sequence(slotsPerPage + 1)
	for _, suffix := range suffixes {
		x, prefix := filled(t, entries[:slotsPerPage])
		// The file is full, and cannot be opened to grow while a directory has its name.
		path := prefix + suffix
		check(errors.Join(os.Rename(path, path+".aside"), os.Mkdir(path, 0o700)))
		if err := x.Append(entries[slotsPerPage]); err == nil || errors.Is(err, ErrDamaged) {
			t.Fatalf("%s: got %v", suffix, err)
		}
		agrees(t, x, entries[:slotsPerPage], entries)
		check(errors.Join(os.Remove(path), os.Rename(path+".aside", path)))
		fill(x, entries[slotsPerPage:])
		agrees(t, x, entries, entries)
	}
}

func TestOpenReportsAFileThatItCannotOpen(t *testing.T) {
	prefix := filepath.Join(t.TempDir(), "0")
	check(os.Mkdir(prefix+TimeSuffix, 0o700))
	if _, err := Open(prefix, testSalt); err == nil || errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestCloseDoesNotBringBackRemovedFiles(t *testing.T) {
	x, prefix := filled(t, sequence(3))
	check(errors.Join(os.Remove(prefix+OffsetSuffix), os.Remove(prefix+TimeSuffix), x.Close()))
	if files := must(os.ReadDir(filepath.Dir(prefix))); len(files) > 0 {
		t.Errorf("found %v", files)
	}
}

// BenchmarkByOffset searches the index of a 1 GiB segment with an entry every 4 KiB.
func BenchmarkByOffset(b *testing.B) {
	const count = 1 << 18
	x, _ := filled(b, sequence(count))
	for offset := int64(0); b.Loop(); offset += 1_000_003 {
		must(x.ByOffset(offset % (10 * count)))
	}
}
