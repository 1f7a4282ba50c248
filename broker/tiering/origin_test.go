package tiering

import (
	"context"
	"slices"
	"testing"
	"time"

	"millrace/broker/metadata"
	"millrace/internal/objstore"
	"millrace/log/remote/manifest"
	"millrace/log/remote/pin"
)

func TestOldClustersObjectsStayUntilItIsSaidToBeGone(t *testing.T) {
	const root, dir = "old-random", "old-random/t/0/"
	ctx, store, now := t.Context(), objstore.Dir(t.TempDir()), time.Now()
	expired, needed := dir+manifest.Object{To: 5, Term: 1}.Base(), dir+manifest.Object{From: 5, To: 9, Term: 1}.Base()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	setPin := func(holder string, ranges ...pin.Range) {
		p := pin.Pin{Holder: holder}
		if ranges != nil {
			p.Ranges = pin.Ranges{dir: ranges}
		}
		must(pin.Replace(ctx, store, p, func() error { return nil }))
	}
	o, reader := &origin{root: root, restored: "new"}, new(pin.Reader)
	expect := func(after time.Duration, stranded, finished bool, segments ...string) {
		t.Helper()
		now = now.Add(after)
		done, err := o.sweep(ctx, store, func(ctx context.Context) (pin.Set, error) { return reader.Current(ctx, store) }, now)
		must(err)
		var left []string
		for name, err := range store.List(ctx, dir) {
			must(err)
			left = append(left, name)
		}
		if o.stranded != stranded || done != finished || !slices.Equal(left, segments) {
			t.Fatalf("stranded: %v, finished: %v, with %q", o.stranded, done, left)
		}
	}
	for _, name := range []string{metadata.RemoteMarker(root), root + claimsDir + "a", expired, needed} {
		must(objstore.PutBytes(ctx, store, name, nil))
	}
	setPin("new", pin.Range{To: 9})
	expect(0, false, false, expired, needed)
	expect(2*stoppedAfter, false, false, expired, needed)
	setPin("new", pin.Range{From: 5, To: 9})
	expect(0, true, false, expired, needed)
	must(objstore.PutBytes(ctx, store, root+claimsDir+"b", nil)) // it runs again
	expect(0, false, false, expired, needed)
	expect(2*stoppedAfter, true, false, expired, needed)

	setPin("old", pin.Range{To: 9})
	must(store.Delete(ctx, []string{metadata.RemoteMarker(root)}))
	expect(0, false, false, expired, needed) // which deletes its pin
	expect(0, false, false, needed)
	setPin("new")
	expect(0, false, true)
}
