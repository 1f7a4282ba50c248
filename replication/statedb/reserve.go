package statedb

import (
	"errors"
	"os"
	"sync"

	"millrace/internal/vfs"
)

// ReserveBytes is room for a few thousand terms, votes and metadata changes.
const ReserveBytes = 8 << 20

// Reserve is a file that holds disk space back. When the disk fills it is given up, so that leaders
// can still be elected and topics deleted.
type Reserve struct {
	path string
	mu   sync.Mutex
	held bool
}

// NewReserve holds no space until Allocate.
func NewReserve(path string) *Reserve { return &Reserve{path: path} }

// Allocate takes the space if the disk can spare it.
func (r *Reserve) Allocate() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held {
		return nil
	}
	f, err := vfs.OpenFile(r.path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil && info.Size() < ReserveBytes {
		var free int64
		free, _, err = vfs.Space(r.path)
		if err != nil || free < 2*ReserveBytes {
			return errors.Join(err, f.Close())
		}
		err = vfs.Grow(f, info.Size(), ReserveBytes)
	}
	r.held = err == nil
	return errors.Join(err, f.Close())
}

// Retry runs write, and once more without the reserve if it finds the disk full.
func (r *Reserve) Retry(write func() error) error {
	err := write()
	if !vfs.IsFull(err) {
		return err
	}
	r.mu.Lock()
	r.held = false
	releaseErr := vfs.TruncatePath(r.path, 0)
	r.mu.Unlock()
	if releaseErr != nil {
		return err
	}
	return write()
}

// Lend makes room for a write by giving up part of the first half of the reserve, if need be.
func (r *Reserve) Lend(size int64) bool {
	const slack = 256 << 10 // for the file system's rounding, and a new segment's other files
	r.mu.Lock()
	defer r.mu.Unlock()
	free, _, spaceErr := vfs.Space(r.path)
	info, err := os.Stat(r.path)
	if err != nil || spaceErr != nil || free+info.Size()-size-slack < ReserveBytes/2 {
		return false
	}
	if short := size + slack - free; short > 0 {
		r.held, err = false, vfs.TruncatePath(r.path, info.Size()-short)
	}
	return err == nil
}
