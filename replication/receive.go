package replication

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"millrace/protocol/batch"
)

// following is what a replica knows of the last leader that it heard from.
type following struct {
	term    uint64
	matched bool         // an append of that term has been accepted
	goal    uint64       // the leader's last index at the first of them
	start   batch.Offset // of the leader's log
}

// receive checks an append and stores it.
func (r *Replica) receive(from Member, request appendRequest, batches []byte) appendReply {
	if len(batches) > 0 && !r.options.Essential {
		r.volume.disk.Pace(r.ctx.Done())
	}
	r.receiveMu.Lock()
	defer r.receiveMu.Unlock()
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	reply := r.screen(from, request)
	if reply.verdict != accepted {
		return reply
	}
	got, err := checkAppend(request, batches, r.offsetAfter(request.prev.Index))
	if err != nil {
		r.noisy.Error().Err(err).Stringer("leader", from).Msg("refusing damaged records")
		return appendReply{verdict: corrupted}
	}
	if !r.options.durable && len(batches) > 0 && r.volume.space.admitCopy(int64(len(batches))) != nil {
		return appendReply{verdict: unavailable}
	}
	// The library would commit up to its own last entry, which may be left from an earlier leader.
	reached := request.prev.Index + got.count()
	commit := min(request.commit, reached)
	e, routine := r.extend(request, got)
	if !routine {
		e = r.submit(request, got, commit)
	}
	r.flushAsFollower()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.mu.Term > request.term:
		return appendReply{verdict: overruled, term: r.mu.Term}
	case e == nil || r.mu.trouble != nil || r.mu.engine != e:
		return appendReply{verdict: unavailable}
	}
	r.applyLocked(commit, time.Now().UnixMilli())
	r.matchLocked(request, reached)
	if r.suspectLocked() {
		reply.flags |= flagSuspect
	}
	if r.options.durable || len(r.mu.watchers) > 0 && !r.options.Essential { // a coordinator watches only for the lead
		reply.flags |= flagEager
	}
	return reply
}

// extend stores an append that leaves nothing to decide: batches for the end of the log, from a leader
// that the library has accepted. Like submit, it returns the engine that ran, or nil after a failure.
func (r *Replica) extend(request appendRequest, got received) (e *engine, routine bool) {
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	r.mu.Lock()
	e, f := r.mu.engine, r.mu.following
	routine = e != nil && got.side == nil && f.matched && f.term == request.term && r.mu.Term == request.term &&
		r.mu.candidacy.standing.IsZero() && r.mu.reign == nil && r.lastLocked() == request.prev
	r.mu.Unlock()
	if !routine || len(got.batches) > 0 && r.storeBatches(got.batches, time.Now().UnixMilli(), got.headers...) != nil {
		return nil, routine
	}
	return e, true
}

// submit has the library judge an append, and store it.
func (r *Replica) submit(request appendRequest, got received, commit uint64) *engine {
	e := r.informedEngine()
	if e == nil {
		return nil
	}
	response, ok := deliver[raft.AppendEntriesResponse](e, &raft.AppendEntriesRequest{
		RPCHeader: libraryHeader, Term: request.term, PrevLogEntry: request.prev.Index, PrevLogTerm: request.prev.Term,
		Entries: libraryEntries(request, got), LeaderCommitIndex: commit,
	})
	if !ok || !response.Success {
		return nil
	}
	return e
}

// screen turns down what the library would only reject, with a hint that saves the leader a walk back.
func (r *Replica) screen(from Member, request appendRequest) appendReply {
	r.mu.Lock()
	defer r.mu.Unlock()
	if request.term < r.mu.Term {
		return appendReply{verdict: overruled, term: r.mu.Term}
	}
	if r.mu.trouble != nil || r.mu.engine == nil && !r.blankLocked() {
		return appendReply{verdict: unavailable}
	}
	r.mu.candidacy.deferTo(from)
	r.mu.following.start = request.start
	last, applied := r.lastIndexLocked(), r.mu.applied.Index
	if r.mu.health.stale && r.mu.reign == nil { // no entry of the leader's can be later than this
		return appendReply{verdict: mismatched, applied: math.MaxUint64, ends: r.mu.Sides.termEnds(last, applied)}
	}
	if request.prev.Index < applied || request.prev.Index > last || r.blankLocked() || r.mu.Sides.markAt(request.prev.Index) != request.prev {
		return appendReply{verdict: mismatched, applied: applied, ends: r.mu.Sides.termEnds(last, applied)}
	}
	return appendReply{}
}

// offsetAfter is where the batches that follow an entry begin. The entry must be applied or later.
func (r *Replica) offsetAfter(raftIndex uint64) batch.Offset {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, end := r.mu.Sides[max(0, r.mu.Sides.governing(raftIndex))], r.mu.applied.End
	if n := int(s.Before.Ordinal-end.Ordinal) + int(raftIndex-s.Index); n > 0 && n <= len(r.mu.uncommitted) {
		return r.mu.uncommitted[n-1].NextOffset()
	}
	return end.Offset
}

// matchLocked clears suspicion once the replica holds all that its leader had at some moment since
// the restart. The commit index would not do: an acknowledgement from before may still be counted.
func (r *Replica) matchLocked(request appendRequest, reached uint64) {
	f := &r.mu.following
	if !f.matched || f.term != request.term {
		f.term, f.matched, f.goal = request.term, true, request.last
		r.notifyLocked()
	}
	if r.suspectLocked() && reached >= f.goal && r.mu.health.damage == nil {
		r.mu.Era = r.volume.Era
		r.putLocked(nil) // if this is lost, the replica is merely suspect again
	}
}

// received is the content of an append: a side entry, or batches, or neither.
type received struct {
	side    *side
	batches []byte
	headers []batch.Header
}

func (c received) count() uint64 {
	if c.side != nil {
		return 1
	}
	return uint64(len(c.headers))
}

// checkAppend checks each batch's checksum, offset and epoch, since a deposed leader's file can change
// while it is being sent.
func checkAppend(request appendRequest, batches []byte, offset batch.Offset) (got received, err error) {
	if len(request.side) > 0 {
		got.side = new(side)
		if err := json.Unmarshal(request.side, got.side); err != nil || got.side.Index != request.prev.Index+1 {
			return got, errMalformed
		}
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
		if h.BaseOffset != offset || uint64(h.LeaderEpoch) != request.prev.Term {
			return got, fmt.Errorf("a batch has offset %d and leader epoch %d, not %d and %d", h.BaseOffset, h.LeaderEpoch, offset, request.prev.Term)
		}
		got.headers, batches, offset = append(got.headers, h), batches[h.Size:], h.NextOffset()
	}
	return got, nil
}

// libraryEntries marks the entries as received by their Extensions, which holds a side entry. The
// batches stay in one array, so that any suffix of them is one write.
func libraryEntries(request appendRequest, got received) (entries []*raft.Log) {
	next, rest := request.prev.Index+1, got.batches
	if s := got.side; s != nil {
		entry := &raft.Log{Index: next, Term: s.Term, Extensions: request.side}
		if s.Members != nil {
			entry.Type, entry.Data = raft.LogConfiguration, raft.EncodeConfiguration(s.Members.configuration())
		}
		return []*raft.Log{entry}
	}
	for _, h := range got.headers {
		entries = append(entries, &raft.Log{Index: next, Term: request.prev.Term, Data: rest[:h.Size], Extensions: []byte{}})
		next, rest = next+1, rest[h.Size:]
	}
	return entries
}
