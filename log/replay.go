package log

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"millrace/internal/vfs"
	"millrace/log/journal"
)

// ReplayJournal puts into the segments under a directory what an unclean stop has left only in its journal. OpenDisk
// does the same; this is for a tool that reads the files of a stopped broker.
func ReplayJournal(dir string) error {
	r, err := replayJournal(dir)
	if err != nil {
		return err
	}
	for _, logDir := range slices.Collect(maps.Keys(r.mu.unfinished)) {
		if err := r.retry(logDir); err != nil {
			return err
		}
	}
	return r.removeFiles()
}

// replayer keeps each log from being opened until its segments have all that the journal holds for them.
type replayer struct {
	dir   string
	files []string // of earlier runs; they stay until every log has its records
	mu    struct {
		sync.Mutex
		unfinished map[string][]markedRecords // by the log's directory
		restored   map[string]int64           // by a segment's path: where its replayed records end
		gaps       map[string][]string        // likewise: the markers of records that damage keeps from being applied
	}
}

// markedRecords are those of one marker.
type markedRecords struct {
	marker, segment string // paths
	records         []journal.Record
	unavailable     error // why they are not at hand, but only in the running journal
}

// replayJournal fails only if the journal itself does. A log that cannot be written is left unfinished.
func replayJournal(dir string) (*replayer, error) {
	r := &replayer{dir: dir}
	r.mu.unfinished, r.mu.gaps = map[string][]markedRecords{}, map[string][]string{}
	r.mu.restored = map[string]int64{}
	var err error
	if r.files, err = journal.Files(dir); err != nil {
		return nil, err
	}
	byKey := map[string][]journal.Record{}
	for _, path := range r.files {
		records, err := journal.Read(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the journal, which may hold acknowledged records: %w", err)
		}
		for _, record := range records {
			byKey[record.Key] = append(byKey[record.Key], record)
		}
	}
	var all errgroup.Group
	all.SetLimit(parallelSyncs)
	for key, records := range byKey {
		base, ok := parseMarker(key)
		if !ok {
			continue
		}
		path := filepath.Join(dir, key)
		m := markedRecords{marker: path, segment: SegmentPath(filepath.Dir(path), base), records: records}
		all.Go(func() error {
			_ = r.apply(m) // opening the log tries again, and reports it
			return nil
		})
	}
	_ = all.Wait()
	return r, r.removeFiles()
}

// apply notes the records as unfinished if it fails.
func (r *replayer) apply(m markedRecords) error {
	end, gap, err := m.apply()
	if err != nil {
		r.postpone(m)
		return fmt.Errorf("cannot restore the records that the journal holds for %s: %w", m.segment, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if end > r.mu.restored[m.segment] {
		r.mu.restored[m.segment] = end
	}
	if gap {
		logDir := filepath.Dir(m.marker)
		r.mu.gaps[logDir] = append(r.mu.gaps[logDir], m.marker)
	}
	return nil
}

// takeRestored is where the replayed records of a segment end, or zero. All before that was durable.
func (r *replayer) takeRestored(segment string) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	segment = filepath.Clean(segment)
	defer delete(r.mu.restored, segment)
	return r.mu.restored[segment]
}

func (r *replayer) postpone(m markedRecords) {
	r.mu.Lock()
	defer r.mu.Unlock()
	logDir := filepath.Dir(m.marker)
	r.mu.unfinished[logDir] = append(r.mu.unfinished[logDir], m)
}

func (r *replayer) retry(logDir string) (err error) {
	r.mu.Lock()
	unfinished := r.mu.unfinished[logDir]
	delete(r.mu.unfinished, logDir)
	r.mu.Unlock()
	for _, m := range unfinished {
		err = errors.Join(err, r.apply(m))
	}
	return err
}

// finish must succeed before a log is opened. It calls onGap if damage has cost the log records that it had flushed.
func (r *replayer) finish(logDir string, onGap func() error) error {
	logDir = filepath.Clean(logDir)
	err := r.retry(logDir)
	r.mu.Lock()
	markers := r.mu.gaps[logDir]
	r.mu.Unlock()
	if err != nil || len(markers) == 0 {
		return err
	}
	if err := onGap(); err != nil {
		return err
	}
	for _, path := range markers {
		err = errors.Join(err, vfs.Remove(path))
	}
	if err := errors.Join(err, vfs.SyncDir(logDir)); err != nil { // before new batches take the place of the lost ones
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.mu.gaps, logDir)
	return nil
}

// removeFiles does nothing while a log has yet to get its records, or to learn that it has lost some.
func (r *replayer) removeFiles() (err error) {
	r.mu.Lock()
	needed := len(r.mu.unfinished) > 0 || len(r.mu.gaps) > 0
	r.mu.Unlock()
	if needed || len(r.files) == 0 {
		return nil
	}
	for _, path := range r.files {
		err = errors.Join(err, vfs.Remove(path))
	}
	r.files = nil
	return errors.Join(err, vfs.SyncDir(r.dir))
}

// apply makes the records durable in their segment, and then removes the marker unless there is a gap.
// It returns where they end.
func (m markedRecords) apply() (end int64, gap bool, err error) {
	_, err = os.Stat(m.marker)
	if err == nil && m.unavailable != nil {
		return 0, false, m.unavailable
	}
	var f *os.File
	if err == nil {
		f, err = vfs.OpenFile(m.segment, os.O_WRONLY)
	}
	if errors.Is(err, fs.ErrNotExist) { // the records were withdrawn, or retention has taken the segment
		return 0, false, nil
	}
	if err != nil {
		return 0, false, err
	}
	if gap, err = writeRecords(f, m.records); err == nil {
		err = syncReplayed(f)
	}
	if err := errors.Join(err, f.Close()); err != nil || gap {
		return 0, gap, err
	}
	last := m.records[len(m.records)-1] // writeRecords has sorted them
	return last.Position + int64(len(last.Data)), false, vfs.Remove(m.marker)
}

func syncReplayed(f *os.File) error {
	err := vfs.Datasync(f)
	if err != nil {
		vfs.Evict(f, 0) // or the next try would believe pages that the kernel has given up on
	}
	return err
}

// writeRecords writes even what the file seems to have, since after a failed sync the page cache holds more than the
// disk. It stops at a record that lies past the file's end: all before a record was durable, so that is damage.
func writeRecords(f *os.File, records []journal.Record) (gap bool, err error) {
	const maxRunBytes = 1 << 20
	info, err := f.Stat()
	if err != nil {
		return false, err
	}
	slices.SortFunc(records, func(a, b journal.Record) int { return cmp.Compare(a.Position, b.Position) })
	var run []byte
	for size := info.Size(); len(records) > 0; {
		start := records[0].Position
		if start > size {
			return true, nil
		}
		run = run[:0]
		for len(records) > 0 && records[0].Position == start+int64(len(run)) && len(run) < maxRunBytes {
			run, records = append(run, records[0].Data...), records[1:]
		}
		if err := vfs.WriteAt(f, run, start); err != nil {
			return false, err
		}
		size = max(size, start+int64(len(run)))
	}
	return false, nil
}
