package vfs

import (
	"errors"
	"io/fs"
	"os"
)

// Mkdir makes a directory unless it exists. It makes no parent, since a missing one may be a disk that has gone.
func Mkdir(path string) error {
	return Change{Verb: OpMkdir, Path: path}.make(func() error {
		err := os.Mkdir(path, DirMode)
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
		return err
	})
}
