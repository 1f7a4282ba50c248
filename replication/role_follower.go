package replication

import (
	"fmt"
	"time"

	"millrace/protocol/batch"
	"millrace/replication/follower"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// receive is a follower's whole handling of an append: it checks it, stores it, syncs if it must, applies what the
// leader has committed, and replies.
func (ro *role) receive(from Member, request wire.AppendRequest, batches []byte) wire.AppendReply {
	b, s := ro.base, ro.store
	if len(batches) > 0 && !b.Internal {
		s.Dir.Disk.Throttle(b.Ctx.Done())
	}
	b.DecideMu.Lock()
	defer b.DecideMu.Unlock()
	reply := ro.precheckAppend(from, request)
	if reply.Result != wire.Accepted {
		return reply
	}
	got, err := checkAppend(request, batches, s.OffsetAfter(request.Prev.Index))
	if err != nil {
		b.Sampled().Error().Err(err).Stringer("leader", from).Msg("refusing damaged records")
		return wire.AppendReply{Result: wire.Corrupted}
	}
	if !b.Controller && len(batches) > 0 && s.Dir.Space.AdmitCopy(int64(len(batches))) != nil {
		return wire.AppendReply{Result: wire.Unavailable}
	}
	stored := ro.storeReceived(got)
	s.FlushIfDue()
	b.Mu.Lock()
	defer b.Mu.Unlock()
	switch {
	case s.Term > request.Term:
		return wire.AppendReply{Result: wire.StaleTerm, Term: s.Term}
	case !stored || s.Err != nil || !b.Joined:
		return wire.AppendReply{Result: wire.Unavailable}
	}
	s.ApplyLocked(min(request.Commit, got.reached()), time.Now().UnixMilli())
	return ro.acceptLocked(got)
}

// precheckAppend gives wire.Accepted if the append is of a current leader and continues the log, and else the refusal.
func (ro *role) precheckAppend(from Member, request wire.AppendRequest) wire.AppendReply {
	b, s := ro.base, ro.store
	b.Mu.Lock()
	defer b.Mu.Unlock()
	switch {
	case request.Term < s.Term:
		return wire.AppendReply{Result: wire.StaleTerm, Term: s.Term}
	case s.Err != nil || !b.Joined && !s.ViewLocked().Uninitialized():
		return wire.AppendReply{Result: wire.Unavailable}
	}
	b.SetActiveLocked(true)
	ro.elector.Candidacy.DeferTo(time.Now(), from)
	return ro.follower.Precheck(s.ViewLocked(), request, ro.repairs.NeedsSnapshot && ro.leader == nil)
}

// storeReceived starts hashicorp/raft only for an append that brings a new term or overlaps the log.
func (ro *role) storeReceived(got received) (stored bool) {
	if !ro.store.StoreFirstRecord() {
		return false
	}
	if stored, done := ro.extend(got); done {
		return stored
	}
	in := ro.elector.StartRaft()
	if in == nil {
		return false
	}
	defer ro.elector.StopRaft(in)
	return in.Append(got.AppendRequest, got.reached(), func(from uint64) error { return ro.storeFrom(got, from) })
}

// extend stores the usual append, which is of the replica's term and for the end of its log.
func (ro *role) extend(got received) (stored, done bool) {
	b, s := ro.base, ro.store
	b.TailMu.Lock()
	defer b.TailMu.Unlock()
	b.Mu.Lock()
	usual := b.Joined && ro.elector.Raft == nil && ro.leader == nil && s.Term == got.Term && s.ViewLocked().Last() == got.Prev
	b.Mu.Unlock()
	if !usual {
		return false, false
	}
	return got.reached() == got.Prev.Index || ro.storeFrom(got, got.Prev.Index+1) == nil, true
}

// storeFrom stores an append's entries from an index on, with one write.
func (ro *role) storeFrom(got received, from uint64) error {
	if got.Meta != nil {
		return ro.store.AppendMeta(*got.Meta)
	}
	held, data := from-got.Prev.Index-1, got.batches
	for _, h := range got.headers[:held] {
		data = data[h.Size:]
	}
	return ro.store.AppendBatches(data, time.Now().UnixMilli(), got.headers[held:]...)
}

// acceptLocked gives the reply to a stored append, which may have made the replica intact again.
func (ro *role) acceptLocked(got received) wire.AppendReply {
	b, s := ro.base, ro.store
	integrity, first := s.IntegrityLocked(), !ro.follower.Follows(got.Term)
	reply := ro.follower.Accept(got.AppendRequest, follower.Stored{
		Reached: got.reached(), Last: s.ViewLocked().Last(), Synced: s.SyncedIndexLocked(), Integrity: integrity,
		NeedsRepair: ro.repairs.Damage != nil,
	})
	recovered := integrity != raftlog.Intact && !reply.Suspect
	if recovered {
		s.MarkIntactLocked()
	}
	if first || recovered {
		s.UpdateSyncOnlyLocked()
		b.NotifyLocked()
	}
	if got.Meta != nil { // it may have become a voter, by the last append of a leader that has gone
		ro.checks.NowLocked()
	}
	// A consumer that waits here wants each commit at once. A coordinator watches only for the leadership.
	reply.Eager = b.Controller || b.WatchedLocked() && !b.Internal
	return reply
}

// flushForLeader answers remote.KindFlush. It runs beside the appends, so that a slow sync holds none up.
func (ro *role) flushForLeader(request wire.Call) (wire.Answer, error) {
	s := ro.store
	if _, err := s.Log().Flush(); err != nil {
		return wire.Answer{}, s.FailIfPermanent(err)
	}
	ro.base.Mu.Lock()
	defer ro.base.Mu.Unlock()
	return wire.Answer{Granted: follower.HasSynced(s.ViewLocked(), s.Term, s.SyncedIndexLocked(), request)}, s.Err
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
			return got, fmt.Errorf("a batch has offset %d and leader epoch %d, not %d and %d",
				h.BaseOffset, h.LeaderEpoch, offset, request.Prev.Term)
		}
		got.headers, batches, offset = append(got.headers, h), batches[h.Size:], h.NextOffset()
	}
	return got, nil
}
