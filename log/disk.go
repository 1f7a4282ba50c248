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
)

// Disk schedules the background I/O of the logs on one file system.
type Disk struct {
	dir     *os.File
	cache   *Cache
	logger  zerolog.Logger
	journal *journal.Journal // nil without dir
	replay  *replayer

	syncfsWorks bool

	held         atomic.Bool // writers must wait
	syncing      atomic.Int32
	syncSlots    chan struct{}
	anchorSlots  chan struct{}
	journalSlots chan struct{} // bounds the segments that stay open while they wait for the journal; nil without a limit
	noReserve    bool          // the file system cannot; used only by the preparer
	saidFull     time.Time     // likewise
	wakeWriter   chan struct{}
	wakeTender   chan struct{}
	stop         context.CancelFunc
	workers      sync.WaitGroup
	syncAllMu    sync.Mutex
	syncAllErr   atomic.Pointer[error]
	mu           struct {
		sync.Mutex
		dirty    map[*Log]struct{}
		busy     map[*Log]struct{}
		queue    []*Log // for write-back; the first is being served
		backlog  int64  // bytes whose write-back has not been started
		released chan struct{}
		nextSync *sync.Once
	}
}

// activity is what a disk knows of one log. It is guarded by the disk's mu.
type activity struct {
	unsynced   int64
	dirtySince time.Time
	unstarted  int64
	queuedAt   time.Time // zero unless it is in the queue
	fresh      int64     // bytes since the preparer last looked
}

// OpenDisk replays the journal that an unclean stop has left in a directory, and starts the scheduler for the logs
// under it.
func OpenDisk(dir string, cache *Cache, logger zerolog.Logger) (*Disk, error) {
	return openDiskWith(dir, cache, journal.DefaultSizes, logger)
}

func openDiskWith(dir string, cache *Cache, sizes journal.Sizes, logger zerolog.Logger) (*Disk, error) {
	d := newDisk(cache)
	var err error
	if d.replay, err = replayJournal(dir); err != nil {
		return nil, err
	}
	if d.dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	d.syncfsWorks = vfs.SyncfsWorks(d.dir)
	var ctx context.Context
	ctx, d.stop = context.WithCancel(context.Background())
	d.logger, d.journal = logger, journal.Open(dir, sizes, logger)
	d.workers.Go(func() { d.writeBehind(ctx) })
	d.workers.Go(func() { d.prepare(ctx) })
	return d, nil
}

// parallelSyncs lets the file system share one journal commit among several logs. Each takes a thread.
const parallelSyncs = 16

func newDisk(cache *Cache) *Disk {
	d := &Disk{
		cache: cache, replay: new(replayer),
		syncSlots: make(chan struct{}, parallelSyncs), anchorSlots: make(chan struct{}, parallelSyncs),
		wakeWriter: make(chan struct{}, 1), wakeTender: make(chan struct{}, 1),
	}
	if limit := cache.tuning.MaxOpenSegments; limit > 0 {
		d.journalSlots = make(chan struct{}, max(limit/4, 1))
	}
	d.mu.dirty, d.mu.busy = map[*Log]struct{}{}, map[*Log]struct{}{}
	return d
}

// Close follows that of the disk's logs.
func (d *Disk) Close() error {
	d.stop()
	d.workers.Wait()
	return errors.Join(d.journal.Close(), d.replay.removeFiles(), d.dir.Close())
}

func wake(worker chan<- struct{}) {
	select {
	case worker <- struct{}{}:
	default:
	}
}

// Unsynced is how many bytes a power cut could take, and since when the oldest of them has waited.
func (d *Disk) Unsynced() (bytes int64, age time.Duration) {
	d.mu.Lock()
	dirty := make(map[*Log]activity, len(d.mu.dirty))
	for l := range d.mu.dirty {
		dirty[l] = l.activity
	}
	d.mu.Unlock()
	for l, a := range dirty {
		if size, since, journaled := l.pastJournal(); journaled {
			a.unsynced, a.dirtySince = size, since
		}
		if a.unsynced > 0 {
			bytes, age = bytes+a.unsynced, max(age, time.Since(a.dirtySince))
		}
	}
	return bytes, age
}

func (d *Disk) wrote(l *Log, size int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a, tuning := &l.activity, &d.cache.tuning
	if a.unsynced == 0 {
		a.dirtySince, d.mu.dirty[l] = time.Now(), struct{}{}
	}
	d.cache.pacer.appended.Add(size)
	a.unsynced += size
	a.unstarted += size
	d.mu.backlog += size
	if a.fresh += size; a.fresh >= busyBytes && a.fresh-size < busyBytes && (tuning.Preallocate || tuning.WarmIndexes) {
		d.attendLocked(l)
	}
	if tuning.WriteBehindBytes <= 0 {
		return
	}
	// Among thousands of logs none may reach a full run. The larger ones then go first.
	crowded := d.mu.backlog > tuning.MaxBacklogBytes/2 && a.unstarted >= d.mu.backlog/int64(len(d.mu.dirty))
	if a.queuedAt.IsZero() && (a.unstarted >= tuning.WriteBehindBytes || crowded) {
		a.queuedAt, d.mu.queue = time.Now(), append(d.mu.queue, l)
		wake(d.wakeWriter)
	}
	d.paceLocked()
}

// beginSync returns what the caller runs once the log's present bytes are durable.
func (d *Disk) beginSync(l *Log) (done func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	size, began := l.activity.unsynced, time.Now()
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		a := &l.activity
		if a.unsynced, a.dirtySince = a.unsynced-size, began; a.unsynced == 0 {
			delete(d.mu.dirty, l)
		}
		d.startedLocked(l, a.unstarted-a.unsynced)
	}
}

func (d *Disk) startedLocked(l *Log, size int64) {
	size = min(max(size, 0), l.activity.unstarted)
	l.activity.unstarted -= size
	d.mu.backlog -= size
	d.paceLocked()
}

// maxQueueWait keeps what a sync finds left to write small, however slow the disk is.
const maxQueueWait = time.Second

func (d *Disk) paceLocked() {
	hold := len(d.mu.queue) > 0 &&
		(d.mu.backlog > d.cache.tuning.MaxBacklogBytes || time.Since(d.mu.queue[0].activity.queuedAt) > maxQueueWait)
	switch was := d.held.Swap(hold); {
	case hold && !was:
		d.mu.released = make(chan struct{})
	case was && !hold:
		close(d.mu.released)
	}
}

// Pace waits while the disk is too far behind its writers. Call it before an append, with no lock
// held. The kernel would otherwise let gigabytes gather, and then stall every writer for long.
func (d *Disk) Pace(cancel <-chan struct{}) {
	if !d.held.Load() {
		return
	}
	d.mu.Lock()
	released := d.mu.released
	d.mu.Unlock()
	select {
	case <-released:
	case <-cancel:
	}
}

// writeBehind sends one log's run at a time, so that the disk sees sequential writes.
func (d *Disk) writeBehind(ctx context.Context) {
	for {
		d.mu.Lock()
		for len(d.mu.queue) > 0 {
			l := d.mu.queue[0]
			size := l.activity.unstarted
			d.mu.Unlock()
			l.startWriteBack()
			d.mu.Lock()
			l.activity.queuedAt, d.mu.queue[0], d.mu.queue = time.Time{}, nil, d.mu.queue[1:]
			d.startedLocked(l, size)
		}
		d.mu.Unlock()
		select {
		case <-d.wakeWriter:
		case <-ctx.Done():
			return
		}
	}
}

// runAlignment leaves the pages that the next append will touch out of a run.
const runAlignment = 64 << 10

func (l *Log) startWriteBack() {
	l.mu.Lock()
	segments := l.mu.segments
	first := len(segments) - 1
	for first > 0 && segments[first-1].started < segments[first-1].extent.Size {
		first--
	}
	l.mu.Unlock()
	for i, s := range segments[first:] {
		l.mu.Lock()
		from, to := s.started, s.extent.Size
		if first+i == len(segments)-1 {
			to -= to % runAlignment
		}
		if to <= from {
			l.mu.Unlock()
			continue
		}
		s.started = to
		v, err := l.pinLocked(s)
		l.mu.Unlock()
		if err == nil { // otherwise the sync does it
			vfs.StartWriteBack(vfs.Range{File: v.file, Position: from, Length: to - from})
			v.release()
		}
	}
}

// syncAll makes durable all that was written before the call. Those who call while one sync runs
// share the next.
func (d *Disk) syncAll() error {
	d.mu.Lock()
	if d.mu.nextSync == nil {
		d.mu.nextSync = new(sync.Once)
	}
	s := d.mu.nextSync
	d.mu.Unlock()
	s.Do(func() {
		d.syncAllMu.Lock()
		defer d.syncAllMu.Unlock()
		d.mu.Lock()
		d.mu.nextSync = nil
		d.mu.Unlock()
		// A failure is reported once, and may be that of a log that has yet to ask.
		if d.syncAllErr.Load() == nil {
			// The first passes over a file system that an error has made read-only. The second does not.
			if err := errors.Join(vfs.Syncfs(d.dir), vfs.Sync(d.dir)); err != nil {
				d.syncAllErr.Store(&err)
			}
		}
	})
	if err := d.syncAllErr.Load(); err != nil {
		return *err
	}
	return nil
}

// holds reports whether a log's directory lies on the disk's file system. It may be a mount or a link to another disk,
// and the log may have no Disk of the caller's.
func (d *Disk) holds(dir string) bool { return d.dir != nil && vfs.SameFileSystem(d.dir, dir) }

// journalDir is the log's directory as the journal names it. It is empty for one on another file system, which might not
// be mounted when the journal is replayed.
func (l *Log) journalDir() string {
	if !l.onDisk {
		return ""
	}
	relative, err := filepath.Rel(l.disk.dir.Name(), l.dir)
	if err != nil || !filepath.IsLocal(relative) {
		return ""
	}
	return relative
}

// canSyncAll reports whether the disk's syncAll can stand in for a sync of the log's own files.
func (l *Log) canSyncAll() bool {
	return l.onDisk && l.disk.syncfsWorks && l.disk.syncAllErr.Load() == nil
}
