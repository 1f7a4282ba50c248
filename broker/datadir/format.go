package datadir

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"millrace/internal/vfs"
	"millrace/log/journal"
)

const (
	// Format is the version of everything in a data directory that is in use, or was not closed.
	Format = 3
	// formatWithoutJournal differs from Format only in that the segments hold every record. A release that knows no
	// journal may open such a directory, so a broker that has stopped cleanly can be rolled back.
	formatWithoutJournal = 2
)

// setFormat durably changes the identity's format. Where only that digit changes, it is overwritten in place, which
// works on a full disk.
func (d *Dir) setFormat(format int) error {
	path := filepath.Join(d.Path, identityFile)
	stored, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before := d.encode()
	d.Format = format
	if string(stored) != string(before) {
		return d.writeIdentity()
	}
	f, err := vfs.OpenFile(path, os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(vfs.WriteAt(f, d.encode(), 0), vfs.Datasync(f), f.Close())
}

// AllowRollback says whether Close may leave the directory in the format of the last release. Until it is called, only a
// directory that was new, or in that format, is left so.
func (d *Dir) AllowRollback(allowed bool) { d.rollback = allowed }

// lowerFormat marks the directory as readable by the last release, unless a journal may hold acknowledged records.
func (d *Dir) lowerFormat() error {
	files, err := journal.Files(d.Path)
	if err != nil || len(files) > 0 || !d.rollback {
		return err
	}
	return d.setFormat(formatWithoutJournal)
}

func (id Identity) encode() []byte {
	data, _ := json.MarshalIndent(id, "", "  ") // numbers and strings cannot fail
	return append(data, '\n')
}
