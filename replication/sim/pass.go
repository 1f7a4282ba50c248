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
		r.passes.hurryPass()
	}
}

// syncPasses runs a replica's sync passes, one at a time.
type syncPasses struct {
	r                  *replica
	passTimer          timer
	passing, passAgain bool
}

func (p *syncPasses) hurryPass() { p.passTimer.within(0) }

func (p *syncPasses) changedSinceCheckpoint() bool {
	return p.r.applied.Index != p.r.checkpoint.Index || pointAt(len(p.r.disk.batches)) != p.r.record.Synced.End
}

// schedulePass follows each of the replica's events. It stands for the node's tickers, which skip an idle replica.
func (p *syncPasses) schedulePass() {
	switch {
	case p.passing:
	case p.r.syncOnlyNeedsPass():
		p.passTimer.within(time.Second)
	case p.changedSinceCheckpoint():
		p.passTimer.within(p.r.world.syncInterval)
	}
}

// maintain runs a sync pass, if there is anything for it to do.
func (p *syncPasses) maintain() {
	if p.passing {
		p.passAgain = true
		return
	}
	if !p.changedSinceCheckpoint() && !p.r.syncOnlyNeedsPass() {
		return
	}
	p.passing = true
	p.r.lifeMu.lock(func() {
		p.pass(func() {
			p.r.lifeMu.unlock(p.r)
			if p.passAgain {
				p.hurryPass()
			}
			p.passing, p.passAgain = false, false
		})
	})
}

// pass syncs the log, stores the applied state, and compacts the log.
func (p *syncPasses) pass(done func()) {
	w, wanted := p.r.world, p.r.wantsSyncOnly()
	syncOnly := p.r.syncOnly.BeginPass(wanted, p.r.integrity())
	saved := p.r.applied
	saved.Start = max(saved.Start, min(p.r.follower.LeaderStart, saved.End.Offset))
	if w.mishap(w.scenario.Retention) {
		saved.Start = max(saved.Start, saved.End.Offset-batch.Offset(w.random.IntN(3)))
	}
	p.r.syncMu.lock(func() {
		p.r.syncLog(func() {
			history := w.scenario.MetaHistory
			if p.r.view().Members().Single() {
				history = 0
			}
			kept := p.r.record.Meta.Since(pointAt(int(saved.Start))).Bounded(saved.Index, history)
			if kept[0].Index > p.r.record.Meta[0].Index {
				w.counts[Compactions]++
			}
			if syncOnly != p.r.record.SyncOnly {
				p.r.tracef("queues a record with syncOnly=%v", syncOnly)
				w.provoke(p.r.node)
			}
			p.r.record.Synced.End, p.r.record.Meta, p.r.record.SyncOnly, p.r.checkpoint = pointAt(p.r.synced), kept, syncOnly, saved
			p.r.writeRecord(func() {
				p.r.syncOnly.EndPass(wanted)
				p.r.applied.Start = max(p.r.applied.Start, saved.Start)
				done()
			})
			p.r.syncMu.unlock(p.r)
		})
	})
}
