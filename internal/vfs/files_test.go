package vfs

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func fileWith(t *testing.T, content []byte) *os.File {
	f := must(os.Create(filepath.Join(t.TempDir(), "file")))
	t.Cleanup(func() { f.Close() })
	must(f.WriteAt(content, 0))
	return f
}

func TestReplace(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "state")
	check(Replace(path, []byte("old")))
	reader := must(os.Open(path))
	defer reader.Close()
	check(os.WriteFile(path+TempSuffix, []byte("left behind by a crash"), FileMode))
	check(Replace(path, []byte("new")))

	if got := must(os.ReadFile(path)); string(got) != "new" {
		t.Errorf("the file holds %q", got)
	}
	old := make([]byte, 3)
	must(reader.Read(old))
	if string(old) != "old" {
		t.Errorf("it was written in place: an earlier reader sees %q", old)
	}
	if files := must(os.ReadDir(dir)); len(files) != 1 {
		t.Errorf("the directory holds %v", files)
	}
}

func TestReplaceKeepsOtherAccountsOut(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	path := filepath.Join(t.TempDir(), "state")
	check(Replace(path, nil))
	if mode := must(os.Stat(path)).Mode(); mode&0o007 != 0 {
		t.Errorf("its mode is %v", mode)
	}
}

func TestAFailedReplaceKeepsTheOldContent(t *testing.T) {
	path := fileWith(t, []byte("old")).Name()
	check(os.Mkdir(path+TempSuffix, DirMode))
	if err := Replace(path, []byte("new")); err == nil || string(must(os.ReadFile(path))) != "old" {
		t.Errorf("got %v, and the file holds %q", err, must(os.ReadFile(path)))
	}
}

func TestRemove(t *testing.T) {
	path := fileWith(t, nil).Name()
	if Remove(filepath.Dir(path)) == nil {
		t.Error("removing a directory that is not empty gave no error")
	}
	check(errors.Join(Remove(path), Remove(path)))
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("afterwards, Stat gives %v", err)
	}
}

func TestLockDir(t *testing.T) {
	dir := t.TempDir()
	lock := must(LockDir(dir))
	if _, err := LockDir(dir); !errors.Is(err, ErrLocked) {
		t.Errorf("a second lock: got %v", err)
	}
	if files := must(os.ReadDir(dir)); len(files) > 0 {
		t.Errorf("locking wrote %v", files)
	}
	check(lock.Close())
	check(must(LockDir(dir)).Close())
}

func TestAMissingDirectoryIsNamed(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "missing")
	_, lockErr := LockDir(dir)
	_, _, freeErr := Space(dir)
	for name, err := range map[string]error{"LockDir": lockErr, "Space": freeErr, "SyncDir": SyncDir(dir)} {
		if located, ok := errors.AsType[*fs.PathError](err); !ok || located.Path != dir || !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestSpace(t *testing.T) {
	if free, total, err := Space(t.TempDir()); err != nil || free <= 0 || total < free {
		t.Errorf("got %d, %v", free, err)
	}
}

func TestIsFull(t *testing.T) {
	for cause, want := range map[error]bool{syscall.ENOSPC: true, syscall.EDQUOT: true, syscall.EIO: false, nil: false} {
		if got := IsFull(pathError("write", "file", cause)); got != want {
			t.Errorf("%v: got %t", cause, got)
		}
	}
}

func TestGrowAllocatesZerosAfterTheContent(t *testing.T) {
	for _, size := range []int64{4, 5, 200_001} {
		f := fileWith(t, []byte("kept"))
		if err := errors.Join(Grow(f, 4, size), Datasync(f)); err != nil {
			t.Fatalf("to %d bytes: %v", size, err)
		}
		if got := must(os.ReadFile(f.Name())); !bytes.Equal(got, append([]byte("kept"), make([]byte, size-4)...)) {
			t.Errorf("to %d bytes: got %d that start %q", size, len(got), got[:4])
		}
		if blocks := must(f.Stat()).Sys().(*syscall.Stat_t).Blocks; size > 64<<10 && 512*blocks < size {
			t.Errorf("%d bytes have only %d blocks", size, blocks)
		}
	}
}

func TestCallsOnAClosedFileFail(t *testing.T) {
	f := fileWith(t, []byte("content"))
	check(f.Close())
	_, mapErr := Map(f, 7)
	for name, err := range map[string]error{"Map": mapErr, "Grow": Grow(f, 7, 10), "Datasync": Datasync(f)} {
		if located, ok := errors.AsType[*fs.PathError](err); !ok || located.Path != f.Name() {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAMappingIsSharedAndOutlivesItsDescriptor(t *testing.T) {
	f := fileWith(t, []byte("before"))
	data := must(Map(f, 6))
	check(f.Close())
	copy(data, "BE")
	check(Unmap(data))
	if got := must(os.ReadFile(f.Name())); string(got) != "BEfore" {
		t.Errorf("the file holds %q", got)
	}
}
