package datadir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const testNode = 1

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path, testNode)
	must(t, err)
	return d
}

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}

// picture holds the time and content of everything under root.
func picture(t *testing.T, root string) map[string]string {
	found := map[string]string{}
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		var data []byte
		if err == nil && !info.IsDir() {
			data, err = os.ReadFile(path)
		}
		if err == nil {
			found[path] = fmt.Sprintf("%v %q", info.ModTime(), data)
		}
		return err
	}))
	return found
}

func wantRefusal(t *testing.T, root, hint string, try func() error) {
	t.Helper()
	before := picture(t, root)
	if err := try(); err == nil || !strings.Contains(err.Error(), hint) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line that mentions %q", err, hint)
	}
	if diff := cmp.Diff(before, picture(t, root)); diff != "" {
		t.Errorf("the refused directory was changed: %s", diff)
	}
}

func opening(path string) func() error {
	return func() error {
		_, err := Open(path, testNode)
		return err
	}
}

func TestRefusedDirectoryIsLeftUntouchedAndUnlocked(t *testing.T) {
	for name, c := range map[string]struct{ file, content, hint string }{
		"someone's files":           {"notes.txt", "", `holds "notes.txt"`},
		"Kafka's":                   {"meta.properties", "", "Apache Kafka"},
		"identity lost":             {statusFile, "", "no " + identityFile},
		"newer format":              {identityFile, `{"format":4,"node":1,"directory":"d"}`, "has format 4"},
		"newer format, other types": {identityFile, `{"node":"one","format":4}`, "has format 4"},
		"another node's":            {identityFile, `{"format":2,"node":7,"directory":"d"}`, "set node.id=7"},
		"empty identity":            {identityFile, "", "damaged"},
		"cut identity":              {identityFile, `{"format":2,"node":1,"dir`, "damaged"},
		"no format":                 {identityFile, `{"node":1,"directory":"d"}`, "damaged"},
		"no directory id":           {identityFile, `{"format":2,"node":1}`, "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			write(t, path, c.file, c.content)
			wantRefusal(t, path, c.hint, opening(path))
			must(t, os.Remove(filepath.Join(path, c.file)))
			must(t, open(t, path).Close(true))
		})
	}
}

func TestLockedDirectoryIsRefused(t *testing.T) {
	path := t.TempDir()
	defer open(t, path).Close(false)
	wantRefusal(t, path, "locked by another broker", opening(path))
}

func TestFileIsRefused(t *testing.T) {
	root := t.TempDir()
	write(t, root, "file", "content")
	wantRefusal(t, root, "--data-dir", opening(filepath.Join(root, "file")))
	wantRefusal(t, root, "--data-dir", opening(filepath.Join(root, "file", "below")))
}

func TestLeftoversDoNotMakeADirectoryForeign(t *testing.T) {
	path := t.TempDir()
	for _, name := range []string{"lost+found", ".keep", identityFile + ".tmp"} {
		write(t, path, name, "")
	}
	must(t, open(t, path).Close(true))
}

func TestIdentityIsUniqueAndLasts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "not", "there")
	first, other := open(t, path), open(t, t.TempDir())
	defer other.Close(false)
	if first.Directory == other.Directory || first.CacheEpoch == other.CacheEpoch || first.LastStop != Clean {
		t.Errorf("two new directories are %+v and %+v", first, other)
	}
	must(t, first.Join("ours"))
	must(t, first.Close(false))
	d := open(t, path)
	defer d.Close(false)
	if want := (Identity{Format: Format, Node: testNode, Directory: first.Directory, Cluster: "ours"}); d.Identity != want {
		t.Errorf("got %+v, want %+v", d.Identity, want)
	}
	must(t, d.Join("ours"))
	wantRefusal(t, path, "belongs to cluster ours", func() error { return d.Join("theirs") })
}

func TestFailedJoinIsNotTakenForDone(t *testing.T) {
	d := open(t, t.TempDir())
	defer d.Close(false)
	must(t, os.Mkdir(filepath.Join(d.Path, identityFile+".tmp"), 0o700))
	for range 2 {
		if d.Join("ours") == nil {
			t.Fatal("Join succeeded without writing the identity")
		}
	}
}
