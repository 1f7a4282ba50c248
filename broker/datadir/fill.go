package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/vfs"
)

// Fill creates a data directory and has fill write its content, for a restore or an import. It refuses a directory that
// is in use or not empty. The identity file is written last, so no broker starts on a partial one. If fill fails, the
// directory is emptied again.
func Fill(path string, node int32, fill func(*Dir) (cluster string, err error)) (err error) {
	d, err := lockedDir(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.lock.Close()) }()
	names, err := d.content()
	if err != nil {
		return err
	}
	if len(names) > 0 {
		return fmt.Errorf("data directory %s is not empty: it holds %q; choose an empty one with --data-dir", d.Path, names[0])
	}
	d.Identity, d.CacheEpoch = Identity{Format: formatWithoutJournal, Node: node, Directory: randomID()}, randomID()
	if d.Cluster, err = fill(d); err == nil {
		err = errors.Join(d.SyncAll(), d.writeStatus(status{CacheEpoch: d.CacheEpoch, Stopped: true}))
	}
	if err == nil {
		err = d.writeIdentity()
	}
	if err != nil {
		names, _ = d.content() // the first error is the one to act on
		for _, name := range names {
			_ = os.RemoveAll(filepath.Join(d.Path, name))
		}
	}
	return err
}

func (d *Dir) content() (names []string, err error) {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return slices.DeleteFunc(names, func(name string) bool { return !isContent(name) }), err
}

// ImportMarker is the file that an import begins with, and removes at its end.
const ImportMarker = "unfinished-import"

// ClearUnfinishedImport empties a directory in which an import was interrupted: one that has ImportMarker and no identity file. Any
// other directory is left as it is.
func ClearUnfinishedImport(path string) error {
	if _, err := os.Stat(filepath.Join(path, ImportMarker)); err != nil {
		return nil // Fill says what is wrong, if anything is
	}
	d, err := lockedDir(path)
	if err != nil {
		return err
	}
	defer func() { _ = d.lock.Close() }()
	names, err := d.content()
	if err != nil || slices.Contains(names, identityFile) || !slices.Contains(names, ImportMarker) {
		return err
	}
	// The marker goes last, so that this too can be interrupted.
	for _, name := range append(slices.DeleteFunc(names, func(name string) bool { return name == ImportMarker }), ImportMarker) {
		if err := vfs.RemoveAll(filepath.Join(d.Path, name)); err != nil {
			return err
		}
	}
	return nil
}
