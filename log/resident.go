package log

import (
	"errors"
	"io/fs"
	"os"

	"millrace/internal/vfs"
)

// Resident is about how many of the log's bytes are in the page cache. It opens the files for itself,
// so it changes neither that nor which segments are kept open.
func (l *Log) Resident() (total int64, err error) {
	l.mu.Lock()
	sizes := make(map[string]int64, len(l.mu.segments))
	for _, s := range l.mu.segments {
		if s.extent.Size > 0 {
			sizes[s.prefix()+logSuffix] = s.extent.Size
		}
	}
	l.mu.Unlock()
	for path, size := range sizes {
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // retention has just taken it
		}
		if err != nil {
			return 0, err
		}
		n, err := vfs.Resident(f, size)
		if err = errors.Join(err, f.Close()); err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}
