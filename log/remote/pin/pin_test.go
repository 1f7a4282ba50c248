package pin

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"

	"millrace/internal/objstore"
	"millrace/log/remote/manifest"
	"millrace/protocol/batch"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func nameOf(dir string, from, to batch.Offset) string {
	return dir + manifest.Object{From: from, To: to, Term: 1}.Base()
}

func manifestOf(dir string, from, to batch.Offset) *manifest.Manifest {
	return &manifest.Manifest{Dir: dir, Start: from, Refs: []manifest.Ref{{Object: manifest.Object{From: from, To: to, Term: 1}}}}
}

func TestRangesPinExactlyWhatWasAdded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		ranges, want := Ranges{}, map[batch.Offset]bool{}
		for range 5 {
			from := batch.Offset(random.IntN(40))
			to := from + 1 + batch.Offset(random.IntN(8))
			ranges.Add(manifestOf("r/t/0/", from, to))
			for o := from; o < to; o++ {
				want[o] = true
			}
		}
		set := Set{"p": {Holder: "h", Ranges: ranges}}
		for o := range batch.Offset(50) {
			if pinned := set.Holder(nameOf("r/t/0/", o, o+1)) != ""; pinned != want[o] || set.Holder(nameOf("r/t/1/", o, o+1)) != "" {
				t.Fatalf("offset %d is pinned: %v, by %v", o, pinned, ranges)
			}
		}
	}
}

func TestInheritedObjectsAndWholeClustersArePinned(t *testing.T) {
	ranges := Ranges{}
	ranges.Add(manifestOf("old/t/0/", 5, 9).Inherit("new/t/0/"))
	set := Set{"p": {Holder: "h", All: "all/", Ranges: ranges}}
	for name, want := range map[string]string{
		nameOf("old/t/0/", 0, 6): "h", nameOf("old/t/0/", 9, 10): "", nameOf("all/t/3/", 0, 1): "h", nameOf("all2/t/3/", 0, 1): "",
	} {
		if got := set.Holder(name); got != want {
			t.Errorf("%s is held by %q", name, got)
		}
	}
}

func TestEarlierPinStaysUntilItsReplacementIsConfirmed(t *testing.T) {
	store, reader, lost := objstore.Dir(t.TempDir()), new(Reader), errors.New("lost")
	expect := func(count int) {
		t.Helper()
		set, err := reader.Current(t.Context(), store)
		if err != nil || len(set) != count {
			t.Fatalf("the pins are %v, %v; want %d", set, err, count)
		}
	}
	confirmed := func() error { return nil }
	p := Pin{Holder: "s3://b/p", All: "r/"}
	first, _, err := Add(t.Context(), store, p)
	must(t, err)
	err = Replace(t.Context(), store, p, func() error { return lost })
	if names, _ := list(t.Context(), store, pinsDir); !errors.Is(err, lost) || names[0] != first || first >= Dir("cluster") {
		t.Fatalf("after %s the pins are %q: %v", first, names, err)
	}
	expect(2)
	must(t, Replace(t.Context(), store, Pin{Holder: "s3://b/other", All: "r/"}, confirmed))
	must(t, Replace(t.Context(), store, Pin{Holder: p.Holder}, confirmed))
	expect(1)

	must(t, objstore.PutBytes(t.Context(), store, first, []byte("rot")))
	if _, err := reader.Current(t.Context(), store); err == nil || !strings.Contains(err.Error(), first+" is damaged") {
		t.Errorf("with a damaged pin: %v", err)
	}
}

// lateListing leaves the backups out of its first listing, as if that had passed them before their pins were written.
type lateListing struct {
	objstore.Dir
	listed bool
}

func (s *lateListing) List(ctx context.Context, dir string) iter.Seq2[string, error] {
	if !s.listed {
		dir, s.listed = Dir("cluster"), true
	}
	return s.Dir.List(ctx, dir)
}

func TestObjectThatABackupTakesOverFromAClusterStaysPinned(t *testing.T) {
	store := objstore.Dir(t.TempDir())
	for holder, from := range map[string]batch.Offset{"s3://b/p": 0, "cluster": 5} {
		_, _, err := Add(t.Context(), store, Pin{Holder: holder, Ranges: Ranges{"old/t/0/": {{from, 9}}}})
		must(t, err)
	}
	set, err := new(Reader).Current(t.Context(), &lateListing{Dir: store})
	if holder := set.Holder(nameOf("old/t/0/", 0, 1)); holder != "s3://b/p" {
		t.Errorf("the object is held by %q: %v", holder, err)
	}
}
