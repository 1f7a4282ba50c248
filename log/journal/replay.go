package journal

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
)

// Replayer writes the records of earlier runs into their files, the targets. A record's key is the path of a marker
// file, relative to the journal's directory, and the record is applied only while that file exists. A marker lies
// beside its target. The zero value has nothing to replay.
type Replayer struct {
	dir   string
	files []string // of earlier runs; they stay until every target has its records
	mu    struct {
		sync.Mutex
		unfinished map[string][]markedRecords // by the target's directory
		gaps       map[string][]string        // likewise: the markers of records that damage keeps from being applied
		restored   map[string]int64           // by the target's path: where its replayed records end
	}
}

// markedRecords are those of one marker.
type markedRecords struct {
	marker, target string // paths
	records        []Record
	unavailable    error // set by Block: the records are only in the running journal
}

// Replay applies the journal files in a directory, to so many targets at a time. targetOf gives a key's target, or
// false for a key to ignore. Replay fails only if the journal does: a target that cannot be written is left to Finish.
func Replay(dir string, parallel int, targetOf func(key string) (path string, ok bool)) (*Replayer, error) {
	r := &Replayer{dir: dir}
	r.mu.unfinished, r.mu.gaps, r.mu.restored = map[string][]markedRecords{}, map[string][]string{}, map[string]int64{}
	var err error
	if r.files, err = Files(dir); err != nil {
		return nil, err
	}
	byKey := map[string][]Record{}
	for _, path := range r.files {
		records, err := read(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the journal, which may hold acknowledged records: %w", err)
		}
		for _, record := range records {
			byKey[record.Key] = append(byKey[record.Key], record)
		}
	}
	var all errgroup.Group
	all.SetLimit(parallel)
	for key, records := range byKey {
		if target, ok := targetOf(key); ok {
			all.Go(func() error {
				_ = r.apply(markedRecords{marker: filepath.Join(dir, key), target: target, records: records}) // Finish tries again
				return nil
			})
		}
	}
	_ = all.Wait()
	return r, r.RemoveFiles()
}

// RetryAll tries again the targets that Replay could not write, and then calls RemoveFiles.
func (r *Replayer) RetryAll() error {
	for _, dir := range slices.Collect(maps.Keys(r.mu.unfinished)) {
		if err := r.retry(dir); err != nil {
			return err
		}
	}
	return r.RemoveFiles()
}

// apply notes the records as unfinished if it fails.
func (r *Replayer) apply(m markedRecords) error {
	end, gap, err := m.apply()
	if err != nil {
		r.postpone(m)
		return fmt.Errorf("cannot restore the records that the journal holds for %s: %w", m.target, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if end > r.mu.restored[m.target] {
		r.mu.restored[m.target] = end
	}
	if gap {
		dir := filepath.Dir(m.marker)
		r.mu.gaps[dir] = append(r.mu.gaps[dir], m.marker)
	}
	return nil
}

// TakeRestored is where the replayed records of a target end, or zero. All before that was durable. It answers once.
func (r *Replayer) TakeRestored(target string) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	target = filepath.Clean(target)
	defer delete(r.mu.restored, target)
	return r.mu.restored[target]
}

// Block makes Finish fail for a target whose records are durable only in the running journal.
func (r *Replayer) Block(marker, target string, cause error) {
	r.postpone(markedRecords{marker: marker, target: target, unavailable: cause})
}

func (r *Replayer) postpone(m markedRecords) {
	r.mu.Lock()
	defer r.mu.Unlock()
	dir := filepath.Dir(m.marker)
	r.mu.unfinished[dir] = append(r.mu.unfinished[dir], m)
}

func (r *Replayer) retry(dir string) (err error) {
	r.mu.Lock()
	unfinished := r.mu.unfinished[dir]
	delete(r.mu.unfinished, dir)
	r.mu.Unlock()
	for _, m := range unfinished {
		err = errors.Join(err, r.apply(m))
	}
	return err
}

// Finish must succeed before the targets in a directory are used. It calls onGap if damage has lost them durable records.
func (r *Replayer) Finish(dir string, onGap func() error) error {
	dir = filepath.Clean(dir)
	err := r.retry(dir)
	r.mu.Lock()
	markers := r.mu.gaps[dir]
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
	if err := errors.Join(err, vfs.SyncDir(dir)); err != nil { // before new bytes take the place of the lost ones
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.mu.gaps, dir)
	return nil
}

// RemoveFiles removes the replayed journal files, unless a target has yet to get its records or to report a gap.
func (r *Replayer) RemoveFiles() (err error) {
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

// apply makes the records durable in their target, and then removes the marker unless there is a gap.
// It returns where they end.
func (m markedRecords) apply() (end int64, gap bool, err error) {
	_, err = os.Stat(m.marker)
	if err == nil && m.unavailable != nil {
		return 0, false, m.unavailable
	}
	var f *os.File
	if err == nil {
		f, err = vfs.OpenFile(m.target, os.O_WRONLY)
	}
	if errors.Is(err, fs.ErrNotExist) { // the records were withdrawn, or the target was deleted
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
		vfs.Evict(f) // or the next try would trust pages that the kernel failed to write
	}
	return err
}

// writeRecords writes even what the file seems to have, since after a failed sync the page cache holds more than the
// disk. It stops at a record that lies past the file's end: all before a record was durable, so that is damage.
func writeRecords(f *os.File, records []Record) (gap bool, err error) {
	const maxRunBytes = 1 << 20
	info, err := f.Stat()
	if err != nil {
		return false, err
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Position, b.Position) })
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
