package log

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"millrace/index"
	"millrace/internal/vfs"
)

const (
	// A log that has written busyBytes is looked at every prepareInterval, until it has been quiet for quietAfter.
	busyBytes       = 1 << 20
	prepareInterval = 50 * time.Millisecond
	quietAfter      = 3 * time.Second
	// horizon is how far ahead, at the log's present rate, things are made ready.
	horizon = time.Second
	// Reserving less than minReserveBytes gains nothing over the file system's own allocation.
	minReserveBytes, maxReserveBytes = 1 << 20, 64 << 20
	// spareName stands in for the offset, which is not known until the roll.
	spareName = "next"
)

// outlook is what the preparer knows of a log. It is guarded by the log's prepareMu.
type outlook struct {
	rate     float64 // bytes per second, smoothed
	lookedAt time.Time
	busyAt   time.Time
	tended   []*segment // those that may hold reserved blocks or locked pages
	warmed   warming
}

func (o *outlook) busy() bool { return o.rate*quietAfter.Seconds() >= busyBytes }

// warming says for how long an index stays warm.
type warming struct {
	segment *segment
	synced  Point // a sync makes the pages fault again
	until   int64 // the size of the segment at which half of the warmed slots are used
}

// spare is the files of a segment that has yet to begin.
type spare struct {
	idx      *index.Index
	reserved int64
}

// attend has the preparer look at a log that has written too little to count as busy.
func (d *Disk) attend(l *Log) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.attendLocked(l)
}

func (d *Disk) attendLocked(l *Log) {
	d.mu.busy[l] = struct{}{}
	wake(d.wakeTender)
}

func (d *Disk) prepare(ctx context.Context) {
	for {
		d.mu.Lock()
		logs := slices.Collect(maps.Keys(d.mu.busy))
		d.mu.Unlock()
		var tick <-chan time.Time
		woken := d.wakeTender
		if len(logs) > 0 {
			free, _, _ := vfs.Space(d.dir.Name()) // an error leaves nothing to reserve
			for _, l := range logs {
				l.tend(free / 16 / int64(len(logs)))
			}
			tick, woken = time.After(prepareInterval), nil
		}
		select {
		case <-tick:
		case <-woken:
		case <-ctx.Done():
			return
		}
	}
}

// tend makes a log ready for the next moments, and reserves no more than its share of the free space.
func (l *Log) tend(share int64) {
	l.prepareMu.Lock()
	defer l.prepareMu.Unlock()
	expected, quiet := l.forecast()
	l.mu.Lock()
	quiet = quiet || l.mu.closed
	l.mu.Unlock()
	if quiet {
		l.discardSpare()
	}
	o := &l.outlook
	l.mu.Lock()
	o.tended, l.mu.adopted = append(o.tended, l.mu.adopted...), nil
	var active *segment
	if !quiet {
		active = l.activeLocked()
	}
	l.mu.Unlock()
	o.tended = slices.DeleteFunc(o.tended, func(s *segment) bool { return s != active && l.giveBack(s) })
	if active == nil {
		if len(o.tended) == 0 {
			l.disk.mu.Lock()
			defer l.disk.mu.Unlock()
			delete(l.disk.mu.busy, l)
			l.activity.fresh, *o = 0, outlook{}
		}
		return
	}
	if !slices.Contains(o.tended, active) {
		o.tended = append(o.tended, active)
	}
	// Whatever fails here is done by the append that needs it, or reported by that.
	switch err := l.readyAhead(active, expected, min(expected, share)); {
	case errors.Is(err, errors.ErrUnsupported):
		l.disk.noReserve = true
		l.disk.logger.Warn().Err(err).Msg("this file system cannot reserve space ahead of writes; going on without")
	case vfs.IsFull(err):
		l.discardSpare()
		l.giveBack(active) // the part that it did get
		o.warmed = warming{}
		if time.Since(l.disk.saidFull) > time.Minute {
			l.disk.saidFull = time.Now()
			l.disk.logger.Warn().Err(err).Msg("the disk is too full to prepare for writes; going on without")
		}
	case err != nil:
		l.logger.Debug().Err(err).Msg("cannot prepare for appends")
	}
}

// forecast is how many bytes the log will write within the horizon.
func (l *Log) forecast() (expected int64, quiet bool) {
	o, now := &l.outlook, time.Now()
	l.disk.mu.Lock()
	fresh := l.activity.fresh
	l.activity.fresh = 0
	l.disk.mu.Unlock()
	switch {
	case o.lookedAt.IsZero() && fresh < busyBytes:
		o.busyAt = now.Add(-quietAfter) // its index asked, and one look serves that
	case o.lookedAt.IsZero():
		o.busyAt = now // how long those bytes took is not known
	default:
		o.rate += (float64(fresh)/max(now.Sub(o.lookedAt), prepareInterval).Seconds() - o.rate) / 4
	}
	if o.lookedAt = now; o.busy() {
		o.busyAt = now
	}
	return min(int64(o.rate*horizon.Seconds()), maxReserveBytes), now.Sub(o.busyAt) > quietAfter
}

func (l *Log) readyAhead(active *segment, expected, reservable int64) error {
	l.mu.Lock()
	limits, reserved, hasSpare, synced := l.mu.limits, active.reserved, l.mu.spare != nil, l.mu.synced.End
	if active.extent.Size == 0 { // it has no file yet
		l.mu.Unlock()
		return nil
	}
	v, err := l.pinLocked(active)
	l.mu.Unlock()
	if err != nil {
		return err
	}
	defer v.release()
	tuning, size := l.disk.cache.tuning, v.extent.Size
	tuning.Preallocate = tuning.Preallocate && !limits.NoPreallocation
	if reservable < minReserveBytes || l.disk.noReserve || !tuning.Preallocate {
		reservable = 0
	}
	if size == 0 { // it was truncated while its file was being opened
		return nil
	}
	// A batch gets at most one entry, and so does an interval.
	spacing := max(limits.IndexIntervalBytes, size/int64(v.extent.End.Ordinal-v.extent.Start.Ordinal))
	entries := 1 + int(min(min(expected, limits.SegmentBytes)/spacing, limits.IndexBytes/index.SlotSize))
	if tuning.WarmIndexes {
		err = l.warm(v, entries, warming{active, synced, size + expected/2})
	}
	// Reserving locks the file against appends, and may read the disk's free lists, which would queue behind a sync.
	calm := l.disk.syncing.Load() == 0
	if from, to := max(size, reserved), min(size+reservable, limits.SegmentBytes); err == nil && calm && from < size+reservable/2 && from < to {
		err = vfs.Reserve(v.file, from, to-from)
		l.mu.Lock()
		active.reserved = to // a failure may leave a part of it
		l.mu.Unlock()
	}
	rollsSoon := size+expected > limits.SegmentBytes || time.Now().Add(horizon).UnixMilli()-v.extent.FirstAppend > limits.SegmentMillis
	if err == nil && tuning.Preallocate && rollsSoon && !hasSpare {
		err = l.makeSpare(min(reservable, limits.SegmentBytes), entries)
	}
	return err
}

// warm spares the system calls while the last ones hold: thousands of logs may be looked at twenty times a second.
func (l *Log) warm(v view, entries int, next warming) error {
	return v.withIndex(func(idx *index.Index) error {
		last, busy := &l.outlook.warmed, l.outlook.busy()
		if !busy || idx.Cramped() {
			*last = warming{} // a file that grows is mapped anew
			if err := idx.MakeRoom(); err != nil || !busy {
				return err
			}
		}
		if last.segment == next.segment && last.synced == next.synced && v.extent.Size <= last.until {
			return nil
		}
		err := idx.Warm(entries, &l.disk.cache.budget)
		if err == nil {
			*last = next
		}
		return err
	})
}

func (l *Log) makeSpare(reserve int64, entries int) (err error) {
	prefix := filepath.Join(l.dir, spareName)
	s := &spare{reserved: reserve}
	f, err := vfs.OpenFile(prefix+logSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if s.idx, err = index.Open(prefix, 0); err == nil {
		err = s.idx.Warm(entries, new(index.Budget))
	}
	if err == nil && reserve > 0 {
		err = vfs.Reserve(f, 0, reserve)
	}
	err = errors.Join(err, f.Close())
	if err != nil {
		s.discard(prefix)
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.spare = s
	return nil
}

// discard can fail only to remove files that the next Open removes.
func (s *spare) discard(prefix string) {
	if s.idx != nil {
		_ = s.idx.Close()
	}
	_ = removeFiles(prefix)
}

// discardSpare needs prepareMu.
func (l *Log) discardSpare() {
	l.writeMu.Lock() // or a roll could be renaming it
	l.mu.Lock()
	s := l.mu.spare
	l.mu.spare = nil
	l.mu.Unlock()
	l.writeMu.Unlock()
	if s != nil {
		s.discard(filepath.Join(l.dir, spareName))
	}
}

// adopt gives a new segment the spare's files. It needs writeMu, and the spare to stay the log's
// until it returns, so that no other is made under the same names.
func (l *Log) adopt(s *segment, files *spare) {
	from := filepath.Join(l.dir, spareName)
	if files.idx.Rename(s.prefix(), s.salt()) != nil || vfs.Rename(from+logSuffix, s.path()) != nil {
		files.discard(from) // the append makes its own
		return
	}
	s.reserved, s.mu.idx = files.reserved, files.idx
}

// giveBack frees a segment's reserved blocks and locked pages, unless that would mean waiting.
func (l *Log) giveBack(s *segment) (done bool) {
	// These keep the file's size still. Only the active segment needs the appends held.
	if !l.syncMu.TryLock() {
		return false
	}
	defer l.syncMu.Unlock()
	l.mu.Lock()
	active := s == l.activeLocked()
	l.mu.Unlock()
	if active {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
	}
	l.unreserve(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mu.idx != nil {
		s.mu.idx.Cool()
	}
	return true
}

// unreserve needs the segment's size to be kept still. What it cannot free, the next Open does.
func (l *Log) unreserve(s *segment) {
	l.mu.Lock()
	size, spent := s.extent.Size, s.dropped || l.mu.err != nil || s.reserved <= s.extent.Size
	s.reserved = 0
	l.mu.Unlock()
	if !spent {
		_ = vfs.TruncatePath(s.path(), size)
	}
}

// freeLeftovers gives back what a crash has left reserved past a file's end.
func freeLeftovers(path string, info os.FileInfo) {
	if vfs.Allocated(info) > info.Size()+minReserveBytes/2 && vfs.TruncatePath(path, info.Size()) == nil {
		_ = os.Chtimes(path, time.Time{}, info.ModTime()) // it stands in for the time of the last append
	}
}
