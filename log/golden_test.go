package log

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"millrace/internal/sealed"
	"millrace/protocol/batch"
)

// testdata/golden is never written again: a later format of these files gets a directory
// of its own. It has segments at offsets 0, 8 and 16, the last of them half synced.
func TestGoldenLogOpensAsItIs(t *testing.T) {
	root := t.TempDir()
	must(t, os.CopyFS(root, os.DirFS("testdata/golden")))
	record, err := os.ReadFile(filepath.Join(root, "synced"))
	must(t, err)
	synced, err := sealed.Decode[Extent](record)
	must(t, err)
	equal(t, "the synced point", synced, Extent{
		Start: Point{16, 8}, End: Point{20, 10}, Size: 200, MaxTimestamp: 1019, LastEpoch: 3, FirstAppend: 2008, LastAppend: 2009,
	})
	dir := filepath.Join(root, "partition")
	before := files(t, dir)

	f := openFixture(t, Options{Dir: dir, Synced: synced, Limits: Limits{IndexIntervalBytes: 1}})
	equal(t, "the end", f.End(), Point{24, 12})
	var want []byte
	for n := int64(11); n >= 0; n-- {
		want = append(goldenBatch(n), want...)
		offset := batch.Offset(2*n + 1)
		if !bytes.Equal(readFrom(t, f.Log, offset), want) {
			t.Errorf("a read from offset %d returns other bytes than were written", offset)
		}
		match, err := f.FindTime(1000+int64(offset), 0, 24)
		must(t, err)
		equal(t, "the match", match, Match{offset, 1000 + int64(offset)})
	}
	must(t, f.Close())
	if !maps.Equal(before, files(t, dir)) {
		t.Error("an anchor or an index was not understood, and has been rebuilt")
	}
}

func goldenBatch(n int64) []byte {
	return makeBatch(batch.Offset(2*n), int32(n/3), 25, 1000+2*n, 1001+2*n)
}
