package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"millrace/internal/vfs"
)

const asidePrefix = "set-aside-"

// isContent is false for what may lie in a directory that counts as empty.
func isContent(name string) bool {
	return name != "lost+found" && name != identityFile+vfs.TempSuffix && !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, asidePrefix)
}

// ScheduleSetAside durably orders the next OpenSet to move each directory's content into a subdirectory, and so to start the node
// as a new member. It returns the subdirectory's name.
func (s *Set) ScheduleSetAside() (string, error) {
	s.Aside = asidePrefix + time.Now().UTC().Format("20060102T150405Z") + "-" + s.Directory
	return s.Aside, s.writeIdentity()
}

// setAside moves the directory's content into a subdirectory, which is then a complete data directory itself. It can be
// repeated after a crash, because the identity file is removed last.
func (d *Dir) setAside(name string) error {
	aside := &Dir{Identity: d.Identity, Path: filepath.Join(d.Path, name)}
	aside.Aside = ""
	if err := mkdirSynced(aside.Path); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		if name := entry.Name(); isContent(name) && name != identityFile {
			err = errors.Join(err, os.Rename(filepath.Join(d.Path, name), filepath.Join(aside.Path, name)))
		}
	}
	if err := errors.Join(err, aside.writeIdentity(), vfs.SyncDir(d.Path)); err != nil {
		return err
	}
	return errors.Join(os.Remove(filepath.Join(d.Path, identityFile)), vfs.SyncDir(d.Path))
}

// finishSetAside carries out the order of ScheduleSetAside, if there is one. The home directory holds the order, so it goes last.
func finishSetAside(home string, others []string, node int32) error {
	id, err := readIdentity(home)
	if err != nil || id.Aside == "" || id.Node != node || id.Format > Format {
		return nil // opening it says what is wrong
	}
	for _, path := range append(others, home) {
		d := &Dir{Path: path}
		if d.Identity, err = readIdentity(path); err != nil || path != home && d.Home != id.Directory {
			continue
		}
		if err = d.takeLock(); err == nil {
			err = errors.Join(d.setAside(id.Aside), d.lock.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
