package sim

import (
	"time"

	"millrace/protocol/batch"
	"millrace/replication/follower"
	"millrace/replication/raftlog"
)

// mustSync reports whether the replica's copy of its last entries counts only once it is synced.
func (r *replica) mustSync() bool {
	integrity := r.integrity()
	if r.node.release {
		integrity = raftlog.Intact // the release does not sync for being damaged
	}
	return (r.world.scenario.FlushEach || r.syncOnly.MustSync(integrity)) && len(r.disk.batches) > r.synced
}

func (r *replica) wantsSyncOnly() bool {
	s := &r.world.scenario
	return s.FlushEach || !r.node.release && follower.WantsSyncOnly(r.view().Members(), r.peers, s.SkipUnreplicatedSync)
}

func (r *replica) syncOnlyNeedsPass() bool {
	return !r.view().Uninitialized() && r.syncOnly.NeedsPass(r.wantsSyncOnly(), r.record.SyncOnly, r.integrity())
}

func (r *replica) hurrySyncOnly() {
	if r.syncOnlyNeedsPass() {
		r.hurryPass()
	}
}

func (r *replica) hurryPass() { r.passTimer.within(0) }

func (r *replica) changedSinceCheckpoint() bool {
	return r.applied.Index != r.checkpoint.Index || pointAt(len(r.disk.batches)) != r.record.Synced.End
}

// schedulePass follows each of the replica's events. It stands for the node's tickers, which skip an idle replica.
func (r *replica) schedulePass() {
	switch {
	case r.passing:
	case r.syncOnlyNeedsPass():
		r.passTimer.within(time.Second)
	case r.changedSinceCheckpoint():
		r.passTimer.within(r.world.syncInterval)
	}
}

// maintain runs a sync pass, if there is anything for it to do.
func (r *replica) maintain() {
	if r.passing {
		r.passAgain = true
		return
	}
	if !r.changedSinceCheckpoint() && !r.syncOnlyNeedsPass() {
		return
	}
	r.passing = true
	r.lifeMu.lock(func() {
		r.pass(func() {
			r.lifeMu.unlock(r)
			if r.passAgain {
				r.hurryPass()
			}
			r.passing, r.passAgain = false, false
		})
	})
}

// pass syncs the log, stores the applied state, and compacts the log.
func (r *replica) pass(done func()) {
	w, wanted := r.world, r.wantsSyncOnly()
	syncOnly := r.syncOnly.BeginPass(wanted, r.integrity())
	saved := r.applied
	saved.Start = max(saved.Start, min(r.follower.LeaderStart, saved.End.Offset))
	if w.mishap(w.scenario.Retention) {
		saved.Start = max(saved.Start, saved.End.Offset-batch.Offset(w.random.IntN(3)))
	}
	r.syncMu.lock(func() {
		r.syncLog(func() {
			history := w.scenario.MetaHistory
			if r.view().Members().Single() {
				history = 0
			}
			kept := r.record.Meta.Since(pointAt(int(saved.Start))).Bounded(saved.Index, history)
			if kept[0].Index > r.record.Meta[0].Index {
				w.counts[Compactions]++
			}
			if syncOnly != r.record.SyncOnly {
				r.tracef("queues a record with syncOnly=%v", syncOnly)
				w.provoke(r.node)
			}
			r.record.Synced.End, r.record.Meta, r.record.SyncOnly, r.checkpoint = pointAt(r.synced), kept, syncOnly, saved
			r.writeRecord(func() {
				r.syncOnly.EndPass(wanted)
				r.applied.Start = max(r.applied.Start, saved.Start)
				done()
			})
			r.syncMu.unlock(r)
		})
	})
}
