// Package volume is a node's data directories in use: where the files of replicas lie, which directory a new replica
// gets, the floor of free space, and whether a disk is hung. All methods may run concurrently.
package volume

import (
	"errors"
	"path/filepath"

	"millrace/internal/vfs"
)

const (
	// ControllerGroup cannot be a partition's group, whose name always has a dot.
	ControllerGroup = "controller"

	partitionsDir = "partitions"
	incomingDir   = "incoming"
)

// Directory is a place for segments. Every replica's term and vote stay in the node's own directory,
// so one that loses its segments with a disk is still the same member.
type Directory struct {
	Path       string
	ID         string       // empty for the node's own
	CacheEpoch string       // changes whenever writes that were not synced may have gone
	CacheLost  bool         // it has changed with this start
	SyncFailed func()       // is called when the disk has refused data that the page cache still shows
	Probe      func() error // says whether the disk is still there
	Monitor    *Monitor     // may be nil
}

// PartitionsDir holds a directory for each partition's replica.
func (d Directory) PartitionsDir() string { return filepath.Join(d.Path, partitionsDir) }

// ReplicaDir holds a group's segments.
func (d Directory) ReplicaDir(group string) string {
	if group == ControllerGroup {
		return filepath.Join(d.Path, group)
	}
	return filepath.Join(d.PartitionsDir(), group)
}

// IncomingDir holds a directory for each log that is being received or repaired.
func (d Directory) IncomingDir() string { return filepath.Join(d.Path, incomingDir) }

// IncomingPath is where a group's next log is put together.
func (d Directory) IncomingPath(group string) string { return filepath.Join(d.IncomingDir(), group) }

// MoveIn durably replaces a group's log by the one at its IncomingPath.
func (d Directory) MoveIn(group string) error {
	from, to := d.IncomingPath(group), d.ReplicaDir(group)
	if err := vfs.RemoveAll(to); err != nil {
		return err
	}
	if err := vfs.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(vfs.SyncDir(filepath.Dir(to)), vfs.SyncDir(filepath.Dir(from)))
}
