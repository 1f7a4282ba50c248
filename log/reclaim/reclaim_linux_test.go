//go:build !portable

package reclaim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/vfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// largeFile takes two steps, of which the first is not whole.
func largeFile(t *testing.T) (path string, content []byte) {
	path, content = filepath.Join(t.TempDir(), "file"), bytes.Repeat([]byte("x"), int(stepBytes)+40<<10)
	check(t, os.WriteFile(path, content, 0o600))
	return path, content
}

// remove returns once a queue has held the file, and has let it go.
func remove(t *testing.T, path string, size int) {
	q := NewQueue(make(chan struct{}, 1))
	check(t, q.Remove(path, int64(size)))
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || len(q.descriptors) != 1 {
		t.Fatalf("the queue holds %d files, and stat says %v", len(q.descriptors), err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { q.Run(ctx) })
	defer running.Wait()
	defer stop()
	for began := time.Now(); len(q.descriptors) > 0; time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("the file is still held")
		}
	}
}

func TestAFileIsCutAndWhatASocketHoldsOfItIsNot(t *testing.T) {
	path, content := largeFile(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	sender, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	receiver, err := listener.Accept()
	check(t, err)
	defer receiver.Close()
	f, err := os.Open(path)
	check(t, err)
	const sentBytes = 4 << 10
	for _, position := range []int64{40 << 10, stepBytes/2 + 40<<10, stepBytes - sentBytes, stepBytes} {
		check(t, vfs.Send(sender, nil, vfs.Range{File: f, Position: position, Length: sentBytes}))
	}
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		t.Skip("this file system has no leases:", err)
	}
	check(t, errors.Join(f.Close(), sender.Close()))
	watched, err := os.OpenFile(path, unix.O_PATH, 0) // this shows the size, and cannot read
	check(t, err)
	defer watched.Close()

	remove(t, path, len(content))
	info, err := watched.Stat()
	check(t, err)
	if info.Size() != 0 {
		t.Errorf("%d bytes were left to be freed at once", info.Size())
	}
	got, err := io.ReadAll(receiver)
	if err != nil || !bytes.Equal(got, content[:4*sentBytes]) {
		t.Errorf("received %d bytes, of which %d are zero: %v", len(got), bytes.Count(got, []byte{0}), err)
	}
}

func TestAFileThatOthersCanReadStaysWhole(t *testing.T) {
	for name, keep := range map[string]func(t *testing.T, path string) (read func() ([]byte, error)){
		"open": func(t *testing.T, path string) func() ([]byte, error) {
			f, err := os.Open(path)
			check(t, err)
			t.Cleanup(func() { f.Close() })
			return func() ([]byte, error) { return io.ReadAll(f) }
		},
		"hard link": func(t *testing.T, path string) func() ([]byte, error) {
			check(t, os.Link(path, path+".kept"))
			return func() ([]byte, error) { return os.ReadFile(path + ".kept") }
		},
		"target of a symbolic link": func(t *testing.T, path string) func() ([]byte, error) {
			check(t, errors.Join(os.Rename(path, path+".kept"), os.Symlink(path+".kept", path)))
			return func() ([]byte, error) { return os.ReadFile(path + ".kept") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			path, content := largeFile(t)
			read := keep(t, path)
			remove(t, path, len(content))
			if got, err := read(); err != nil || !bytes.Equal(got, content) {
				t.Errorf("read %d of %d bytes: %v", len(got), len(content), err)
			}
		})
	}
}

func TestAQueueKeepsToItsLimits(t *testing.T) {
	q := NewQueue(make(chan struct{}, 2))
	offer := func(why string, size, free int64, want bool) {
		t.Helper()
		f, err := os.Create(filepath.Join(t.TempDir(), "file"))
		check(t, err)
		t.Cleanup(func() { f.Close() })
		if got := q.add(deleted{f, size}, free); got != want {
			t.Errorf("%s: add is %v", why, got)
		}
	}
	offer("with room", 10, 20, true)
	offer("past half of the free space, with the first", 10, 39, false)
	offer("with more free space", 10, 40, true)
	offer("with no descriptor left", 10, 1000, false)
	ctx, stop := context.WithCancel(t.Context())
	stop()
	q.Run(ctx)
	if len(q.descriptors) != 0 || q.mu.bytes != 0 {
		t.Errorf("after the stop it holds %d files of %d bytes", len(q.descriptors), q.mu.bytes)
	}
	offer("after the stop", 10, 1000, false)
}
