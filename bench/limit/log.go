package limit

import (
	"errors"
	"os"

	"golang.org/x/sync/errgroup"

	"millrace/internal/vfs"
)

// fileBytes is the size at which a Log begins a new file.
const fileBytes = 512 << 20

// Log is a file that is replaced when it is full. As in Kafka, a full one is synced in the background, and deleted
// when the next is full. So its bytes reach the disk, which they would not if they were only deleted.
type Log struct {
	path       string
	file       *os.File // nil until first used
	size       int64
	previous   *os.File // it has no name any more
	background errgroup.Group
}

func (l *Log) open() (err error) {
	if l.file == nil {
		l.file, err = os.OpenFile(l.path, os.O_RDWR|os.O_CREATE, 0o600)
	}
	return err
}

func (l *Log) append(data []byte) error {
	if l.size >= fileBytes {
		full, older := l.file, l.previous
		if err := l.background.Wait(); err != nil {
			return err
		}
		l.background.Go(func() error {
			if older == nil {
				return vfs.Datasync(full)
			}
			return errors.Join(older.Close(), vfs.Datasync(full))
		})
		l.previous, l.file, l.size = full, nil, 0
		if err := os.Remove(l.path); err != nil {
			return err
		}
	}
	if err := l.open(); err != nil {
		return err
	}
	l.size += int64(len(data))
	_, err := l.file.Write(data)
	return err
}

func (l *Log) close() error {
	err := l.background.Wait()
	for _, f := range []*os.File{l.previous, l.file} {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	return err
}
