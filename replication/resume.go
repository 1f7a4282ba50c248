package replication

import "millrace/replication/tracker"

// suspendLocked steps down, and leaves the replica free to go on leading in the same term. The coordinators and the
// controller take a new term as their sign to reload, so their partitions are elected anew.
func (r *Replica) suspendLocked() {
	if l := r.mu.leader; l != nil && !r.options.Essential {
		r.mu.suspendedTerm = l.Term
	}
	r.stepDownLocked()
}

// resumeLeadership makes the replica the leader of its term again.
func (r *Replica) resumeLeadership() {
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	wantedLocked := func() bool {
		return r.mu.joined && !r.mu.closed && r.mu.storageErr == nil && r.mu.raft == nil && r.factsLocked().MayResume()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if wantedLocked() && r.mu.ResumableTerm != 0 { // which a crash after the next append would make untrue
		r.mu.Unlock()
		_ = r.syncAndSave(func() { r.mu.ResumableTerm = 0 }) // a failure has stopped the replica
		r.mu.Lock()
	}
	if !wantedLocked() {
		r.scheduleCheckLocked(retryInterval / 100)
		return
	}
	l := r.leadLocked(tracker.Resume)
	l.Stored(l.First, r.mustSyncLocked())
	l.Synced(r.syncedIndexLocked())
	l.advanceLocked()
	l.wakeSenders()
}

// storeSuspension is the last that a replica stores at a clean stop. A restart forgets which tombstones have gone and
// which transactions have been synced, and a new term is what tells a backup or a producer's next batch so.
func (r *Replica) storeSuspension() error {
	r.mu.Lock()
	status, term := r.statusLocked(), uint64(0)
	if r.factsLocked().MayResume() && r.mu.purged == 0 && status.Stable == status.End {
		term = r.mu.Term
	}
	stands := r.mu.storageErr != nil || r.mu.ResumableTerm == term || term == 0 && r.mu.ResumableTerm != r.mu.Term
	r.mu.Unlock()
	if stands {
		return nil
	}
	return r.syncAndSave(func() { r.mu.ResumableTerm = term })
}
