package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// Fill makes a data directory whose content comes from elsewhere. It refuses one that is in use or not
// empty. The identity is written once fill has returned the cluster's id, so no broker starts on a
// part. If fill fails, the directory is emptied again.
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
	d.Identity, d.Era = Identity{Format: formatWithoutJournal, Node: node, Directory: randomID()}, randomID()
	if d.Cluster, err = fill(d); err == nil {
		err = errors.Join(d.SyncAll(), d.writeStatus(status{Era: d.Era, Stopped: true}))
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
