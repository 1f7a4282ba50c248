package vfs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
)

// Verb is a kind of change to a disk.
type Verb string

// The verbs.
const (
	OpCreate   Verb = "create" // the file may exist, and Size is 0 if it is emptied
	OpMkdir    Verb = "mkdir"  // with its parents
	OpWrite    Verb = "write"
	OpAllocate Verb = "allocate"
	OpTruncate Verb = "truncate"
	OpRename   Verb = "rename"
	OpRemove   Verb = "remove" // with all that it holds
	OpSync     Verb = "sync"
	OpSyncAll  Verb = "syncfs"
	OpTransact Verb = "transact"
)

// Change is one operation that alters what a disk holds, or will hold after a power cut.
type Change struct {
	Verb Verb
	Path string
	To   string   // of a rename
	File *os.File // if the change uses an open file, which may have been renamed since
	Size int64    // that a truncation leaves
	Data []byte   // of a Write
}

// Interposer lets a test intercept a change. It returns the result, and calls do to make the change.
type Interposer func(c Change, do func() error) error

var interposer atomic.Pointer[Interposer]

// Interpose sends every later change in the process through a test's function.
func Interpose(i Interposer) (undo func()) {
	before := interposer.Swap(&i)
	return func() { interposer.Store(before) }
}

func (c Change) run(do func() error) error {
	defer begin(c.Path, c.Verb == OpCreate || c.Verb == OpMkdir).end()
	return c.interpose(do)
}

func (c Change) interpose(do func() error) error {
	if i := interposer.Load(); i != nil {
		return (*i)(c, do)
	}
	return do()
}

func fileChange(verb Verb, f *os.File) Change { return Change{Verb: verb, Path: f.Name(), File: f} }

// Write is [os.File.Write]. It is on the path of every produce, so it allocates no closure outside tests.
func Write(f *os.File, data []byte) error {
	defer begin(f.Name(), true).end()
	if interposer.Load() == nil {
		return write(f, data)
	}
	return Change{Verb: OpWrite, Path: f.Name(), File: f, Data: data}.interpose(func() error { return write(f, data) })
}

func write(f *os.File, data []byte) error {
	_, err := f.Write(data)
	return err
}

// Writer is a file that is written with Write.
type Writer struct{ File *os.File }

func (w Writer) Write(data []byte) (int, error) {
	if err := Write(w.File, data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// WriteAt is [os.File.WriteAt].
func WriteAt(f *os.File, data []byte, position int64) error {
	return fileChange(OpWrite, f).run(func() error {
		_, err := f.WriteAt(data, position)
		return err
	})
}

// WriteFrom is [io.CopyN], which may splice. [Calls] leaves it out, since it also waits for the source.
func WriteFrom(f *os.File, source io.Reader, length int64) error {
	return fileChange(OpWrite, f).interpose(func() error {
		_, err := io.CopyN(f, source, length)
		return err
	})
}

// WriteFile is [os.WriteFile].
func WriteFile(path string, content []byte) error {
	f, err := OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return errors.Join(Write(f, content), f.Close())
}

// OpenFile is [os.OpenFile].
func OpenFile(path string, flag int) (f *os.File, err error) {
	if flag&os.O_CREATE == 0 {
		defer begin(path, true).end()
		return os.OpenFile(path, flag, FileMode)
	}
	c := Change{Verb: OpCreate, Path: path, Size: -1}
	if flag&os.O_TRUNC != 0 {
		c.Size = 0
	}
	err = c.run(func() (err error) {
		f, err = os.OpenFile(path, flag, FileMode)
		return err
	})
	return f, err
}

// Mkdir makes a directory unless it exists. It makes no parent, since a missing one may be a disk that has gone.
func Mkdir(path string) error {
	return Change{Verb: OpMkdir, Path: path}.run(func() error {
		err := os.Mkdir(path, DirMode)
		if errors.Is(err, os.ErrExist) {
			return nil
		}
		return err
	})
}

// MkdirAll is [os.MkdirAll].
func MkdirAll(path string) error {
	return Change{Verb: OpMkdir, Path: path}.run(func() error { return os.MkdirAll(path, DirMode) })
}

// Truncate is [os.File.Truncate].
func Truncate(f *os.File, size int64) error {
	return Change{Verb: OpTruncate, Path: f.Name(), File: f, Size: size}.run(func() error { return f.Truncate(size) })
}

// TruncatePath is [os.Truncate].
func TruncatePath(path string, size int64) error {
	return Change{Verb: OpTruncate, Path: path, Size: size}.run(func() error { return os.Truncate(path, size) })
}

// TruncateUnlinked is Truncate for a file that has no name. It is no [Change], since the path may be another file's by now.
func TruncateUnlinked(f *os.File, size int64) error {
	defer begin(f.Name(), false).end()
	return f.Truncate(size)
}

// CloseUnlinked closes a file that has no name, which may free its blocks.
func CloseUnlinked(f *os.File) {
	defer begin(f.Name(), false).end()
	_ = f.Close() // its content no longer matters
}

// Rename is [os.Rename].
func Rename(from, to string) error {
	return Change{Verb: OpRename, Path: from, To: to}.run(func() error { return os.Rename(from, to) })
}

// Remove unlinks a file that may already be gone.
func Remove(path string) error {
	err := Change{Verb: OpRemove, Path: path}.run(func() error { return os.Remove(path) })
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// RemoveAll is [os.RemoveAll]. To [Calls] each file is a call, since a healthy disk may take minutes over them all.
func RemoveAll(path string) error {
	return Change{Verb: OpRemove, Path: path}.interpose(func() error { return removeTree(path, os.RemoveAll) })
}

func removeTree(path string, remove func(path string) error) error {
	if info, err := Lstat(path); err == nil && info.IsDir() {
		entries, _ := ReadDir(path) // the last remove takes whatever is left, or says why it cannot
		for _, entry := range entries {
			_ = removeTree(filepath.Join(path, entry.Name()), remove)
		}
	}
	defer begin(path, false).end()
	return remove(path)
}

// Sync is [os.File.Sync].
func Sync(f *os.File) error { return fileChange(OpSync, f).run(f.Sync) }

// Datasync makes a file's content and size durable.
func Datasync(f *os.File) error {
	return fileChange(OpSync, f).run(func() error { return datasync(f) })
}

// Syncfs makes everything on the file system that holds f durable, if [SyncfsWorks].
func Syncfs(f *os.File) error { return fileChange(OpSyncAll, f).run(func() error { return syncfs(f) }) }

// Grow extends a file of size from to size to, with zeros whose blocks are allocated.
func Grow(f *os.File, from, to int64) error {
	return fileChange(OpAllocate, f).run(func() error { return grow(f, from, to) })
}

// Transact runs a library's change of one file, which it makes atomic and durable by itself.
func Transact(path string, do func() error) error {
	return Change{Verb: OpTransact, Path: path}.run(do)
}
