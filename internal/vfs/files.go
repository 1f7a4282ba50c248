package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Records are users' data, so other accounts get no access.
const (
	FileMode = 0o640
	DirMode  = 0o750
)

// TempSuffix ends the name of the file that Replace writes first. A crash may leave one behind.
const TempSuffix = ".tmp"

// ErrLocked reports that another process holds a directory's lock.
var ErrLocked = errors.New("locked by another process")

// SyncDir makes the creation and removal of dir's entries durable.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(Sync(f), f.Close())
}

// SyncAll makes a directory durable, with all that it holds.
func SyncAll(dir *os.File) error {
	if SyncfsWorks(dir) {
		return Syncfs(dir)
	}
	// The separator makes the walk enter a directory that is named by a symbolic link.
	return filepath.WalkDir(dir.Name()+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if entry != nil && entry.Name() == "lost+found" {
			return fs.SkipDir // only root may read it
		}
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		return SyncDir(path) // which serves for a file too
	})
}

// SameFileSystem reports whether a path lies on the file system of an open file.
func SameFileSystem(f *os.File, path string) bool {
	var first, second unix.Stat_t
	return unix.Fstat(int(f.Fd()), &first) == nil && unix.Stat(path, &second) == nil && first.Dev == second.Dev
}

// NotReplacedError is a failure of Replace that has certainly left the old content in place, as a full disk does.
type NotReplacedError struct{ error }

func (e NotReplacedError) Unwrap() error { return e.error }

// Replace durably sets a file's content. After a crash it holds the old content or the new.
func Replace(path string, content []byte) error {
	f, err := OpenFile(path+TempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return NotReplacedError{err}
	}
	if err := errors.Join(Write(f, content), Sync(f), f.Close()); err != nil {
		return NotReplacedError{errors.Join(err, Remove(f.Name()))}
	}
	if err := Rename(f.Name(), path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// LockDir locks a directory, without writing to it, until the result is closed or the process ends.
func LockDir(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = retry(func() error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) })
	if err == nil {
		return f, nil
	}
	_ = f.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, ErrLocked
	}
	return nil, pathError("flock", dir, err)
}

// Space is what an unprivileged process may still use of path's file system, and the size of the whole.
func Space(path string) (free, total int64, err error) {
	defer begin(path, true).end() // an append checks the free space now and then
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, 0, pathError("statfs", path, err)
	}
	block := blockBytes(&stat)
	return int64(stat.Bavail) * block, int64(stat.Blocks) * block, nil
}

// IsExhausted reports whether err means that space, descriptors or memory have run out, which may pass.
func IsExhausted(err error) bool {
	return IsFull(err) || errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

// IsFull reports whether err means that a disk or a quota has run out.
func IsFull(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
}

// Map maps the first size bytes of f, shared and writable. The mapping outlives the descriptor.
func Map(f *os.File, size int) ([]byte, error) {
	data, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return data, pathError("mmap", f.Name(), err)
}

// Unmap releases a mapping made by Map.
func Unmap(data []byte) error {
	return os.NewSyscallError("munmap", unix.Munmap(data))
}

// writeZeros allocates blocks on any file system, by writing to them.
func writeZeros(f *os.File, from, to int64) error {
	zeros := make([]byte, min(to-from, 64<<10))
	for from < to {
		n, err := f.WriteAt(zeros[:min(to-from, int64(len(zeros)))], from)
		if err != nil {
			return err
		}
		from += int64(n)
	}
	return nil
}

func retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// assumedMemory stands in where the real size cannot be found.
const assumedMemory = 4 << 30

// Allocated is the disk space that a file takes.
func Allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }
