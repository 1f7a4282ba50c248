package vfs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

// holdCall starts a call, and returns once it is in progress.
func holdCall(path string) (release func()) {
	var running sync.WaitGroup
	begun, released := make(chan struct{}), make(chan struct{})
	running.Go(func() {
		_ = Transact(path, func() error {
			close(begun)
			<-released
			return nil
		})
	})
	<-begun
	return func() {
		close(released)
		running.Wait()
	}
}

func expectAges(t *testing.T, c *Calls, wantAppend, want int) {
	t.Helper()
	if oldestAppend, oldest := c.Sample(); oldestAppend != wantAppend || oldest != want {
		t.Errorf("in %s the oldest append has age %d and the oldest call %d, not %d and %d", c.dir, oldestAppend, oldest, wantAppend, want)
	}
}

func TestCallsAgeInTheirOwnDirectory(t *testing.T) {
	outer, inner, namesake := Watch("/data"), Watch("/data/more"), Watch("/dat")
	defer outer.Close()
	defer inner.Close()
	defer namesake.Close()
	first := holdCall("/data/state.db")
	expectAges(t, outer, 0, 1)
	second, nested := holdCall("/data"), holdCall("/data/more/file")
	expectAges(t, outer, 0, 2)
	expectAges(t, inner, 0, 1)
	expectAges(t, namesake, 0, 0)
	first()
	expectAges(t, outer, 0, 2)
	second()
	expectAges(t, outer, 0, 0)
	nested()
}

func TestAWriteCountsButNotTheWaitForItsSource(t *testing.T) {
	dir := t.TempDir()
	c := Watch(dir)
	defer c.Close()
	f, err := os.Create(filepath.Join(dir, "file"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	wantAge := 1
	defer Interpose(func(_ Change, do func() error) error {
		expectAges(t, c, wantAge, wantAge)
		return do()
	})()
	if err := Write(f, []byte("x")); err != nil {
		t.Fatal(err)
	}
	wantAge = 0
	if err := WriteFrom(f, io.MultiReader(), 0); err != nil {
		t.Fatal(err)
	}
}

func TestALongRemovalIsManyShortCalls(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	kept := filepath.Join(outside, "kept")
	err := errors.Join(
		os.Mkdir(filepath.Join(dir, "sub"), DirMode), WriteFile(filepath.Join(dir, "sub", "a"), nil),
		WriteFile(filepath.Join(dir, "b"), nil), WriteFile(kept, nil), os.Symlink(outside, filepath.Join(dir, "link")),
	)
	if err != nil {
		t.Fatal(err)
	}
	c := Watch(dir)
	defer c.Close()
	err = removeTree(dir, func(path string) error {
		expectAges(t, c, 0, 1)
		return os.Remove(path)
	})
	if _, keptErr := os.Stat(kept); err != nil || keptErr != nil {
		t.Fatal(err, keptErr)
	}
	defer Interpose(func(_ Change, do func() error) error {
		expectAges(t, c, 0, 0)
		return do()
	})()
	if err := RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
}

// BenchmarkCall is what each call pays for being watched.
func BenchmarkCall(b *testing.B) {
	defer Watch("/var/lib/millrace").Close()
	for b.Loop() {
		begin("/var/lib/millrace/partitions/events-0/00000000000000000000.log", true).end()
	}
}
