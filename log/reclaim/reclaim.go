// Package reclaim frees the blocks of deleted files a few at a time. A file system frees all of a file's blocks when its last name
// and descriptor go. Meanwhile it may keep the disk or its own journal busy, and every sync waits.
package reclaim

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"millrace/internal/vfs"
)

// stepBytes is how much is cut off at once. Linux caches a file in aligned pieces of at most 2,048 pages, and a cut within one
// would zero the rest of it. After sendfile, a socket may have yet to send those very pages.
var stepBytes = 2048 * int64(os.Getpagesize())

// Queue holds one file system's deleted files open until Run has freed them. It is safe for concurrent use.
type Queue struct {
	descriptors chan struct{}
	wake        chan struct{}
	mu          struct {
		sync.Mutex
		files   []deleted // the first is being freed
		bytes   int64
		stopped bool
	}
}

type deleted struct {
	*os.File
	size int64
}

// NewQueue takes a place in descriptors for each file that it holds, so queues may share one limit. With nil it holds none.
func NewQueue(descriptors chan struct{}) *Queue {
	return &Queue{descriptors: descriptors, wake: make(chan struct{}, 1)}
}

// Remove unlinks a file, which may already be gone. Its blocks are freed at once if it is small, or the queue has no room for it.
func (q *Queue) Remove(path string, size int64) error {
	if size <= stepBytes {
		return vfs.Remove(path)
	}
	free, _, _ := vfs.Space(path) // an error leaves no room
	f, err := vfs.OpenFile(path, os.O_WRONLY)
	if err != nil {
		return vfs.Remove(path)
	}
	if err := vfs.Remove(path); err != nil {
		return errors.Join(err, f.Close())
	}
	if !q.add(deleted{f, size}, free) {
		vfs.CloseUnlinked(f)
	}
	return nil
}

// add refuses a file if the queue would then keep more than half as much as is free, since a disk that is nearly full needs the space now.
func (q *Queue) add(f deleted, free int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.mu.stopped || q.mu.bytes+f.size > free/2 {
		return false
	}
	select {
	case q.descriptors <- struct{}{}:
	default:
		return false
	}
	q.mu.files, q.mu.bytes = append(q.mu.files, f), q.mu.bytes+f.size
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return true
}

// Run frees one file after another. When ctx ends, it frees the rest at once.
func (q *Queue) Run(ctx context.Context) {
	for stopped := false; !stopped; {
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
		q.mu.Lock()
		for len(q.mu.files) > 0 {
			f := q.mu.files[0]
			q.mu.Unlock()
			shrink(ctx, f)
			vfs.CloseUnlinked(f.File)
			<-q.descriptors
			q.mu.Lock()
			q.mu.files, q.mu.bytes = q.mu.files[1:], q.mu.bytes-f.size
		}
		stopped = ctx.Err() != nil
		q.mu.stopped = stopped
		q.mu.Unlock()
	}
}

// shrink pauses for as long as each step took, so it takes at most half of the disk's time. It leaves a file whole that anyone
// else can read, such as a consumer, a copying program or a hard link.
func shrink(ctx context.Context, f deleted) {
	if !vfs.IsLastReference(f.File) {
		return
	}
	for size := (f.size - 1) / stepBytes * stepBytes; size >= 0 && ctx.Err() == nil; size -= stepBytes {
		began := time.Now()
		if vfs.TruncateUnlinked(f.File, size) != nil {
			return
		}
		select {
		case <-time.After(time.Since(began)):
		case <-ctx.Done():
		}
	}
}
