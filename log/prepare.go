package log

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"millrace/index"
	"millrace/internal/vfs"
)

const (
	// A log that has written busyBytes gets a pass every prepareInterval, until it has been quiet for quietAfter.
	busyBytes       = 1 << 20
	prepareInterval = 50 * time.Millisecond
	quietAfter      = 3 * time.Second
	// lookahead is how much of the future, at the log's present rate, a pass prepares for.
	lookahead = time.Second
	// Reserving less than minReserveBytes gains nothing over the file system's own allocation.
	minReserveBytes, maxReserveBytes = 1 << 20, 64 << 20
)

// preparer does slow work before a log's appends need it: it reserves blocks, grows and warms the index, and makes the
// next segment's files. Whatever it fails to do, the append does for itself.
type preparer struct {
	segments        *segmentList
	activity        *activity
	syncMu, writeMu *sync.Mutex // the log's; they keep a segment's size from changing

	mu       sync.Mutex // held during a pass
	forecast forecast
	prepared []*segment // those that may hold reserved blocks or locked pages
	warmed   warming

	// Guarded by the lock of segments.
	spare   *spare
	adopted []*segment // those that took a spare since the last pass
}

// forecast estimates a log's rate of appends.
type forecast struct {
	rate      float64 // bytes per second, smoothed
	updatedAt time.Time
	busyAt    time.Time
}

func (f *forecast) busy() bool { return f.rate*quietAfter.Seconds() >= busyBytes }

// update takes the bytes appended since the last call, and returns how many to expect within the lookahead.
func (f *forecast) update(fresh int64, now time.Time) (expected int64, quiet bool) {
	switch {
	case f.updatedAt.IsZero() && fresh < busyBytes:
		f.busyAt = now.Add(-quietAfter) // only its index needs room, and one pass makes that
	case f.updatedAt.IsZero():
		f.busyAt = now // how long those bytes took is not known
	default:
		f.rate += (float64(fresh)/max(now.Sub(f.updatedAt), prepareInterval).Seconds() - f.rate) / 4
	}
	f.updatedAt = now
	if f.busy() {
		f.busyAt = now
	}
	return min(int64(f.rate*lookahead.Seconds()), maxReserveBytes), now.Sub(f.busyAt) > quietAfter
}

// warming says for how long an index stays warm.
type warming struct {
	segment *segment
	synced  Point // a sync makes the pages fault again
	until   int64 // the size of the segment at which half of the warmed slots are used
}

// spare is the files of the next segment. They go by tempName, since its base offset is not known until the roll.
type spare struct {
	idx      *index.Index
	reserved int64
}

// schedule has a preparer run until its log is quiet, and at least once.
func (d *Disk) schedule(p *preparer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.scheduleLocked(p)
}

func (d *Disk) scheduleLocked(p *preparer) {
	d.mu.preparing[p] = struct{}{}
	wake(d.wakePreparer)
}

func (d *Disk) runPreparers(ctx context.Context) {
	for {
		d.mu.Lock()
		preparers := slices.Collect(maps.Keys(d.mu.preparing))
		d.mu.Unlock()
		var tick <-chan time.Time
		woken := d.wakePreparer
		if len(preparers) > 0 {
			free, _, _ := vfs.Space(d.dir.Name()) // an error leaves nothing to reserve
			for _, p := range preparers {
				p.pass(free / 16 / int64(len(preparers)))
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

// pass prepares the active segment, within the log's share of the free space, and releases what the others hold.
// A quiet log releases everything, and leaves the schedule.
func (p *preparer) pass(share int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	sl, d := p.segments, p.segments.disk
	d.mu.Lock()
	fresh := p.activity.fresh
	p.activity.fresh = 0
	d.mu.Unlock()
	expected, quiet := p.forecast.update(fresh, time.Now())
	sl.Lock()
	quiet = quiet || sl.closed
	sl.Unlock()
	if quiet {
		p.discardSpare()
	}
	sl.Lock()
	p.prepared, p.adopted = append(p.prepared, p.adopted...), nil
	var active *segment
	if !quiet {
		active = sl.activeLocked()
	}
	sl.Unlock()
	p.prepared = slices.DeleteFunc(p.prepared, func(s *segment) bool { return s != active && p.tryRelease(s) })
	if quiet {
		if len(p.prepared) == 0 {
			d.mu.Lock()
			defer d.mu.Unlock()
			delete(d.mu.preparing, p)
			p.activity.fresh, p.forecast, p.prepared, p.warmed = 0, forecast{}, nil, warming{}
		}
		return
	}
	if !slices.Contains(p.prepared, active) {
		p.prepared = append(p.prepared, active)
	}
	switch err := p.prepare(active, expected, min(expected, share)); {
	case errors.Is(err, errors.ErrUnsupported):
		d.cannotReserve = true
		d.logger.Warn().Err(err).Msg("this file system cannot reserve space ahead of writes; going on without")
	case vfs.IsFull(err):
		p.discardSpare()
		p.tryRelease(active) // a part may have been reserved
		p.warmed = warming{}
		if time.Since(d.warnedFullAt) > time.Minute {
			d.warnedFullAt = time.Now()
			d.logger.Warn().Err(err).Msg("the disk is too full to prepare for writes; going on without")
		}
	case err != nil:
		sl.logger.Debug().Err(err).Msg("cannot prepare for appends")
	}
}

func (p *preparer) prepare(active *segment, expected, reservable int64) error {
	sl, d := p.segments, p.segments.disk
	sl.Lock()
	limits, reserved, hasSpare, synced := sl.limits, active.reserved, p.spare != nil, sl.synced.End
	if active.extent.Size == 0 { // it has no file yet
		sl.Unlock()
		return nil
	}
	v, err := sl.pinLocked(active)
	sl.Unlock()
	if err != nil {
		return err
	}
	defer v.release()
	preallocate, size := d.cache.tuning.Preallocate && !limits.NoPreallocation, v.extent.Size
	if reservable < minReserveBytes || d.cannotReserve || !preallocate {
		reservable = 0
	}
	if size == 0 { // it was truncated while its file was being opened
		return nil
	}
	// The index gets at most one entry for each batch, and for each interval.
	spacing := max(limits.IndexIntervalBytes, size/int64(v.extent.End.Ordinal-v.extent.Start.Ordinal))
	entries := 1 + int(min(min(expected, limits.SegmentBytes)/spacing, limits.IndexBytes/index.SlotSize))
	if d.cache.tuning.WarmIndexes {
		err = p.warm(v, entries, warming{active, synced, size + expected/2})
	}
	// Reserving locks the file against appends, and may read the disk's free lists, which would queue behind a sync.
	from, to := max(size, reserved), min(size+reservable, limits.SegmentBytes)
	if err == nil && d.syncing.Load() == 0 && from < size+reservable/2 && from < to {
		err = vfs.Reserve(v.file, from, to-from)
		sl.Lock()
		active.reserved = to // even a failure may have reserved a part
		sl.Unlock()
	}
	rollsSoon := size+expected > limits.SegmentBytes || time.Now().Add(lookahead).UnixMilli()-v.extent.FirstAppend > limits.SegmentMillis
	if err == nil && preallocate && rollsSoon && !hasSpare {
		err = p.makeSpare(min(reservable, limits.SegmentBytes), entries)
	}
	return err
}

// warm makes no system call while the last warming holds, since thousands of logs may get twenty passes a second.
func (p *preparer) warm(v view, entries int, next warming) error {
	return v.withIndex(func(idx *index.Index) error {
		last, busy := &p.warmed, p.forecast.busy()
		if !busy || idx.NeedsRoom() {
			*last = warming{} // a file that grows is mapped anew
			if err := idx.MakeRoom(); err != nil || !busy {
				return err
			}
		}
		if last.segment == next.segment && last.synced == next.synced && v.extent.Size <= last.until {
			return nil
		}
		err := idx.Warm(entries, &p.segments.disk.cache.lockBudget)
		if err == nil {
			*last = next
		}
		return err
	})
}

func (p *preparer) makeSpare(reserve int64, entries int) (err error) {
	prefix := p.segments.dir.join(tempName)
	s := &spare{reserved: reserve}
	f, err := vfs.OpenFile(prefix+logSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if s.idx, err = index.Open(prefix, 0); err == nil {
		err = s.idx.Warm(entries, new(index.LockBudget))
	}
	if err == nil && reserve > 0 {
		err = vfs.Reserve(f, 0, reserve)
	}
	if err = errors.Join(err, f.Close()); err != nil {
		s.discard(prefix)
		return err
	}
	p.segments.Lock()
	defer p.segments.Unlock()
	p.spare = s
	return nil
}

// discard ignores errors, since the next Open removes whatever is left.
func (s *spare) discard(prefix string) {
	if s.idx != nil {
		_ = s.idx.Close()
	}
	_ = removeFiles(prefix)
}

// giveTo renames the files for a new segment. The caller holds writeMu, and leaves preparer.spare set until this
// returns, so that no other spare is made under the same names.
func (s *spare) giveTo(next *segment) {
	from := next.dir.join(tempName)
	if s.idx.Rename(next.prefix(), next.salt()) != nil || vfs.Rename(from+logSuffix, next.path()) != nil {
		s.discard(from) // the append makes its own
		return
	}
	next.reserved, next.mu.idx = s.reserved, s.idx
}

// discardSpare needs mu.
func (p *preparer) discardSpare() {
	p.writeMu.Lock() // or a roll could be renaming it
	p.segments.Lock()
	s := p.spare
	p.spare = nil
	p.segments.Unlock()
	p.writeMu.Unlock()
	if s != nil {
		s.discard(p.segments.dir.join(tempName))
	}
}

// tryRelease frees a segment's reserved blocks and locked pages, unless it would have to wait for a sync.
func (p *preparer) tryRelease(s *segment) (done bool) {
	if !p.syncMu.TryLock() {
		return false
	}
	defer p.syncMu.Unlock()
	p.segments.Lock()
	active := s == p.segments.activeLocked()
	p.segments.Unlock()
	if active {
		p.writeMu.Lock()
		defer p.writeMu.Unlock()
	}
	p.unreserve(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mu.idx != nil {
		s.mu.idx.UnlockPages()
	}
	return true
}

// unreserveAll needs mu, syncMu and writeMu.
func (p *preparer) unreserveAll() {
	p.segments.Lock()
	all := slices.Concat(p.prepared, p.adopted)
	p.segments.Unlock()
	for _, s := range all {
		p.unreserve(s)
	}
	p.prepared = nil
}

// unreserve frees the blocks past the end of a segment, whose size must not change meanwhile. If it fails, the next
// Open frees them.
func (p *preparer) unreserve(s *segment) {
	p.segments.Lock()
	size, skip := s.extent.Size, s.dropped || p.segments.err != nil || s.reserved <= s.extent.Size
	s.reserved = 0
	p.segments.Unlock()
	if !skip {
		_ = vfs.TruncatePath(s.path(), size)
	}
}
