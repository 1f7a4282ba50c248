package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/vfs"
	"millrace/log"
)

// LockOffline locks a stopped node's directories until Release. It writes to them only to replay the journal of an unclean
// stop, without which the segments may lack acknowledged records.
func LockOffline(paths []string) (*Set, error) {
	home, err := findHome(paths)
	if err != nil {
		return nil, err
	}
	s := new(Set)
	if s.Dir, err = lockOffline(paths[home], ""); err != nil {
		return nil, err
	}
	for _, path := range slices.Delete(slices.Clone(paths), home, home+1) {
		d, err := lockOffline(path, s.Directory)
		if err != nil {
			s.Release()
			return nil, err
		}
		s.More = append(s.More, d)
	}
	for _, d := range s.All() {
		if err := log.ReplayJournal(d.Path); err != nil {
			s.Release()
			return nil, fmt.Errorf("data directory %s was not stopped cleanly, and its journal must be replayed first: %w", d.Path, err)
		}
	}
	return s, nil
}

func lockOffline(path, home string) (*Dir, error) {
	d := &Dir{Path: path}
	data, err := os.ReadFile(filepath.Join(path, identityFile))
	if err != nil {
		return nil, fmt.Errorf("%s is not a data directory: %w; give one with --data-dir", path, err)
	}
	if err := d.decodeIdentity(data); err != nil {
		return nil, err
	}
	if d.Home != home {
		return nil, fmt.Errorf("data directory %s belongs with another set of directories", path)
	}
	if d.lock, err = vfs.LockDir(path); errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("data directory %s is in use; stop its broker first", path)
	}
	return d, err
}

// Release unlocks the directories that LockOffline has locked.
func (s *Set) Release() {
	for _, d := range s.All() {
		_ = d.lock.Close() // nothing was written through it
	}
}
