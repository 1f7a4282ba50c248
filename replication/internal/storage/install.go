package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/log"
	"millrace/replication/follower"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
	"millrace/replication/volume"
	"millrace/replication/wire"
)

// BeginSnapshot returns the applied state for a snapshot, and keeps the segments as they are until EndSnapshotLocked.
func (s *Storage) BeginSnapshot() raftlog.Checkpoint {
	s.base.SwapMu.Lock()
	s.base.Mu.Lock()
	applied, encode := s.Applied, s.Machine.Snapshot()
	s.snapshots++
	s.base.SetActiveLocked(true)
	s.base.Mu.Unlock()
	s.base.SwapMu.Unlock()
	return raftlog.Checkpoint{Applied: applied, Machine: encode()}
}

// EndSnapshotLocked undoes BeginSnapshot.
func (s *Storage) EndSnapshotLocked() { s.snapshots-- }

// PrepareInstallLocked returns the function that makes a downloaded log the replica's, which is called without Mu.
// synced is that log's extent. Both steps need LifeMu, and the replica must be out of its group.
func (s *Storage) PrepareInstallLocked(header wire.SnapshotHeader, synced log.Extent) (install func() error) {
	stored, saved := s.Record, header.Checkpoint
	if follower.SnapshotDropsEntries(s.ViewLocked(), header) {
		stored.MarkDamaged()
	}
	saved.End = synced.End // compaction may have left fewer batches than the leader has counted
	stored.Term, stored.Synced, stored.Incoming, stored.Committed, stored.Damaged = header.Term, synced, true, 0, nil
	stored.Meta = raftlog.MetaEntries{{Index: saved.Index, Term: saved.Term, Before: saved.End}}
	s.Quarantined = nil
	return func() error {
		if err := s.replace(stored, saved); err != nil {
			return s.Fail(fmt.Errorf("%w: %w", log.ErrFailed, err))
		}
		return nil
	}
}

// replace decides an install by storing its record. After a crash, FinishInstalls does the rest.
func (s *Storage) replace(stored raftlog.Record, saved raftlog.Checkpoint) error {
	s.base.SyncMu.Lock()
	defer s.base.SyncMu.Unlock()
	_ = s.Log().Close() // its files are about to go
	if err := s.node.DB.PutReplica(s.base.Group, stored, saved).Wait(); err != nil {
		return err
	}
	s.base.Mu.Lock()
	s.unstored = false
	s.base.Mu.Unlock()
	if err := s.Dir.MoveIn(s.base.Group); err != nil {
		return err
	}
	return s.recover(stored, saved, false)
}

// FinishInstalls completes the installs that the last run had decided in a directory, and deletes its other downloads.
func (n *Node) FinishInstalls(v *volume.Volume) error {
	entries, err := os.ReadDir(v.IncomingDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		data, readErr := n.DB.Get(statedb.RecordKey(entry.Name()))
		if readErr != nil {
			return readErr
		}
		stored, _ := sealed.Decode[raftlog.Record](data) // opening the replica reports a damaged record
		if stored.Incoming && stored.Volume == v.ID {
			err = errors.Join(err, v.MoveIn(entry.Name()))
		} else {
			err = errors.Join(err, vfs.RemoveAll(v.IncomingPath(entry.Name())))
		}
	}
	return err
}
