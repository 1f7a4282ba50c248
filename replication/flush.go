package replication

import (
	"errors"
	"time"

	"millrace/log"
	"millrace/log/compact"
	"millrace/replication/follower"
	"millrace/replication/wire"
)

// Flush asks for syncs beyond those of the commit rule and the background. Its zero value asks for none.
type Flush struct {
	// Messages is how many unsynced records make a replica's copy count only once it is synced. With 1,
	// what is committed is on a majority of disks, and the replica is never suspect.
	Messages int64
	// After is how long a record may wait for a sync to begin.
	After time.Duration
}

// Tune changes a running replica's settings.
func (r *Replica) Tune(limits log.Limits, retention log.Retention, flush Flush) {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.log().SetLimits(limits)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.options.Limits, r.options.Retention, r.mu.flush, r.mu.forcePass = limits, retention, flush, true
	r.markActive()
	r.hurrySyncOnlyLocked()
}

// CompactBy changes a running replica's policy. Nil ends compaction.
func (r *Replica) CompactBy(policy *compact.Policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.options.Compaction = policy
}

// syncedIndexLocked is the last entry on this replica's disk, unless a meta entry is being stored.
func (r *Replica) syncedIndexLocked() uint64 {
	return r.mu.Meta.SyncedIndex(min(r.log().Flushed().Ordinal, r.endLocked().Ordinal))
}

// mustSyncLocked reports whether the replica's copy of its last entries counts only once it is synced.
func (r *Replica) mustSyncLocked() bool {
	limit := r.mu.flush.Messages
	if r.mu.syncOnly.MustSync(r.integrityLocked()) {
		limit = 1
	}
	return limit > 0 && int64(r.endLocked().Offset-r.log().Flushed().Offset) >= limit
}

// wantsSyncOnlyLocked is false for the controller, which syncs each entry as it stores it.
func (r *Replica) wantsSyncOnlyLocked() bool {
	if r.node.checks.ctx.Err() != nil { // to a node that is closing every peer seems down, and a clean stop loses nothing
		return r.mu.SyncOnly
	}
	return !r.options.controller &&
		(r.mu.flush.Messages == 1 || follower.WantsSyncOnly(r.membersLocked(), r.peersLocked(), r.node.options.SkipUnreplicatedSync))
}

func (r *Replica) syncOnlyNeedsPassLocked() bool {
	return !r.isNewLocked() && !r.uninitializedLocked() && r.mu.storageErr == nil &&
		r.mu.syncOnly.NeedsPass(r.wantsSyncOnlyLocked(), r.mu.SyncOnly, r.integrityLocked())
}

// hurrySyncOnlyLocked asks for a sync pass now if the replica must become sync-only, or stop being so.
func (r *Replica) hurrySyncOnlyLocked() {
	if r.syncOnlyNeedsPassLocked() {
		signal(r.volume.hurry)
	}
}

// flushIfDue runs before a follower's acknowledgement.
func (r *Replica) flushIfDue() {
	r.mu.Lock()
	due := r.mustSyncLocked()
	r.mu.Unlock()
	if due {
		_, err := r.log().Flush()
		_ = r.fail(err) // the caller sees storageErr
	}
}

// flushForLeader runs beside the appends.
func (r *Replica) flushForLeader(request wire.Call) (wire.Answer, error) {
	if _, err := r.log().Flush(); err != nil {
		return wire.Answer{}, r.failIfForGood(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return wire.Answer{Granted: follower.HasSynced(r.viewLocked(), r.mu.Term, r.syncedIndexLocked(), request)}, r.mu.storageErr
}

// syncAhead is a sync that nothing depends on.
func (r *Replica) syncAhead() error {
	_, err := r.log().Sync()
	return r.failIfForGood(err)
}

// failIfForGood leaves the replica in its group after an error that is worth another try.
func (r *Replica) failIfForGood(err error) error {
	if errors.Is(err, log.ErrFailed) {
		return r.fail(err)
	}
	return err
}

// flushLaterLocked follows an append.
func (r *Replica) flushLaterLocked() {
	if r.mu.flush.After <= 0 || r.mu.flushTimer != nil {
		return
	}
	r.mu.flushTimer = time.AfterFunc(r.mu.flush.After, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.mu.flushTimer = nil
		if !r.mu.closed {
			r.background.Go(func() { _ = r.syncAhead() }) // the background sync tries again
		}
	})
}
