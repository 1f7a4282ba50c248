package journal

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
)

// ErrUnavailable reports that the journal has not taken a record. The caller syncs its own file instead.
var ErrUnavailable = errors.New("the journal cannot take the record")

// Source is a file that is being appended to.
type Source interface {
	// Copy reads the bytes of the Entry that is being written, and any that have followed them and fit.
	Copy(into []byte) (length int, err error)
	// Sync makes all that Copy has read durable in the file itself.
	Sync() error
}

// Entry asks for a Record.
type Entry struct {
	Source   Source
	Key      string
	Position int64
	Length   int // at the least
}

// Sizes are those of each of the two files, in whole blocks of 4 KiB.
type Sizes struct{ First, Max int }

// DefaultSizes cost a quiet broker next to nothing, and last a busy one for about a second.
var DefaultSizes = Sizes{First: 64 << 10, Max: 32 << 20}

const (
	// A file that fills within growWithin grows by growthFactor, since each change of files costs a sync of every source.
	growWithin   = 2 * time.Second
	growthFactor = 8
	// retryAfter is how long the journal waits to create its files again, after the disk had no room for them.
	retryAfter = 10 * time.Second
)

// Journal is the writing side. It has no files until the first Write.
type Journal struct {
	dir    string
	sizes  Sizes
	logger zerolog.Logger
	writer sync.WaitGroup
	wake   chan struct{}
	mu     struct {
		sync.Mutex
		waiting []*request
		closed  bool
	}

	// The rest belongs to the writer's goroutine.
	active    *file
	other     *file
	recycling chan recycled // nil unless other is being recycled
	buf       []byte
	retryAt   time.Time
	broken    bool // a write or sync has failed, so no later one can be trusted
	stuck     bool // a source cannot be synced, and that has been logged
}

type request struct {
	Entry
	done chan error
}

// recycled is the outcome of making a full file ready to be written again.
type recycled struct{ syncErr, growErr error }

// Open starts a journal in a directory. It leaves the files of earlier ones alone.
func Open(dir string, sizes Sizes, logger zerolog.Logger) *Journal {
	j := &Journal{dir: dir, sizes: sizes, logger: logger, wake: make(chan struct{}, 1)}
	j.writer.Go(j.run)
	return j
}

// Write returns nil once the record is durable. Those who call while one frame is being written share the next.
func (j *Journal) Write(e Entry) error {
	r := &request{e, make(chan error, 1)}
	j.mu.Lock()
	if j.mu.closed {
		j.mu.Unlock()
		return ErrUnavailable
	}
	j.mu.waiting = append(j.mu.waiting, r)
	select {
	case j.wake <- struct{}{}:
	default:
	}
	j.mu.Unlock()
	return <-r.done
}

func (j *Journal) run() {
	for range j.wake {
		runtime.Gosched() // the appends that are ready to run then share this frame
		j.mu.Lock()
		waiting := j.mu.waiting
		j.mu.waiting = nil
		j.mu.Unlock()
		for len(waiting) > 0 {
			waiting = waiting[j.writeFrame(waiting):]
		}
	}
}

// writeFrame answers as many of the first requests as fit one frame, and at least one.
func (j *Journal) writeFrame(waiting []*request) (answered int) {
	if !j.makeRoom(frameHeaderBytes + waiting[0].size()) {
		waiting[0].done <- ErrUnavailable
		return 1
	}
	room := min(j.active.size-j.active.used, maxFrameBytes)
	if len(j.buf) < room {
		j.buf = vfs.AlignedBuffer(min(j.active.size, maxFrameBytes))
	}
	f := newFrame(j.buf[:room])
	copied := make([]*request, 0, len(waiting))
	for ; answered < len(waiting) && f.used+waiting[answered].size() <= room; answered++ {
		r := waiting[answered]
		length, err := r.Source.Copy(f.room(r.Key))
		if err != nil {
			r.done <- err
			continue
		}
		f.add(r.Key, r.Position, length)
		j.active.unsynced[r.Source] = struct{}{}
		copied = append(copied, r)
	}
	var outcome error
	if !f.empty() {
		if err := j.active.store(f.seal(j.active.id)); err != nil {
			j.giveUp(err)
			outcome = ErrUnavailable
		}
	}
	for _, r := range copied {
		r.done <- outcome
	}
	return answered
}

func (e Entry) size() int { return recordHeaderBytes + len(e.Key) + e.Length }

// makeRoom reports whether the active file can take a frame of this size. It waits for no source.
func (j *Journal) makeRoom(size int) bool {
	if j.broken || size > maxFrameBytes || j.active == nil && !j.create() {
		return false
	}
	if j.active.used+size <= j.active.size {
		return true
	}
	if !j.otherIsFree() {
		return false
	}
	j.active, j.other = j.other, j.active
	j.recycle()
	return size <= j.active.size
}

func (j *Journal) create() bool {
	if time.Now().Before(j.retryAt) {
		return false
	}
	first, err := createFile(j.dir, j.sizes.First)
	if err == nil {
		j.other, err = createFile(j.dir, j.sizes.First)
		if err == nil {
			err = vfs.SyncDir(j.dir)
		}
		if err == nil {
			j.active = first
			return true
		}
		err = errors.Join(err, first.remove())
	}
	if j.other != nil {
		err, j.other = errors.Join(err, j.other.remove()), nil
	}
	if j.retryAt.IsZero() {
		j.logger.Warn().Err(err).Msg("cannot create the journal; each partition is synced by itself meanwhile, which is slower")
	}
	j.retryAt = time.Now().Add(retryAfter)
	return false
}

// recycle syncs the sources of the other file in the background, and grows it if it has filled quickly or
// was too small for one record.
func (j *Journal) recycle() {
	f, size, result := j.other, j.other.size, make(chan recycled, 1)
	if time.Since(f.begun) < growWithin || f.used == 0 {
		size = min(size*growthFactor, j.sizes.Max)
	}
	j.recycling = result
	go func() { // Close waits for the result
		r := recycled{syncErr: f.syncSources()}
		if r.syncErr == nil {
			f.used, r.growErr = 0, f.grow(size)
		}
		result <- r
	}()
}

// otherIsFree reports whether the other file may be overwritten. If a source could not be synced, it tries that again.
func (j *Journal) otherIsFree() bool {
	if j.recycling == nil {
		return true
	}
	var r recycled
	select {
	case r = <-j.recycling:
		j.recycling = nil
	default:
		return false
	}
	switch {
	case r.growErr != nil:
		j.giveUp(r.growErr)
		return false
	case r.syncErr != nil:
		if !j.stuck {
			j.logger.Error().Err(r.syncErr).
				Msg("the journal is full, and keeps the records of a partition that cannot be synced; " +
					"the others are synced one by one, which is slower")
		}
		j.recycle()
	}
	j.stuck = r.syncErr != nil
	return !j.stuck
}

func (j *Journal) giveUp(cause error) {
	j.broken = true
	j.logger.Error().Err(cause).Msg("cannot write the journal; until a restart each partition is synced by itself, which is slower")
}

// Close syncs the sources and removes the files. It keeps a file whose records are still needed, and returns an error for it.
func (j *Journal) Close() (err error) {
	j.mu.Lock()
	again := j.mu.closed
	j.mu.closed = true
	if !again {
		close(j.wake)
	}
	j.mu.Unlock()
	j.writer.Wait()
	if again || j.active == nil {
		return nil
	}
	if j.recycling != nil {
		<-j.recycling // whatever has failed is tried again below
	}
	for _, f := range []*file{j.active, j.other} {
		if syncErr := f.syncSources(); syncErr != nil {
			err = errors.Join(err, fmt.Errorf("%s is kept for the next start: %w", f.Name(), syncErr), f.Close())
		} else {
			err = errors.Join(err, f.remove())
		}
	}
	return errors.Join(err, vfs.SyncDir(j.dir))
}
