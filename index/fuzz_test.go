package index

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// FuzzFiles opens any two files. A lookup gives an entry that was appended, or says that they are damaged.
func FuzzFiles(f *testing.F) {
	seed, entries := filepath.Join(f.TempDir(), "seed"), sequence(5)
	fill(open(f, seed, testSalt), entries)
	f.Add(must(os.ReadFile(seed+OffsetSuffix)), must(os.ReadFile(seed+TimeSuffix)), int64(30))
	f.Add([]byte{1}, []byte{}, int64(-1))
	f.Fuzz(func(t *testing.T, offsets, times []byte, key int64) {
		prefix := filepath.Join(t.TempDir(), "fuzzed")
		check(errors.Join(os.WriteFile(prefix+OffsetSuffix, offsets, 0o600), os.WriteFile(prefix+TimeSuffix, times, 0o600)))
		x := open(t, prefix, testSalt)
		for _, find := range []func(int64) (Entry, error){x.ByOffset, x.ByOrdinal, x.ByPosition, x.ByTime} {
			if e, err := find(key); !errors.Is(err, ErrDamaged) && (err != nil || e != Start && !slices.Contains(entries, e)) {
				t.Fatalf("got %+v, %v", e, err)
			}
		}
	})
}
