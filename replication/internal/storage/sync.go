package storage

import (
	"time"

	"millrace/replication/follower"
	"millrace/replication/internal/base"
)

// Flush asks for syncs beyond those of the commit rule and the sync passes. Its zero value asks for none.
type Flush struct {
	// Messages is how many unsynced records make a replica's copy count only once it is synced. With 1,
	// what is committed is on a majority of disks, and the replica is never suspect.
	Messages int64
	// After is how long a record may wait for a sync to begin.
	After time.Duration
}

// SyncedIndexLocked is the last entry on this replica's disk, unless a meta entry is being stored.
func (s *Storage) SyncedIndexLocked() uint64 {
	return s.Meta.SyncedIndex(min(s.Log().Flushed().Ordinal, s.EndLocked().Ordinal))
}

// MustSyncLocked reports whether the replica's copy of its last entries counts only once it is synced.
func (s *Storage) MustSyncLocked() bool {
	limit := s.flush.Messages
	if s.syncOnly.MustSync(s.IntegrityLocked()) {
		limit = 1
	}
	return limit > 0 && int64(s.EndLocked().Offset-s.Log().Flushed().Offset) >= limit
}

// FlushIfDue precedes a follower's acknowledgement. A failure sets Err.
func (s *Storage) FlushIfDue() {
	s.base.Mu.Lock()
	due := s.MustSyncLocked()
	s.base.Mu.Unlock()
	if due {
		_, err := s.Log().Flush()
		_ = s.Fail(err)
	}
}

// SyncAhead is a sync on which nothing depends, and that only saves a later one time.
func (s *Storage) SyncAhead() error {
	_, err := s.Log().Sync()
	return s.FailIfPermanent(err)
}

// flushLaterLocked starts the timer of Flush.After.
func (s *Storage) flushLaterLocked() {
	if s.flush.After <= 0 || s.flushTimer != nil {
		return
	}
	s.flushTimer = time.AfterFunc(s.flush.After, func() {
		s.base.Mu.Lock()
		defer s.base.Mu.Unlock()
		s.flushTimer = nil
		if !s.base.Closed {
			s.base.Background.Go(func() { _ = s.SyncAhead() }) // the next sync pass tries again
		}
	})
}

// wantsSyncOnlyLocked reports whether the replica should acknowledge only what it has synced: see follower.SyncOnly.
// The controller needs no such mode, since it syncs each entry as it stores it.
func (s *Storage) wantsSyncOnlyLocked() bool {
	if s.node.Running.Err() != nil { // to a node that is closing every peer seems down, and a clean stop loses nothing
		return s.SyncOnly
	}
	return !s.base.Controller &&
		(s.flush.Messages == 1 || follower.WantsSyncOnly(s.MembersLocked(), s.PeersLocked(), s.node.SkipUnreplicatedSync))
}

func (s *Storage) syncOnlyNeedsPassLocked() bool {
	return !s.isNewLocked() && !s.ViewLocked().Uninitialized() && s.Err == nil &&
		s.syncOnly.NeedsPass(s.wantsSyncOnlyLocked(), s.SyncOnly, s.IntegrityLocked())
}

// UpdateSyncOnlyLocked asks for a sync pass now if the replica must become sync-only, or stop being so.
func (s *Storage) UpdateSyncOnlyLocked() {
	if s.syncOnlyNeedsPassLocked() {
		base.Signal(s.Dir.SyncNow)
	}
}
