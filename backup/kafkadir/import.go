package kafkadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"millrace/backup"
	"millrace/broker/datadir"
	"millrace/broker/metadata"
	"millrace/internal/vfs"
	"millrace/replication/offline"
)

// Fill is datadir.Fill for an import. It refuses a place inside the source, and first clears away
// what an interrupted import has left.
func (s *Source) Fill(path string, node int32, fill func(*datadir.Dir) (cluster string, err error)) error {
	path, err := resolve(path)
	if err != nil {
		return err
	}
	for _, d := range s.dirs {
		if within(path, d.path) || within(d.path, path) {
			return fmt.Errorf("data directory %s and Kafka's %s overlap, and an import never changes its source; "+
				"choose another with --data-dir", path, d.path)
		}
	}
	marker := filepath.Join(path, datadir.ImportMarker)
	if err := datadir.ClearUnfinishedImport(path); err != nil {
		return err
	}
	err = datadir.Fill(path, node, func(d *datadir.Dir) (string, error) {
		if err := errors.Join(vfs.WriteFile(marker, nil), vfs.SyncDir(path)); err != nil {
			return "", err
		}
		return fill(d)
	})
	if err != nil {
		return err
	}
	return errors.Join(vfs.Remove(marker), vfs.SyncDir(path))
}

// resolve follows the links in a path whose end may not exist.
func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		resolved, err = resolve(filepath.Dir(path))
		resolved = filepath.Join(resolved, filepath.Base(path))
	}
	return resolved, err
}

func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// Import copies what Preflight found into a directory that Fill has locked, and returns the new cluster's id.
func (s *Source) Import(d *datadir.Dir, progress *backup.Progress) (cluster string, err error) {
	var needed int64
	for _, p := range s.partitions {
		needed += p.expected.bytes
	}
	if free, _, err := vfs.Space(d.Path); err == nil && free < needed {
		return "", fmt.Errorf("the records take %s, and %s has %s free", humanize.IBytes(uint64(needed)), d.Path, humanize.IBytes(uint64(free)))
	}
	cluster, err = backup.Build(d, s.State, progress, func(t *metadata.Topic, number int32) (offline.Import, error) {
		return s.partitions[partitionName(t.Name, number)].records(s.compacted(t), progress), nil
	})
	for _, dir := range s.dirs {
		if err := dir.checkStopped(); err != nil {
			return "", err
		}
	}
	return cluster, err
}
