package sim

import (
	"slices"

	"millrace/replication/raftlog"
)

// storeBatches writes to the page cache.
func (r *replica) storeBatches(batches ...raftlog.EntryID) {
	for _, id := range batches {
		r.disk.batches = append(r.disk.batches, id)
		r.world.observer.appended(r, id, nil)
	}
	r.leader.wakeSenders()
}

// storeMeta syncs the batches that precede a meta entry, and then writes the record with it.
func (r *replica) storeMeta(e raftlog.MetaEntry, then func()) {
	r.syncMu.lock(func() {
		r.syncLog(func() {
			e.Before = pointAt(len(r.disk.batches))
			r.record.Synced.End, r.record.Meta = e.Before, append(slices.Clip(r.record.Meta), e)
			r.world.observer.appended(r, raftlog.EntryID{Index: e.Index, Term: e.Term}, &e)
			if l := r.leader; l != nil {
				r.record.CacheEpoch = r.disk.cacheEpoch
				if e.Members != nil {
					l.followMembers()
				}
				l.wakeSenders()
			}
			r.world.provoke(r.node)
			r.writeRecord(func() {
				r.syncMu.unlock(r)
				then()
			})
		})
	})
}

// truncateFrom removes a suffix of the log in steps, from its end.
func (r *replica) truncateFrom(from uint64, then func()) {
	r.tracef("truncates from %d", from)
	r.world.counts[Truncations]++
	r.world.provoke(r.node)
	var step func()
	step = func() {
		last := r.record.Meta.Last()
		keep := int(last.Before.Ordinal) + int(max(from, last.Index+1)-last.Index-1)
		r.record.Synced.End = pointAt(min(keep, r.synced))
		r.writeRecord(func() {
			r.disk.truncate(keep)
			r.synced = min(r.synced, keep)
			if last.Index >= from {
				r.record.Meta = r.record.Meta[:len(r.record.Meta)-1]
			}
			r.world.observer.logChanged(r.node)
			if last.Index >= from {
				r.writeRecord(step)
				return
			}
			r.syncMu.unlock(r)
			then()
		})
	}
	r.syncMu.lock(step)
}
