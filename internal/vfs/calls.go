package vfs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Calls tracks the system calls in progress under one directory, to detect a disk that hangs. It reads no clock: a call's
// age is the number of samples that it has outlasted, so a paused process does not look like a hung disk.
type Calls struct {
	dir     string
	current atomic.Pointer[generation]
	earlier []*generation // those that may have calls in progress, oldest first; only Sample uses them
}

// generation counts the unfinished calls that began between two samples.
type generation struct {
	appends, others atomic.Int32
	age             int
}

var watched struct {
	sync.Mutex                          // one change at a time
	all        atomic.Pointer[[]*Calls] // longest path first, since one directory may lie inside another
}

// Watch tracks the calls whose paths begin with dir, until Close.
func Watch(dir string) *Calls {
	c := &Calls{dir: filepath.Clean(dir)}
	c.current.Store(new(generation))
	changeWatched(func(all []*Calls) []*Calls { return append(all, c) })
	return c
}

// Close ends the watch.
func (c *Calls) Close() {
	changeWatched(func(all []*Calls) []*Calls {
		return slices.DeleteFunc(all, func(other *Calls) bool { return other == c })
	})
}

func changeWatched(change func([]*Calls) []*Calls) {
	watched.Lock()
	defer watched.Unlock()
	all := change(slices.Clone(allWatched()))
	slices.SortFunc(all, func(a, b *Calls) int { return len(b.dir) - len(a.dir) })
	watched.all.Store(&all)
}

func allWatched() []*Calls {
	if all := watched.all.Load(); all != nil {
		return *all
	}
	return nil
}

// Sample gives the ages of the oldest calls in progress, or zero. Appends are the kinds of call that an append
// to a log makes, which the kernel should answer from memory. One goroutine calls it, at a steady interval.
func (c *Calls) Sample() (oldestAppend, oldest int) {
	// A generation is kept for one sample even if it is empty, since a call may have chosen it and not yet be counted.
	c.earlier = slices.DeleteFunc(c.earlier, func(g *generation) bool { return g.appends.Load()+g.others.Load() == 0 })
	c.earlier = append(c.earlier, c.current.Swap(new(generation)))
	for _, g := range c.earlier {
		g.age++
		if g.appends.Load() > 0 {
			oldestAppend = max(oldestAppend, g.age)
		}
		if g.others.Load() > 0 {
			oldest = max(oldest, g.age)
		}
	}
	return oldestAppend, max(oldest, oldestAppend)
}

// call is a call in progress. The zero value is one outside every watched directory.
type call struct{ count *atomic.Int32 }

func begin(path string, isAppend bool) call {
	for _, c := range allWatched() {
		rest, found := strings.CutPrefix(path, c.dir)
		if !found || rest != "" && rest[0] != filepath.Separator {
			continue
		}
		g := c.current.Load()
		count := &g.others
		if isAppend {
			count = &g.appends
		}
		count.Add(1)
		return call{count}
	}
	return call{}
}

func (c call) end() {
	if c.count != nil {
		c.count.Add(-1)
	}
}

// Stat is [os.Stat], tracked by [Calls].
func Stat(path string) (os.FileInfo, error) {
	defer begin(path, false).end()
	return os.Stat(path)
}

// Lstat is [os.Lstat], tracked by [Calls].
func Lstat(path string) (os.FileInfo, error) {
	defer begin(path, false).end()
	return os.Lstat(path)
}

// ReadDir is [os.ReadDir], tracked by [Calls].
func ReadDir(path string) ([]os.DirEntry, error) {
	defer begin(path, false).end()
	return os.ReadDir(path)
}
