package log

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/log/journal"
	"millrace/log/reclaim"
)

// Disk is what the logs on one file system share: the journal, the limits on syncs, and three goroutines, for
// write-behind, for preparing files and for freeing deleted ones.
type Disk struct {
	dir      *os.File
	cache    *Cache
	logger   zerolog.Logger
	journal  *journal.Journal // nil without dir
	replayer *journal.Replayer
	deleted  *reclaim.Queue
	stop     context.CancelFunc
	workers  sync.WaitGroup

	readAheadBytes int64 // the device's, or 0 if that is unknown

	syncing      atomic.Int32 // how many logs are
	syncSlots    chan struct{}
	anchorSlots  chan struct{}
	journalSlots chan struct{} // bounds the segments that stay open while they wait for the journal; nil without a limit

	syncfsWorks bool
	syncfsMu    sync.Mutex
	syncfsErr   atomic.Pointer[error] // the first failure, after which syncfs is not trusted

	wakeWriter chan struct{}
	throttled  atomic.Bool // writers must wait for write-behind

	wakePreparer  chan struct{}
	cannotReserve bool      // the file system has no fallocate; only the preparing goroutine uses this
	warnedFullAt  time.Time // likewise

	mu struct {
		sync.Mutex
		dirty       map[*activity]*flusher // the logs with unsynced bytes
		preparing   map[*preparer]struct{}
		queue       []*Log        // for write-behind; the first is being served
		servedAt    time.Time     // when its present step began, or zero
		behind      bool          // the backlog is too large, or too old
		allowance   int64         // what writers may append although the disk is behind
		backlog     int64         // the sum of every log's activity.backlog
		unthrottled chan struct{} // closed when writers may go on
		nextSyncfs  *sync.Once
	}
}

// activity counts one log's appended bytes. It is guarded by the disk's mu.
type activity struct {
	unsynced   int64
	dirtySince time.Time
	backlog    int64     // bytes whose write-back has not been started
	queuedAt   time.Time // zero unless the log is queued for write-behind
	fresh      int64     // bytes since the preparer's last pass
}

// OpenDisk replays the journal that an unclean stop has left in a directory, and starts the background work for the
// logs under it.
func OpenDisk(dir string, cache *Cache, logger zerolog.Logger) (*Disk, error) {
	return openDiskWith(dir, cache, journal.DefaultSizes, logger)
}

func openDiskWith(dir string, cache *Cache, sizes journal.Sizes, logger zerolog.Logger) (*Disk, error) {
	d := newDisk(cache)
	var err error
	if d.replayer, err = replayJournal(dir); err != nil {
		return nil, err
	}
	if d.dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	d.syncfsWorks, d.readAheadBytes = vfs.SyncfsWorks(d.dir), vfs.DeviceReadAhead(d.dir)
	var ctx context.Context
	ctx, d.stop = context.WithCancel(context.Background())
	d.logger, d.journal = logger, journal.Open(dir, sizes, logger)
	d.workers.Go(func() { d.writeBehind(ctx) })
	d.workers.Go(func() { d.runPreparers(ctx) })
	d.workers.Go(func() { d.deleted.Run(ctx) })
	return d, nil
}

// ReplayJournal restores to the segments under a directory what an unclean stop has left only in its journal.
// OpenDisk does the same; this is for a tool that reads the files of a stopped broker.
func ReplayJournal(dir string) error {
	r, err := replayJournal(dir)
	if err != nil {
		return err
	}
	return r.RetryAll()
}

func replayJournal(dir string) (*journal.Replayer, error) {
	return journal.Replay(dir, parallelSyncs, func(key string) (string, bool) {
		base, ok := parseMarker(key)
		return SegmentPath(filepath.Join(dir, filepath.Dir(key)), base), ok
	})
}

// parallelSyncs lets the file system serve several logs with one commit. Each sync takes a thread.
const parallelSyncs = 16

func newDisk(cache *Cache) *Disk {
	d := &Disk{
		cache: cache, replayer: new(journal.Replayer), deleted: reclaim.NewQueue(cache.deletedSlots),
		syncSlots: make(chan struct{}, parallelSyncs), anchorSlots: make(chan struct{}, parallelSyncs),
		wakeWriter: make(chan struct{}, 1), wakePreparer: make(chan struct{}, 1),
	}
	if limit := cache.tuning.MaxOpenSegments; limit > 0 {
		d.journalSlots = make(chan struct{}, max(limit/4, 1))
	}
	d.mu.dirty, d.mu.preparing = map[*activity]*flusher{}, map[*preparer]struct{}{}
	return d
}

// Close stops the background work and closes the journal. The disk's logs must be closed first.
func (d *Disk) Close() error {
	d.stop()
	d.workers.Wait()
	return errors.Join(d.journal.Close(), d.replayer.RemoveFiles(), d.dir.Close())
}

func wake(worker chan<- struct{}) {
	select {
	case worker <- struct{}{}:
	default:
	}
}

// Unsynced is how many bytes a power cut could lose, and the age of the oldest of them.
func (d *Disk) Unsynced() (bytes int64, age time.Duration) {
	d.mu.Lock()
	dirty := make(map[*flusher]activity, len(d.mu.dirty))
	for a, f := range d.mu.dirty {
		dirty[f] = *a
	}
	d.mu.Unlock()
	for f, a := range dirty {
		if size, since, journaled := f.pastJournal(); journaled {
			a.unsynced, a.dirtySince = size, since
		}
		if a.unsynced > 0 {
			bytes, age = bytes+a.unsynced, max(age, time.Since(a.dirtySince))
		}
	}
	return bytes, age
}

// appended counts a write, and schedules the background work that it calls for.
func (d *Disk) appended(l *Log, size int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a, tuning := &l.activity, &d.cache.tuning
	if a.unsynced == 0 {
		a.dirtySince, d.mu.dirty[a] = time.Now(), &l.flusher
	}
	d.cache.pacer.Appended(size)
	a.unsynced += size
	a.backlog += size
	a.fresh += size
	d.mu.backlog += size
	if a.fresh >= busyBytes && a.fresh-size < busyBytes && (tuning.Preallocate || tuning.WarmIndexes) {
		d.scheduleLocked(&l.preparer)
	}
	if tuning.WriteBehindBytes > 0 {
		d.queueWriteBehindLocked(l, size)
	}
}

// beginSync returns the function to call once the bytes that a log has now are durable.
func (d *Disk) beginSync(a *activity) (done func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	size, began := a.unsynced, time.Now()
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		a.unsynced, a.dirtySince = a.unsynced-size, began
		if a.unsynced == 0 {
			delete(d.mu.dirty, a)
		}
		d.reduceBacklogLocked(a, a.backlog-a.unsynced)
	}
}

// syncfs makes durable all that was written before the call. Callers that arrive during one syncfs share the next.
func (d *Disk) syncfs() error {
	d.mu.Lock()
	if d.mu.nextSyncfs == nil {
		d.mu.nextSyncfs = new(sync.Once)
	}
	next := d.mu.nextSyncfs
	d.mu.Unlock()
	next.Do(func() {
		d.syncfsMu.Lock()
		defer d.syncfsMu.Unlock()
		d.mu.Lock()
		d.mu.nextSyncfs = nil
		d.mu.Unlock()
		// The kernel reports a failure only once, and it may concern a log that has yet to ask. So it is kept.
		if d.syncfsErr.Load() == nil {
			// syncfs succeeds on a file system that an error has made read-only. fsync does not.
			if err := errors.Join(vfs.Syncfs(d.dir), vfs.Sync(d.dir)); err != nil {
				d.syncfsErr.Store(&err)
			}
		}
	})
	if err := d.syncfsErr.Load(); err != nil {
		return *err
	}
	return nil
}

// holds reports whether a log's directory lies on the disk's file system, and is no mount or link to another.
func (d *Disk) holds(dir directory) bool {
	return d.dir != nil && vfs.SameFileSystem(d.dir, string(dir))
}
