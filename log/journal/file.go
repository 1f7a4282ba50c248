package journal

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"millrace/internal/vfs"
)

const filePrefix = "journal."

// file is one of the journal's two files. One goroutine at a time uses it.
type file struct {
	*os.File
	id       fileID
	size     int                 // all of which has been written and synced
	used     int                 // bytes written since it was last recycled
	begun    time.Time           // when the first of those bytes was written
	unsynced map[Source]struct{} // the sources that may still need its records
}

// createFile makes a file of zeros. The caller syncs the directory.
func createFile(dir string, size int) (*file, error) {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	f := &file{id: fileID(binary.BigEndian.Uint64(random[:])), unsynced: map[Source]struct{}{}}
	var err error
	f.File, err = vfs.OpenFile(filepath.Join(dir, fmt.Sprintf("%s%016x", filePrefix, f.id)), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	vfs.BypassCache(f.File)
	if err = f.writeZeros(size); err == nil {
		err = vfs.Datasync(f.File)
	}
	if err != nil {
		return nil, errors.Join(err, f.remove())
	}
	f.size = size
	return f, nil
}

// writeZeros extends the file. Blocks that are only reserved would not do: the first write to each changes the file
// system's own records, which a sync then has to store.
func (f *file) writeZeros(size int) error {
	zeros := vfs.AlignedBuffer(min(size-f.size, 256<<10)) // short, since frames queue behind each write
	for at := f.size; at < size; at += len(zeros) {
		if err := vfs.WriteAt(f.File, zeros[:min(len(zeros), size-at)], int64(at)); err != nil {
			return err
		}
	}
	return nil
}

// grow leaves the file as it is if the disk has no room to spare. After an error the file cannot be trusted.
func (f *file) grow(size int) error {
	const shareOfFreeSpace = 64
	free, _, _ := vfs.Space(f.Name()) // an error leaves nothing to take
	if size <= f.size || int64(size) > free/shareOfFreeSpace {
		return nil
	}
	err := f.writeZeros(size)
	if vfs.IsFull(err) {
		return vfs.Truncate(f.File, int64(f.size))
	}
	if err != nil {
		return err
	}
	f.size = size
	return vfs.Datasync(f.File)
}

// store makes a frame durable.
func (f *file) store(blocks []byte) error {
	if f.used == 0 {
		f.begun = time.Now()
	}
	if err := vfs.WriteAt(f.File, blocks, int64(f.used)); err != nil {
		return err
	}
	f.used += len(blocks)
	return vfs.Datasync(f.File)
}

// syncSources syncs them all at once, so that they can share a sync of the file system. Those that fail stay in unsynced.
func (f *file) syncSources() (first error) {
	var all sync.WaitGroup
	var mu sync.Mutex
	failed := map[Source]struct{}{}
	for source := range f.unsynced {
		all.Go(func() {
			if err := source.Sync(); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failed[source], first = struct{}{}, cmp.Or(first, err)
			}
		})
	}
	all.Wait()
	f.unsynced = failed
	return first
}

func (f *file) remove() error { return errors.Join(f.Close(), vfs.Remove(f.Name())) }

// Files lists the journal files in a directory. A clean stop leaves none.
func Files(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if _, ok := parseName(entry.Name()); ok {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

func parseName(name string) (id fileID, ok bool) {
	digits, found := strings.CutPrefix(name, filePrefix)
	number, err := strconv.ParseUint(digits, 16, 64)
	return fileID(number), found && len(digits) == 16 && err == nil
}

// read returns the records in one of the Files, in no particular order.
func read(path string) ([]Record, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	id, _ := parseName(filepath.Base(path))
	return parseFile(content, id), nil
}
