package log

import (
	"context"
	"time"

	"millrace/internal/vfs"
)

// Write-behind starts the write-back of appended bytes early, in long runs, and throttles writers that outrun the disk.
// The kernel would otherwise let gigabytes of dirty pages pile up, and then stall every writer for long.
// It makes nothing durable, and is off if Tuning.WriteBehindBytes is 0.

const (
	// maxQueueWait keeps what a sync finds left to write small, however slow the disk is.
	maxQueueWait = time.Second
	// stepBytes bounds one call to start write-back, so that a slow disk is seen to make progress.
	stepBytes = 8 << 20
	// stuckAfter is how long a step may take before writers stop waiting for it. A disk that hangs would
	// otherwise hold their requests for ever, where they should be refused and sent to another replica.
	stuckAfter = 3 * time.Second
	// runAlignment leaves the pages that the next append will touch out of a run.
	runAlignment = 64 << 10
)

// Throttle waits while write-behind is too far behind. Call it before an append, with no lock held.
func (d *Disk) Throttle(cancel <-chan struct{}) {
	for d.throttled.Load() {
		d.mu.Lock()
		unthrottled, patience := d.mu.unthrottled, stuckAfter
		if !d.mu.servedAt.IsZero() {
			patience -= time.Since(d.mu.servedAt)
		}
		d.mu.Unlock()
		if patience <= 0 {
			return
		}
		select {
		case <-time.After(patience):
		case <-unthrottled:
			return
		case <-cancel:
			return
		}
	}
}

// queueWriteBehindLocked queues a log that has a full run waiting. Among thousands of logs none may ever have one, so
// once the backlog is large, those with more than the average are queued too.
func (d *Disk) queueWriteBehindLocked(l *Log, appended int64) {
	a, tuning := &l.activity, &d.cache.tuning
	if d.mu.behind {
		d.mu.allowance -= appended
	}
	aboveAverage := d.mu.backlog > tuning.MaxBacklogBytes/2 && a.backlog >= d.mu.backlog/int64(len(d.mu.dirty))
	if a.queuedAt.IsZero() && (a.backlog >= tuning.WriteBehindBytes || aboveAverage) {
		a.queuedAt, d.mu.queue = time.Now(), append(d.mu.queue, l)
		wake(d.wakeWriter)
	}
	d.updateThrottleLocked()
}

func (d *Disk) reduceBacklogLocked(a *activity, size int64) {
	size = min(max(size, 0), a.backlog)
	a.backlog -= size
	d.mu.backlog -= size
	d.updateThrottleLocked()
}

func (d *Disk) updateThrottleLocked() {
	d.mu.behind = len(d.mu.queue) > 0 &&
		(d.mu.backlog > d.cache.tuning.MaxBacklogBytes || time.Since(d.mu.queue[0].activity.queuedAt) > maxQueueWait)
	if !d.mu.behind {
		d.mu.allowance = 0
	}
	throttle := d.mu.behind && d.mu.allowance <= 0
	switch was := d.throttled.Swap(throttle); {
	case throttle && !was:
		d.mu.unthrottled = make(chan struct{})
	case was && !throttle:
		close(d.mu.unthrottled)
	}
}

// writeBehind serves one log at a time, so that the disk sees sequential writes.
func (d *Disk) writeBehind(ctx context.Context) {
	for {
		d.mu.Lock()
		for len(d.mu.queue) > 0 {
			l := d.mu.queue[0]
			size := l.activity.backlog
			d.mu.servedAt = time.Now()
			d.mu.Unlock()
			l.segments.startWriteBack(func(started int64) {
				d.steppedWriteBack(&l.activity, min(started, size))
				size -= min(started, size)
			})
			d.mu.Lock()
			l.activity.queuedAt, d.mu.queue[0], d.mu.queue = time.Time{}, nil, d.mu.queue[1:]
			d.reduceBacklogLocked(&l.activity, size)
		}
		d.mu.servedAt = time.Time{}
		d.mu.Unlock()
		select {
		case <-d.wakeWriter:
		case <-ctx.Done():
			return
		}
	}
}

// steppedWriteBack lets writers append half as much as has gone to the disk. So a disk that is behind slows them down while
// it catches up, and does not stop them until it has.
func (d *Disk) steppedWriteBack(a *activity, size int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mu.servedAt = time.Now()
	d.mu.allowance += size / 2
	d.reduceBacklogLocked(a, size)
}

// startWriteBack calls stepped after each step.
func (sl *segmentList) startWriteBack(stepped func(bytes int64)) {
	sl.Lock()
	segments := sl.all
	first := len(segments) - 1
	for first > 0 && segments[first-1].writtenBack < segments[first-1].extent.Size {
		first--
	}
	sl.Unlock()
	for i, s := range segments[first:] {
		sl.Lock()
		from, to := s.writtenBack, s.extent.Size
		if first+i == len(segments)-1 {
			to -= to % runAlignment
		}
		if to <= from {
			sl.Unlock()
			continue
		}
		s.writtenBack = to
		v, err := sl.pinLocked(s)
		sl.Unlock()
		if err == nil { // otherwise the next sync writes the bytes
			for step := range (vfs.Range{File: v.file, Position: from, Length: to - from}).Steps(stepBytes) {
				vfs.StartWriteBack(step)
				stepped(step.Length)
			}
			v.release()
		}
	}
}
