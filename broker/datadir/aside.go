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

// Disown durably has the next OpenSet move each directory's content into a subdirectory, whose name
// it returns, and begin as a new member.
func (s *Set) Disown() (string, error) {
	s.Aside = asidePrefix + time.Now().UTC().Format("20060102T150405Z") + "-" + s.Directory
	return s.Aside, s.writeIdentity()
}

// setAside may be repeated, since the identity goes last. What it leaves is a whole data directory.
func (d *Dir) setAside(name string) error {
	aside := &Dir{Identity: d.Identity, Path: filepath.Join(d.Path, name)}
	aside.Aside = ""
	if err := makeDurably(aside.Path); err != nil {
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

// carryOutDisowning takes the node's own directory last, since that holds the order.
func carryOutDisowning(own string, others []string, node int32) error {
	id, err := readIdentity(own)
	if err != nil || id.Aside == "" || id.Node != node || id.Format > Format {
		return nil // opening it says what is wrong
	}
	for _, path := range append(others, own) {
		d := &Dir{Path: path}
		if d.Identity, err = readIdentity(path); err != nil || path != own && d.Home != id.Directory {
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
