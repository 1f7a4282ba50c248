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
	if r.node.version2 {
		integrity = raftlog.Intact // the release does not sync for being damaged
	}
	return (r.world.scenario.FlushEach || r.syncOnly.MustSync(integrity)) && len(r.disk.batches) > r.synced
}

func (r *replica) wantsSyncOnly() bool {
	s := &r.world.scenario
	return s.FlushEach || !r.node.version2 && follower.WantsSyncOnly(r.view().Members(), r.peers, s.SkipUnreplicatedSync)
}

func (r *replica) syncOnlyNeedsPass() bool {
	return !r.view().Uninitialized() && r.syncOnly.NeedsPass(r.wantsSyncOnly(), r.record.SyncOnly, r.integrity())
}

func (r *replica) updateSyncOnly() {
	if r.syncOnlyNeedsPass() {
		r.passes.now()
	}
}

// syncPasses runs a replica's sync passes, one at a time.
type syncPasses struct {
	r              *replica
	timer          timer
	running, again bool
}

func (p *syncPasses) now() { p.timer.within(0) }

func (p *syncPasses) changedSinceCheckpoint() bool {
	return p.r.applied.Index != p.r.checkpoint.Index || pointAt(len(p.r.disk.batches)) != p.r.record.Synced.End
}

// schedule follows each of the replica's events. It stands for the node's tickers, which skip an idle replica.
func (p *syncPasses) schedule() {
	switch {
	case p.running:
	case p.r.syncOnlyNeedsPass():
		p.timer.within(time.Second)
	case p.changedSinceCheckpoint():
		p.timer.within(p.r.world.syncInterval)
	}
}

// maintain runs a sync pass, if there is anything for it to do.
func (p *syncPasses) maintain() {
	if p.running {
		p.again = true
		return
	}
	if !p.changedSinceCheckpoint() && !p.r.syncOnlyNeedsPass() {
		return
	}
	p.running = true
	p.r.lifeMu.lock(func() {
		p.pass(func() {
			p.r.lifeMu.unlock(p.r)
			if p.again {
				p.now()
			}
			p.running, p.again = false, false
		})
	})
}

// pass syncs the log, stores the applied state, and compacts the log.
func (p *syncPasses) pass(done func()) {
	w, wanted := p.r.world, p.r.wantsSyncOnly()
	syncOnly := p.r.syncOnly.BeginPass(wanted, p.r.integrity())
	saved := p.r.applied
	saved.Start = max(saved.Start, min(p.r.follower.LeaderStart, saved.End.Offset))
	if w.faultChance(w.scenario.Retention) {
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
