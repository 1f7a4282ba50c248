package datadir

import (
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/vfs"
)

// Unfill empties a directory in which a Fill was interrupted. It knows one by a file that the Fill
// began with, and by its having no identity. Any other directory is left as it is.
func Unfill(path, marker string) error {
	if _, err := os.Stat(filepath.Join(path, marker)); err != nil {
		return nil // Fill says what is wrong, if anything is
	}
	d, err := lockedDir(path)
	if err != nil {
		return err
	}
	defer func() { _ = d.lock.Close() }()
	names, err := d.content()
	if err != nil || slices.Contains(names, identityFile) || !slices.Contains(names, marker) {
		return err
	}
	// The marker goes last, so that this too can be interrupted.
	for _, name := range append(slices.DeleteFunc(names, func(name string) bool { return name == marker }), marker) {
		if err := vfs.RemoveAll(filepath.Join(d.Path, name)); err != nil {
			return err
		}
	}
	return nil
}
