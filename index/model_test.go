package index

import (
	"flag"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// TestMain fixes the seed of the property tests; pass -rapid.seed=0 for a random one. They run few
// histories by default, since every truncation waits for the disk.
func TestMain(m *testing.M) {
	check(flag.Set("rapid.seed", "1"))
	check(flag.Set("rapid.checks", "15"))
	m.Run()
}

// lookups pairs each search with the field that it goes by.
var lookups = []struct {
	name   string
	search func(*Index, int64) (Entry, error)
	from   func(Entry) int64 // the least argument for which the entry may be the answer
}{
	{"ByOffset", (*Index).ByOffset, func(e Entry) int64 { return int64(e.Offset) }},
	{"ByOrdinal", (*Index).ByOrdinal, func(e Entry) int64 { return int64(e.Ordinal) }},
	{"ByPosition", (*Index).ByPosition, func(e Entry) int64 { return int64(e.Position) }},
	{"ByTime", (*Index).ByTime, func(e Entry) int64 { return e.MaxTimestamp + 1 }},
}

// scan is the model's lookup.
func scan(entries []Entry, from func(Entry) int64, argument int64) Entry {
	for _, e := range slices.Backward(entries) {
		if from(e) <= argument {
			return e
		}
	}
	return Start
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// agrees compares the index with the model, around each of the probes and at the extremes.
func agrees(t failer, x *Index, entries, probes []Entry) {
	t.Helper()
	if x.Len() != len(entries) {
		t.Fatalf("%d entries, want %d", x.Len(), len(entries))
	}
	for _, l := range lookups {
		arguments := []int64{math.MinInt64, -1, 0, math.MaxUint32 + 1, math.MaxInt64}
		for _, e := range probes {
			arguments = append(arguments, l.from(e)-1, l.from(e), l.from(e)+1)
		}
		for _, argument := range arguments {
			want := scan(entries, l.from, argument)
			if got, err := l.search(x, argument); err != nil || got != want {
				t.Fatalf("%s(%d) = %+v, %v; want %+v", l.name, argument, got, err, want)
			}
		}
	}
}

func TestIndexAgreesWithASlice(t *testing.T) {
	newDir := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		prefix, salt := filepath.Join(newDir(), "0"), rapid.Uint64().Draw(t, "salt")
		x := must(Open(prefix, salt))
		defer func() { check(x.Close()) }()
		var entries []Entry
		some := func(t *rapid.T) Entry {
			all := append([]Entry{Start}, entries...)
			return all[rapid.IntRange(0, len(entries)).Draw(t, "entry")]
		}
		appendRun := func(t *rapid.T) {
			e := scan(entries, lookups[0].from, math.MaxInt64)
			batches, timeStep := rapid.Uint32Range(1, 9).Draw(t, "batches"), rapid.Int64Range(0, 1<<40).Draw(t, "time step")
			add := rapid.SampledFrom([]func(*Index, Entry) error{(*Index).Append, (*Index).Hold}).Draw(t, "way")
			for range rapid.SampledFrom([]int{1, 2, slotsPerPage - 1, slotsPerPage, 600}).Draw(t, "count") {
				e = Entry{e.Offset + 3*batches, e.Ordinal + batches, e.Position + 1000*batches, e.MaxTimestamp + timeStep}
				check(add(x, e))
				entries = append(entries, e)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"append":      appendRun,
			"append more": appendRun,
			"truncate": func(t *rapid.T) {
				position := int64(some(t).Position) + rapid.Int64Range(-1, 1).Draw(t, "nudge")
				check(x.Truncate(position))
				entries = slices.DeleteFunc(entries, func(e Entry) bool { return int64(e.Position) >= position })
			},
			"reset": func(*rapid.T) {
				check(x.Reset())
				entries = nil
			},
			"close and open": func(*rapid.T) {
				if len(entries)*SlotSize > len(x.offsets.data) {
					entries = entries[:len(entries)-len(x.held)]
				}
				check(x.Close())
				x = must(Open(prefix, salt))
			},
			"crash and open": func(t *rapid.T) {
				if n := len(x.held); n > maxHeld || n > 0 && x.held[n-1].Position-x.held[0].Position >= maxHeldBytes {
					t.Fatalf("too much is held: %+v", x.held)
				}
				entries = entries[:len(entries)-len(x.held)]
				crash(x)
				x = must(Open(prefix, salt))
			},
			"": func(t *rapid.T) {
				agrees(t, x, entries, []Entry{some(t), scan(entries, lookups[0].from, math.MaxInt64)})
			},
		})
	})
}
