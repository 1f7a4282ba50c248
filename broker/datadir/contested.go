package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"millrace/internal/vfs"
)

const contestedFile = "contested"

// Contest records that another cluster counts this node as its member, so that the node refuses to start again. It
// returns the error with which the node stops.
func (d *Dir) Contest(why string) error {
	if err := vfs.Replace(filepath.Join(d.Path, contestedFile), []byte(why+"\n")); err != nil {
		return fmt.Errorf("%s; move %s aside before the node starts again, since this cannot be recorded: %w", why, d.Path, err)
	}
	return d.Contested()
}

// Contested returns the error that Contest recorded, until the operator removes its file.
func (d *Dir) Contested() error {
	path := filepath.Join(d.Path, contestedFile)
	why, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return unusable(err)
	}
	return fmt.Errorf("%s; to rejoin that cluster, move %s aside, which keeps what was written to it, and start the node with --join; "+
		"to go on alone, stop that cluster's nodes and delete %s", strings.TrimSpace(string(why)), d.Path, path)
}

// SetAsideData is the path of data that the node has set aside as a member of a cluster, or empty.
func (d *Dir) SetAsideData() (string, error) {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), asidePrefix) {
			return filepath.Join(d.Path, entry.Name()), nil
		}
	}
	return "", unusable(err)
}
