package datadir

import (
	"os"
	"path/filepath"
)

// InUse reports whether a node has claimed the directory, now or in an earlier run.
func InUse(path string) bool {
	_, err := os.Stat(filepath.Join(path, identityFile))
	return err == nil
}
