package datadir

import (
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/vfs"
)

// ImportMarker is the file that an import begins with, and removes at its end.
const ImportMarker = "unfinished-import"

// Unfill empties a directory in which an import was interrupted. It knows one by its having
// ImportMarker and no identity. Any other directory is left as it is.
func Unfill(path string) error {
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
