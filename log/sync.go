package log

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"millrace/internal/vfs"
)

// Sync makes every batch appended so far durable, without holding up appends, and returns the new
// synced point. It costs nothing on a log that has not changed. If the disk reports an error, the log
// has failed for good: the kernel may have dropped the pages, and a second try would falsely succeed.
func (l *Log) Sync() (Extent, error) { return l.syncer.sync(0) }

// Synced is the last result of Sync.
func (l *Log) Synced() Extent {
	l.segments.Lock()
	defer l.segments.Unlock()
	return l.segments.synced
}

// syncer makes a log's segments durable in place, and advances its synced point.
type syncer struct {
	mu       sync.Mutex // held during a sync
	segments *segmentList
	activity *activity
}

// sync uses syncfs, and shares it with other logs, if more syncs are running than both shareAbove and Tuning.SyncAllAbove.
func (y *syncer) sync(shareAbove int) (Extent, error) {
	y.mu.Lock()
	defer y.mu.Unlock()
	sl := y.segments
	done := sl.disk.beginSync(y.activity)
	sl.Lock()
	synced, segments, err := sl.synced, sl.all, sl.err
	tail := sl.activeLocked().extent
	first := len(segments) - 1
	for first > 0 && segments[first].extent.Start.Offset > synced.Start.Offset {
		first--
	}
	sl.Unlock()
	if err == nil && tail != synced {
		err = y.syncSegments(segments[first:], synced, tail, shareAbove)
	}
	if err != nil {
		return synced, err
	}
	done()
	sl.Lock()
	defer sl.Unlock()
	sl.synced = tail
	for _, s := range segments[first : len(segments)-1] {
		s.writtenBack = s.extent.Size // or write-behind would open it again
	}
	sl.needsSyncfs = sl.needsSyncfs && sl.activeLocked().extent != tail
	return tail, nil
}

func (y *syncer) syncSegments(segments []*segment, synced, tail Extent, shareAbove int) error {
	sl, d := y.segments, y.segments.disk
	// The anchors are written first, so that a syncfs covers them too.
	for _, s := range segments[:len(segments)-1] {
		d.anchorSlots <- struct{}{}         // thousands of logs may have rolled
		err := sl.dir.writeAnchor(s.extent) // only Truncate could change the extent, and it needs y.mu
		<-d.anchorSlots
		if err != nil {
			return err
		}
	}
	running, above := int(d.syncing.Add(1)), d.cache.tuning.SyncAllAbove
	defer d.syncing.Add(-1)
	// A failed syncfs may be another file's failure, so the log then syncs its own files.
	if above > 0 && running > max(above, shareAbove) && sl.canSyncfs() && d.syncfs() == nil {
		return nil
	}
	d.syncSlots <- struct{}{}
	defer func() { <-d.syncSlots }()
	for _, s := range segments {
		if err := y.syncSegment(s, synced); err != nil {
			return err
		}
	}
	sl.Lock()
	needsSyncfs := sl.needsSyncfs
	sl.Unlock()
	if needsSyncfs {
		if err := d.syncfs(); err != nil {
			return sl.fail(err)
		}
	}
	var err error
	if synced.Size == 0 || tail.Start != synced.Start {
		err = y.syncDir(string(sl.dir))
	}
	if err == nil && synced.End == (Point{}) {
		err = y.syncDir(filepath.Dir(string(sl.dir)))
	}
	return err
}

func (y *syncer) syncSegment(s *segment, synced Extent) error {
	y.segments.Lock()
	if s.extent.Size == 0 || s.extent.End == synced.End {
		y.segments.Unlock()
		return nil
	}
	v, err := y.segments.pinLocked(s)
	y.segments.Unlock()
	if err != nil {
		return err
	}
	defer v.release()
	return y.syncFile(v.file)
}

// syncFile fails the log on any error, which may be the only report that earlier appends were dropped.
func (y *syncer) syncFile(f *os.File) error {
	if err := vfs.Datasync(f); err != nil {
		return y.segments.fail(err)
	}
	return nil
}

// syncDir fails the log if the sync fails. If the directory cannot be opened, a later try may succeed.
func (y *syncer) syncDir(dir string) error {
	err := vfs.SyncDir(dir)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Op != "open" {
		return y.segments.fail(err)
	}
	return err
}
