package sim

import (
	"millrace/replication/follower"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// received is an append with its batches.
type received struct {
	wire.AppendRequest
	batches []raftlog.EntryID
}

// reached is the index of its last entry.
func (c received) reached() uint64 {
	if c.Meta != nil {
		return c.Prev.Index + 1
	}
	return c.Prev.Index + uint64(len(c.batches))
}

func (r *replica) receive(from membership.Member, got received, answer func(wire.AppendReply)) {
	r.decideMu.lock(func() {
		reply := func(a wire.AppendReply) {
			if r.world.tracing() {
				r.tracef("answers n%d's append of term %d, %v through %d: %s", from.Node, got.Term, got.Prev, got.reached(), describe(a))
			}
			r.decideMu.unlock(r)
			answer(a)
		}
		if got.Term < r.record.Term {
			reply(wire.AppendReply{Result: wire.StaleTerm, Term: r.record.Term})
			return
		}
		r.candidacy.DeferTo(r.world.now(), from)
		refusal := r.follower.Precheck(r.view(), got.AppendRequest, r.needsSnapshot() && r.leader == nil)
		if refusal.Result != wire.Accepted {
			reply(refusal)
			return
		}
		instance := r.raft.instance
		r.raft.judgeAppend(got, func() {
			r.syncIfDue(func() {
				if instance != r.raft.instance {
					reply(wire.AppendReply{Result: wire.Unavailable})
					return
				}
				r.apply(min(got.Commit, got.reached()))
				reply(r.accept(got))
			})
		})
	})
}

// storeFrom stores an append's entries from an index on.
func (r *replica) storeFrom(got received, from uint64, then func()) {
	if got.Meta != nil {
		r.storeMeta(*got.Meta, then)
		return
	}
	r.storeBatches(got.batches[from-got.Prev.Index-1:]...)
	then()
}

func (r *replica) syncIfDue(then func()) {
	if r.mustSync() {
		r.syncLog(then)
	} else {
		then()
	}
}

func (r *replica) accept(got received) wire.AppendReply {
	first := !r.follower.Follows(got.Term)
	stored := follower.Stored{Reached: got.reached(), Synced: r.syncedIndex(), Integrity: r.integrity(), NeedsRepair: r.damage != nil}
	if r.node.version2 {
		stored.Synced = stored.Reached // the release's suspicion ends without a sync
	}
	reply := r.follower.Accept(got.AppendRequest, stored)
	recovered := stored.Integrity != raftlog.Intact && !reply.Suspect
	if recovered {
		r.tracef("is intact again")
		r.world.counts[Recoveries]++
		r.record.CacheEpoch = r.disk.cacheEpoch
		r.writeRecord(nil)
		r.world.provoke(r.node)
	}
	if first || recovered {
		r.updateSyncOnly()
	}
	if got.Meta != nil {
		r.checkTimer.within(0)
	}
	reply.Eager, reply.Synced = r.world.scenario.Eager, reply.Synced && !r.node.version2
	return reply
}

// syncForLeader runs beside the appends.
func (r *replica) syncForLeader(request wire.Call, answer func(wire.Answer)) {
	if r.node.version2 {
		answer(wire.Answer{})
		return
	}
	r.syncLog(func() {
		synced := follower.HasSynced(r.view(), r.record.Term, r.syncedIndex(), request)
		if r.world.tracing() {
			r.tracef("answers a request to sync %v: %v", request.Last, synced)
		}
		answer(wire.Answer{Granted: synced})
	})
}

func describe(a wire.AppendReply) string {
	text := [...]string{"accepted", "stale term", "mismatched", "unavailable", "corrupted"}[a.Result]
	if a.Suspect {
		text += ", suspect"
	}
	if a.Synced {
		text += ", synced"
	}
	return text
}
