package index

import (
	"errors"
	"os"
	"slices"
	"testing"

	"millrace/internal/vfs"
)

// noticesDamage looks every entry up in every way. It fails the test on a wrong answer.
func noticesDamage(t *testing.T, x *Index, entries []Entry) (noticed bool) {
	t.Helper()
	for _, l := range lookups {
		for _, want := range entries {
			got, err := l.search(x, l.from(want))
			if errors.Is(err, ErrDamaged) {
				noticed = true
			} else if err != nil || got != want {
				t.Fatalf("%s(%d) = %+v, %v; want %+v or ErrDamaged", l.name, l.from(want), got, err, want)
			}
		}
	}
	return noticed
}

func rebuilds(t *testing.T, x *Index, entries []Entry) {
	t.Helper()
	check(x.Reset())
	fill(x, entries)
	agrees(t, x, entries, entries[len(entries)-1:])
}

func rewrite(path string, change func([]byte) []byte) {
	check(os.WriteFile(path, change(must(os.ReadFile(path))), 0o600))
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	entries := sequence(5)
	x, _ := filled(t, entries)
	for _, table := range []*table{&x.offsets, &x.times} {
		for bit := range 8 * SlotSize * len(entries) {
			table.data[bit/8] ^= 1 << (bit % 8)
			if !noticesDamage(t, x, entries) {
				t.Errorf("bit %d of %s went unnoticed", bit, table.path)
			}
			table.data[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestDamageIsNoticedOrLeavesAPrefix(t *testing.T) {
	const count, page = 4 * slotsPerPage, firstFileSize
	entries := sequence(count)
	for _, c := range []struct {
		name    string
		change  func([]byte) []byte
		kept    int
		noticed bool
	}{
		{"emptied", func([]byte) []byte { return nil }, 0, false},
		{"cut inside the first slot", func(p []byte) []byte { return p[:7] }, 0, false},
		{"cut inside a later slot", func(p []byte) []byte { return p[:10*SlotSize+7] }, 10, false},
		{"all zeros", func(p []byte) []byte { clear(p); return p }, 0, false},
		{"last page lost", func(p []byte) []byte { clear(p[3*page:]); return p }, 3 * slotsPerPage, false},
		{"first page lost", func(p []byte) []byte { clear(p[:page]); return p }, count, true},
		{"last slot torn", func(p []byte) []byte { clear(p[len(p)-8:]); return p }, count, true},
		{"a page written to the wrong place", func(p []byte) []byte { copy(p[page:], p[:page]); return p }, count, true},
		{"garbage", func(p []byte) []byte { slices.Reverse(p); return p }, count, true},
		{"garbage appended", func(p []byte) []byte { return append(p, p[:100]...) }, count, false},
	} {
		for _, suffix := range suffixes {
			t.Run(c.name+suffix, func(t *testing.T) {
				x, prefix := filled(t, entries)
				check(x.Close())
				rewrite(prefix+suffix, c.change)
				x = open(t, prefix, testSalt)
				if x.Len() != c.kept {
					t.Fatalf("kept %d entries, want %d", x.Len(), c.kept)
				}
				if noticed := noticesDamage(t, x, entries[:c.kept]); noticed != c.noticed {
					t.Fatalf("noticed: %t, want %t", noticed, c.noticed)
				}
				if c.noticed {
					rebuilds(t, x, entries)
					return
				}
				fill(x, entries[c.kept:])
				agrees(t, x, entries, entries[max(0, c.kept-1):][:1])
			})
		}
	}
}

func TestOneMissingFileEmptiesTheOther(t *testing.T) {
	for _, suffix := range suffixes {
		x, prefix := filled(t, sequence(5))
		check(errors.Join(x.Close(), os.Remove(prefix+suffix)))
		x = open(t, prefix, testSalt)
		agrees(t, x, nil, sequence(5))
		fill(x, sequence(2))
		crash(x)
		agrees(t, open(t, prefix, testSalt), sequence(2), sequence(5))
	}
}

func TestFilesFromElsewhereAreNoticed(t *testing.T) {
	entries := sequence(5)
	for name, reopen := range map[string]func(prefix string) *Index{
		"another segment's": func(prefix string) *Index { return open(t, prefix, testSalt+1) },
		"each other's": func(prefix string) *Index {
			offsets := must(os.ReadFile(prefix + OffsetSuffix))
			check(errors.Join(os.Rename(prefix+TimeSuffix, prefix+OffsetSuffix), os.WriteFile(prefix+TimeSuffix, offsets, 0o600)))
			return open(t, prefix, testSalt)
		},
		"one from before a truncation": func(prefix string) *Index {
			earlier, earlierPrefix := filled(t, sequence(6)[1:])
			check(errors.Join(earlier.Close(), os.Rename(earlierPrefix+TimeSuffix, prefix+TimeSuffix)))
			return open(t, prefix, testSalt)
		},
	} {
		x, prefix := filled(t, entries)
		check(x.Close())
		x = reopen(prefix)
		if _, err := x.ByOffset(int64(entries[2].Offset)); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: got %v, want ErrDamaged", name, err)
		}
		rebuilds(t, x, entries)
	}
}

// A power cut can lose one page and keep the next. The kept entries pass their checks, but the bytes
// that they describe may be gone.
func TestEntriesBeyondALostPageNeverComeBack(t *testing.T) {
	entries := sequence(4 * slotsPerPage)
	x, prefix := filled(t, entries)
	crash(x)
	for _, suffix := range suffixes {
		rewrite(prefix+suffix, func(p []byte) []byte { clear(p[2*firstFileSize:][:firstFileSize]); return p })
	}
	x = open(t, prefix, testSalt)
	agrees(t, x, entries[:2*slotsPerPage], nil)
	fill(x, entries[2*slotsPerPage:3*slotsPerPage])
	crash(x)
	agrees(t, open(t, prefix, testSalt), entries[:3*slotsPerPage], nil)
}

func TestAFileShrunkUnderTheMappingIsDamage(t *testing.T) {
	entries := sequence(slotsPerPage + 11)
	stored, next := entries[:len(entries)-1], entries[len(entries)-1]
	for _, suffix := range suffixes {
		t.Run(suffix, func(t *testing.T) {
			x, prefix := filled(t, stored)
			check(os.Truncate(prefix+suffix, 0))
			for range 2 * slotsPerPage {
				if err := x.Append(next); !errors.Is(err, ErrDamaged) || !errors.Is(err, vfs.ErrFault) {
					t.Fatalf("Append: got %v", err)
				}
			}
			for _, l := range lookups {
				if _, err := l.search(x, l.from(next)); !errors.Is(err, ErrDamaged) {
					t.Errorf("%s: got %v", l.name, err)
				}
			}
			if err := x.Truncate(int64(stored[5].Position)); !errors.Is(err, ErrDamaged) && !noticesDamage(t, x, stored[:5]) {
				t.Errorf("Truncate hid the damage: got %v", err)
			}
			rebuilds(t, x, entries)
		})
	}
}
