package vfstest

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"millrace/internal/vfs"
)

// disk is a real directory, and the state that its changes have led to.
type disk struct {
	dir      string
	hollow   string                        // a file whose blocks are never allocated
	watch    func(s *state, before string) // if set, gets the state before each change
	failAt   int                           // the number of the change that fails, from 1
	failure  syscall.Errno
	skipSync string // syncs under a function whose name ends so do nothing

	mu      sync.Mutex
	state   *state
	changes int
	failed  string // describes the change that failed
	skipped bool
	err     error // of the harness itself
}

var (
	disks     sync.Map // by directory
	interpose = sync.OnceFunc(func() {
		vfs.Interpose(func(c vfs.Change, do func() error) error {
			for dir := c.Path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
				if d, found := disks.Load(dir); found {
					return d.(*disk).change(c, do)
				}
			}
			return do()
		})
	})
)

// mount fills a new directory with what the state has in its cache.
func (d *disk) mount(parent string, from *state) (err error) {
	if d.dir, err = os.MkdirTemp(parent, ""); err != nil {
		return err
	}
	d.state = from.clone()
	paths := from.paths()
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if versions := from.files[paths[path]].versions; versions == nil {
			err = errors.Join(err, os.Mkdir(filepath.Join(d.dir, path), vfs.DirMode))
		} else {
			err = errors.Join(err, os.WriteFile(filepath.Join(d.dir, path), []byte(versions[len(versions)-1]), vfs.FileMode))
		}
	}
	interpose()
	disks.Store(d.dir, d)
	return err
}

func (d *disk) unmount() error {
	disks.Delete(d.dir)
	return errors.Join(d.err, os.RemoveAll(d.dir))
}

// audit finds a file that was made or removed without package vfs.
func (d *disk) audit() error {
	paths := d.state.paths()
	err := filepath.WalkDir(d.dir, func(path string, _ fs.DirEntry, err error) error {
		if _, known := paths[d.relative(path)]; !known && path != d.dir {
			return fmt.Errorf("%s was not made through package vfs", path)
		}
		delete(paths, d.relative(path))
		return err
	})
	if err == nil && len(paths) > 0 {
		err = fmt.Errorf("%v were not removed through package vfs", paths)
	}
	return err
}

func (d *disk) relative(path string) string {
	return filepath.Clean("." + strings.TrimPrefix(path, d.dir))
}

func (d *disk) read(path string, i inode) {
	if d.state.files[i].versions != nil {
		content, err := os.ReadFile(filepath.Join(d.dir, path))
		d.state.see(i, string(content))
		d.err = errors.Join(d.err, err)
	}
}

// snapshot reads every file, since writes to a mapping pass through no call.
func (d *disk) snapshot() *state {
	for path, i := range d.state.paths() {
		d.read(path, i)
	}
	return d.state.clone()
}

func (d *disk) point(before string) {
	if d.watch != nil {
		d.watch(d.snapshot(), before)
	}
}

// pathOf follows an open file through renames. It is empty for one that has been unlinked.
func (d *disk) pathOf(c vfs.Change) string {
	if c.File == nil {
		return d.relative(c.Path)
	}
	open, _ := c.File.Stat() // the change reports a closed file
	same := func(path string) bool {
		info, err := os.Stat(filepath.Join(d.dir, path))
		return err == nil && os.SameFile(info, open)
	}
	if same(d.relative(c.Path)) {
		return d.relative(c.Path)
	}
	for path := range d.state.paths() {
		if same(path) {
			return path
		}
	}
	return ""
}

func (d *disk) change(c vfs.Change, do func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	path := d.pathOf(c)
	if path == "" {
		return do()
	}
	_, i := d.state.find(path)
	switch exists := i != absent; {
	case c.Verb == vfs.OpAllocate && path == d.hollow:
		return nil
	case c.Verb == vfs.OpSync && d.skipSync != "" && calledBy(d.skipSync):
		d.skipped = true
		return nil
	case c.Verb == vfs.OpRemove && !exists, c.Verb == vfs.OpMkdir && exists:
		return do()
	}
	what := fmt.Sprint(c.Verb, " ", path)
	d.point(what)
	if exists := i != absent; exists && (c.Verb == vfs.OpTruncate || c.Verb == vfs.OpCreate || c.Verb == vfs.OpRemove) {
		d.read(path, i) // a power cut may bring its old content back
	}
	d.changes++
	if d.changes == d.failAt {
		d.failed = what
		return d.fail(c, path, i, do)
	}
	return d.carryOut(c, path, do)
}

// fail leaves half of a write behind. After EIO, a transaction has taken effect all the same.
func (d *disk) fail(c vfs.Change, path string, i inode, do func() error) error {
	switch {
	case c.Data != nil:
		_, _ = c.File.Write(c.Data[:len(c.Data)/2])
	case c.Verb == vfs.OpSync:
		d.state.files[i].dropped = true
	case c.Verb == vfs.OpTransact && d.failure == syscall.EIO && i != absent:
		_ = d.carryOut(c, path, do)
	}
	return &fs.PathError{Op: string(c.Verb), Path: c.Path, Err: d.failure}
}

func (d *disk) carryOut(c vfs.Change, path string, do func() error) (err error) {
	switch {
	case c.Verb == vfs.OpSync, c.Verb == vfs.OpSyncAll: // only the model needs it
	case len(c.Data) > 1 && d.watch != nil:
		half := len(c.Data) / 2
		if _, err = c.File.Write(c.Data[:half]); err == nil {
			d.point("the second half of a write to " + path)
			_, err = c.File.Write(c.Data[half:])
		}
	default:
		err = do()
	}
	if err == nil {
		d.note(c, path)
	}
	return err
}

func (d *disk) note(c vfs.Change, path string) {
	s := d.state
	switch n, i := s.find(path); c.Verb {
	case vfs.OpCreate:
		s.create(path, file{versions: []string{""}})
	case vfs.OpMkdir:
		s.create(path, file{})
	case vfs.OpRename:
		to, _ := s.find(d.relative(c.To))
		s.link(link{n: absent, to: i})
	case vfs.OpRemove:
		paths := s.paths()
		for _, inner := range slices.Backward(slices.Sorted(maps.Keys(paths))) {
			if inner == path || strings.HasPrefix(inner, path+"/") {
				n, _ := s.find(inner)
				s.link(link{n: absent})
			}
		}
	case vfs.OpSync, vfs.OpTransact:
		i = s.create(path, file{versions: []string{""}})
		d.read(path, i)
		s.sync(i)
	case vfs.OpSyncAll:
		for i := range d.snapshot().files {
			s.sync(inode(i))
		}
	case vfs.OpWrite, vfs.OpAllocate, vfs.OpTruncate: // content is read when it matters
	}
}

func calledBy(function string) bool {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if strings.HasSuffix(frame.Function, function) {
			return true
		}
	}
	return false
}
