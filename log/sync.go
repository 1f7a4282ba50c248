package log

import (
	"errors"
	"io/fs"
	"path/filepath"

	"millrace/internal/vfs"
)

// Sync makes every batch appended so far durable, without holding up appends, and returns the new
// synced point. It costs nothing on a log that has not changed. If the disk reports an error the
// log has failed for good: the kernel may have dropped the pages, and a second try would succeed.
func (l *Log) Sync() (Extent, error) { return l.sync(0) }

// sync shares a sync of the file system only if more are running than both shareAbove and the Tuning's SyncAllAbove.
func (l *Log) sync(shareAbove int) (Extent, error) {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	done := l.disk.beginSync(l)
	l.mu.Lock()
	synced, segments, err := l.mu.synced, l.mu.segments, l.mu.err
	tail := l.activeLocked().extent
	first := len(segments) - 1
	for first > 0 && segments[first].extent.Start.Offset > synced.Start.Offset {
		first--
	}
	l.mu.Unlock()
	if err == nil && tail != synced {
		err = l.syncSegments(segments[first:], synced, tail, shareAbove)
	}
	if err != nil {
		return synced, err
	}
	done()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.synced = tail
	for _, s := range segments[first : len(segments)-1] {
		s.started = s.extent.Size // or write-behind would open it again
	}
	l.mu.unwatched = l.mu.unwatched && l.activeLocked().extent != tail
	return tail, nil
}

// syncSegments writes the anchors of the finished ones first, so that they share the sync.
func (l *Log) syncSegments(segments []*segment, synced, tail Extent, shareAbove int) error {
	d := l.disk
	for _, s := range segments[:len(segments)-1] {
		d.anchorSlots <- struct{}{}    // thousands of logs may have rolled
		err := l.writeAnchor(s.extent) // only Truncate would change it
		<-d.anchorSlots
		if err != nil {
			return err
		}
	}
	running, above := int(d.syncing.Add(1)), d.cache.tuning.SyncAllAbove
	defer d.syncing.Add(-1)
	if above > 0 && running > max(above, shareAbove) && l.canSyncAll() {
		if d.syncAll() == nil {
			return nil
		} // the failure may be another file's
	}
	d.syncSlots <- struct{}{}
	defer func() { <-d.syncSlots }()
	for _, s := range segments {
		if err := l.syncSegment(s, synced); err != nil {
			return err
		}
	}
	l.mu.Lock()
	unwatched := l.mu.unwatched
	l.mu.Unlock()
	if unwatched {
		if err := d.syncAll(); err != nil {
			return l.fail(err)
		}
	}
	var err error
	if synced.Size == 0 || tail.Start != synced.Start {
		err = l.syncDir(l.dir)
	}
	if err == nil && synced.End == (Point{}) {
		err = l.syncDir(filepath.Dir(l.dir))
	}
	return err
}

func (l *Log) syncSegment(s *segment, synced Extent) error {
	l.mu.Lock()
	if s.extent.Size == 0 || s.extent.End == synced.End {
		l.mu.Unlock()
		return nil
	}
	v, err := l.pinLocked(s)
	l.mu.Unlock()
	if err != nil {
		return err
	}
	defer v.release()
	if err := vfs.Datasync(v.file); err != nil {
		return l.fail(err)
	}
	return nil
}

// syncDir tells a directory that could not be opened, which is worth another try, from one that
// could not be synced.
func (l *Log) syncDir(dir string) error {
	err := vfs.SyncDir(dir)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Op != "open" {
		return l.fail(err)
	}
	return err
}
