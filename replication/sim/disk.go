package sim

import (
	"slices"
	"strconv"
	"time"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/witness"
)

// disk is a data directory together with its page cache. It outlives the processes that use it.
type disk struct {
	member     membership.Member
	number     int // among all disks of the history
	cacheEpoch string
	hungUntil  time.Duration

	// batches are by ordinal, and have one record each. Those that retention has deleted stay, and are never sent.
	batches []raftlog.EntryID
	synced  int // how many of them a power cut leaves

	stored       state
	queued       []state // writes of the record that are under way, oldest first
	queueEmptyAt time.Duration

	witness       witness.State
	witnessQueued *witness.State // a write that is under way
}

// state is what a replica keeps in state.db.
type state struct {
	record     raftlog.Record
	checkpoint raftlog.Applied
}

func (w *world) newDisk(id membership.NodeID) *disk {
	number := len(w.disks)
	d := &disk{member: membership.Member{Node: id, Directory: strconv.Itoa(number)}, number: number, cacheEpoch: "0"}
	d.initialize(membership.Membership{})
	w.disks = append(w.disks, d)
	return d
}

func (d *disk) initialize(members membership.Membership) {
	record, checkpoint := raftlog.Bootstrap(members, d.cacheEpoch)
	d.stored = state{record, checkpoint.Applied}
}

func pointAt(batches int) log.Point {
	return log.Point{Offset: batch.Offset(batches), Ordinal: log.Ordinal(batches)}
}

func (d *disk) truncate(batches int) {
	d.batches, d.synced = d.batches[:batches], min(d.synced, batches)
}

// diskLatency is how long an operation takes that begins now.
func (w *world) diskLatency(d *disk) time.Duration {
	latency := w.between(100*time.Microsecond, 3*time.Millisecond)
	if w.faultChance(w.scenario.SlowDisk) {
		latency = w.anyDuration()
	}
	return latency + max(0, d.hungUntil-w.elapsed)
}

// syncLog syncs the batches that have been written so far, and none that is written meanwhile.
func (r *replica) syncLog(then func()) {
	d, count := r.disk, len(r.disk.batches)
	if count <= r.synced {
		then()
		return
	}
	last := d.batches[count-1]
	r.world.counts[Syncs]++
	r.after(r.world.diskLatency(d), func() {
		for count > len(d.batches) || count > 0 && d.batches[count-1].Term > last.Term {
			count-- // the log has been truncated meanwhile
		}
		d.synced, r.synced = max(d.synced, count), max(r.synced, count)
		r.world.observer.logChanged(r.node)
		if r.world.tracing() {
			r.tracef("has synced %d batches", count)
		}
		then()
	})
}

// writeRecord queues the record and the checkpoint as they are now. then may be nil.
func (r *replica) writeRecord(then func()) {
	w, d := r.world, r.disk
	d.queued = append(d.queued, state{r.record, r.checkpoint})
	d.queueEmptyAt = max(d.queueEmptyAt, w.elapsed+w.diskLatency(d))
	r.after(d.queueEmptyAt-w.elapsed, func() {
		d.stored = d.queued[0]
		d.queued = slices.Delete(d.queued, 0, 1)
		w.observer.logChanged(r.node)
		if then != nil {
			then()
		}
	})
}

// abandonWrites follows the end of a process. Any number of its queued writes have been done, in order.
func (w *world) abandonWrites(d *disk) {
	done := w.random.IntN(len(d.queued) + 1)
	if done > 0 {
		d.stored = d.queued[done-1]
	}
	w.counts[LostRecordWrites] += int64(len(d.queued) - done)
	if d.witnessQueued != nil && w.chance(0.5) {
		w.finishWitnessWrite(d)
	}
	d.queued, d.queueEmptyAt, d.witnessQueued = nil, 0, nil
}

// changeCacheEpoch makes the next process distrust the page cache.
func (w *world) changeCacheEpoch(d *disk) {
	w.cacheEpochs++
	d.cacheEpoch = strconv.Itoa(w.cacheEpochs)
}

// losePageCache takes any suffix of the unsynced batches, most often all of them.
func (w *world) losePageCache(d *disk) {
	kept := d.synced
	if w.chance(0.3) {
		kept += w.random.IntN(len(d.batches) - d.synced + 1)
	}
	w.counts[LostBatches] += int64(len(d.batches) - kept)
	d.batches, d.synced = d.batches[:kept], kept
	w.changeCacheEpoch(d)
}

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
