package limit

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/internal/vfs"
)

// Of the shapes that were tried, a few writers that sync each mebibyte gave the highest rate through the page cache.
const diskWriters, diskWriteBytes = 4, 1 << 20

// SyncedRate is how many bytes a second the disk under parent takes by write and fdatasync.
func SyncedRate(ctx context.Context, parent string, duration time.Duration) (perSecond float64, err error) {
	dir, err := os.MkdirTemp(parent, "disk-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	data := make([]byte, diskWriteBytes)
	_, _ = rand.Read(data) // never fails
	var written atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for i := range diskWriters {
		group.Go(func() error {
			l := &Log{path: filepath.Join(dir, strconv.Itoa(i))}
			var err error
			for err == nil && time.Since(began) < duration {
				if err = l.append(data); err == nil {
					err = errors.Join(vfs.Datasync(l.file), ctx.Err())
					written.Add(diskWriteBytes)
				}
			}
			return errors.Join(err, l.close())
		})
	}
	err = group.Wait()
	return float64(written.Load()) / time.Since(began).Seconds(), err
}
