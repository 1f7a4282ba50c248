package datadir

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyADirectoryWithoutAJournalIsLeftInTheOlderFormat(t *testing.T) {
	path := t.TempDir()
	expect := func(when string, want int) {
		t.Helper()
		id, err := readIdentity(path)
		must(t, err)
		if id.Format != want || id.Cluster != "ours" {
			t.Fatalf("%s the identity is %+v, want format %d", when, id, want)
		}
	}
	d := open(t, path)
	must(t, d.Join("ours"))
	expect("in a new directory", 3)
	must(t, d.Close(true))
	expect("after a clean stop", 2)

	// A full disk has no room for a second copy of the identity.
	must(t, os.Mkdir(filepath.Join(path, identityFile+".tmp"), 0o700))
	d = open(t, path)
	expect("after a start", 3)
	must(t, d.Close(false))
	expect("after a failed start", 2)

	d = open(t, path)
	d.AllowRollback(false)
	must(t, d.Close(true))
	expect("once the cluster has left that release behind", 3)
	must(t, open(t, path).Close(false))
	expect("after a failed start in such a cluster", 3)

	d = open(t, path)
	d.AllowRollback(true)
	write(t, path, "journal.0123456789abcdef", "")
	must(t, d.Close(true))
	expect("with a journal", 3)
}
