package replication

import (
	"fmt"
	"time"

	"millrace/protocol/batch"
	"millrace/replication/follower"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// receive checks an append and stores it.
func (r *Replica) receive(from Member, request wire.AppendRequest, batches []byte) wire.AppendReply {
	if len(batches) > 0 && !r.options.Essential {
		r.volume.disk.Pace(r.ctx.Done())
	}
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	reply := r.precheckAppend(from, request)
	if reply.Result != wire.Accepted {
		return reply
	}
	got, err := checkAppend(request, batches, r.offsetAfter(request.Prev.Index))
	if err != nil {
		r.sampled.Error().Err(err).Stringer("leader", from).Msg("refusing damaged records")
		return wire.AppendReply{Result: wire.Corrupted}
	}
	if !r.options.controller && len(batches) > 0 && r.volume.space.AdmitCopy(int64(len(batches))) != nil {
		return wire.AppendReply{Result: wire.Unavailable}
	}
	stored := r.storeReceived(got)
	r.flushIfDue()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.mu.Term > request.Term:
		return wire.AppendReply{Result: wire.StaleTerm, Term: r.mu.Term}
	case !stored || r.mu.storageErr != nil || !r.mu.joined:
		return wire.AppendReply{Result: wire.Unavailable}
	}
	r.applyLocked(min(request.Commit, got.reached()), time.Now().UnixMilli())
	return r.acceptLocked(got)
}

func (r *Replica) precheckAppend(from Member, request wire.AppendRequest) wire.AppendReply {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case request.Term < r.mu.Term:
		return wire.AppendReply{Result: wire.StaleTerm, Term: r.mu.Term}
	case r.mu.storageErr != nil || !r.mu.joined && !r.uninitializedLocked():
		return wire.AppendReply{Result: wire.Unavailable}
	}
	r.markActive()
	r.mu.candidacy.DeferTo(time.Now(), from)
	return r.mu.follower.Precheck(r.viewLocked(), request, r.mu.health.needsSnapshot && r.mu.leader == nil)
}

// offsetAfter is where the batches that follow an entry begin. The entry must be applied or later.
func (r *Replica) offsetAfter(raftIndex uint64) batch.Offset {
	r.mu.Lock()
	defer r.mu.Unlock()
	end := r.mu.applied.End
	n := int(r.mu.Meta.OrdinalAfter(max(raftIndex, r.mu.Meta[0].Index)) - end.Ordinal)
	if n > 0 && n <= len(r.mu.uncommitted) {
		return r.mu.uncommitted[n-1].NextOffset()
	}
	return end.Offset
}

func (r *Replica) storeReceived(got received) (stored bool) {
	if !r.storeFirstRecord() {
		return false
	}
	if stored, done := r.extend(got); done {
		return stored
	}
	in := r.startRaft()
	if in == nil {
		return false
	}
	defer r.stopRaft(in)
	return in.Append(got.AppendRequest, got.reached(), func(from uint64) error { return r.storeFrom(got, from) })
}

// storeFirstRecord precedes any acknowledgement. Without a record, a power cut would leave the replica new, and so not suspect.
func (r *Replica) storeFirstRecord() (stored bool) {
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	r.mu.Lock()
	unstored, joined := r.mu.unstored, r.mu.joined
	r.mu.Unlock()
	return !unstored || joined && r.syncAndSave(func() {}) == nil
}

// extend stores an append that leaves hashicorp/raft nothing to decide: one of the replica's term, for the end of its log.
func (r *Replica) extend(got received) (stored, done bool) {
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	r.mu.Lock()
	routine := r.mu.joined && r.mu.raft == nil && r.mu.leader == nil && r.mu.Term == got.Term && r.viewLocked().Last() == got.Prev
	r.mu.Unlock()
	if !routine {
		return false, false
	}
	return got.reached() == got.Prev.Index || r.storeFrom(got, got.Prev.Index+1) == nil, true
}

// storeFrom stores an append's entries from an index on, with one write.
func (r *Replica) storeFrom(got received, from uint64) error {
	if got.Meta != nil {
		return r.storeMeta(*got.Meta)
	}
	held, data := from-got.Prev.Index-1, got.batches
	for _, h := range got.headers[:held] {
		data = data[h.Size:]
	}
	return r.storeBatches(data, time.Now().UnixMilli(), got.headers[held:]...)
}

func (r *Replica) acceptLocked(got received) wire.AppendReply {
	integrity, first := r.integrityLocked(), !r.mu.follower.Follows(got.Term)
	reply := r.mu.follower.Accept(got.AppendRequest, follower.Stored{
		Reached: got.reached(), Last: r.viewLocked().Last(), Synced: r.syncedIndexLocked(), Integrity: integrity, NeedsRepair: r.mu.health.damage != nil,
	})
	recovered := integrity != raftlog.Intact && !reply.Suspect
	if recovered {
		r.mu.CacheEpoch = r.volume.CacheEpoch
		r.putLocked(nil) // if this is lost, the replica is merely suspect again
	}
	if first || recovered {
		r.hurrySyncOnlyLocked()
		r.notifyLocked()
	}
	if got.Meta != nil { // it may have become a voter, by the last append of a leader that has gone
		r.scheduleCheckLocked(0)
	}
	// A coordinator watches its partition only for the leadership.
	reply.Eager = r.options.controller || len(r.mu.watchers) > 0 && !r.options.Essential
	return reply
}

// received is an append whose batches have been checked.
type received struct {
	wire.AppendRequest
	batches []byte
	headers []batch.Header
}

// reached is the index of its last entry.
func (c received) reached() uint64 {
	if c.Meta != nil {
		return c.Prev.Index + 1
	}
	return c.Prev.Index + uint64(len(c.headers))
}

// checkAppend checks each batch's checksum, offset and epoch, since a deposed leader's file can change
// while it is being sent.
func checkAppend(request wire.AppendRequest, batches []byte, offset batch.Offset) (received, error) {
	got := received{AppendRequest: request}
	if request.Meta != nil {
		return got, nil
	}
	for got.batches = batches; len(batches) > 0; {
		h, err := batch.ParseHeader(batches)
		if err == nil {
			_, err = batch.Batch(batches[:min(h.Size, int64(len(batches)))]).Verify()
		}
		if err != nil {
			return got, err
		}
		if h.BaseOffset != offset || uint64(h.LeaderEpoch) != request.Prev.Term {
			return got, fmt.Errorf("a batch has offset %d and leader epoch %d, not %d and %d", h.BaseOffset, h.LeaderEpoch, offset, request.Prev.Term)
		}
		got.headers, batches, offset = append(got.headers, h), batches[h.Size:], h.NextOffset()
	}
	return got, nil
}
