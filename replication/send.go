package replication

import (
	"context"
	"errors"
	"sync"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

// appendBytes keeps one busy partition from holding a lane for long.
const appendBytes = 1 << 20

// sender carries out the tracker's tasks for one follower.
type sender struct {
	*tracker.Progress
	r      *Replica
	l      *leaderState
	ctx    context.Context // ends with the leadership or the membership
	cancel context.CancelFunc
	wake   chan struct{}
	// runMu is taken before the replica's mu. hashicorp/raft has two goroutines for a while for a member that was
	// removed and added again. If the second got an error, the member would be without one for up to ten seconds.
	runMu sync.Mutex

	reported uint64 // to hashicorp/raft as matched, in its numbering
	syncing  bool   // a goroutine is asking the follower to sync
}

// run returns once the follower holds another of hashicorp/raft's own entries, or has shown a later
// term. While there is nothing to send it sleeps, with no timer.
func (s *sender) run() (reached raftlog.EntryID, err error) {
	r, l := s.r, s.l
	s.runMu.Lock()
	defer s.runMu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	for s.ctx.Err() == nil {
		view, held := r.viewLocked(), l.numbering.Index(s.Match)
		if held >= l.First && held > s.reported && (!s.Eager || !l.OwesCommit(s.Progress, view)) {
			s.reported = held
			return raftlog.EntryID{Index: held, Term: l.Term}, nil
		}
		wasInSync := s.InSync
		task := l.Plan(time.Now(), s.Progress, view, r.node.peers)
		if s.InSync != wasInSync {
			l.advanceLocked()
		}
		r.mu.Unlock()
		term := s.do(task)
		r.mu.Lock()
		if term > l.Term {
			r.mu.candidacy.DeferTo(time.Now(), s.Member) // an election is under way, whose request for a vote has yet to come
			return raftlog.EntryID{Term: term}, nil
		}
	}
	return raftlog.EntryID{}, ErrNotLeader
}

// do returns the follower's term, if it has learnt it.
func (s *sender) do(task tracker.Task) (term uint64) {
	var wait time.Duration
	var err error
	switch {
	case task.Request != nil:
		term, wait, err = s.sendAppend(task)
	case task.Snapshot != nil:
		err = s.sendSnapshot(*task.Snapshot)
	default:
		s.sleep(task.Wait)
	}
	if err != nil {
		s.r.mu.Lock()
		wait = max(task.Wait, s.l.Failed(s.Progress))
		s.l.advanceLocked()
		s.r.mu.Unlock()
	}
	if wait > 0 {
		pause(s.ctx, wait)
	}
	return term
}

// sleep has no limit if that is zero.
func (s *sender) sleep(limit time.Duration) (woken bool) {
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	select {
	case <-expired:
		return false
	case <-s.wake:
	case <-s.ctx.Done():
	}
	return true
}

func (s *sender) sendAppend(task tracker.Task) (term uint64, wait time.Duration, err error) {
	r, reached, lane := s.r, task.Request.Prev.Index, transport.Live
	var body vfs.Range
	var first batch.Offset
	if task.Limit > 0 {
		span, err := r.log().SpanAt(task.From, log.Bounds{Limit: task.Limit, MaxBytes: appendBytes, AtLeastOne: true})
		if err != nil {
			return 0, 0, s.readFailure(err)
		}
		defer span.Release()
		first = span.Start.Offset
		body, task.End, reached = span.Range, span.End.Offset, reached+uint64(span.End.Ordinal-span.Start.Ordinal)
	} else if task.Request.Meta != nil {
		reached++
	}
	if task.Throttled && body.Length > 0 {
		lane = transport.Bulk
		if err := s.pace(body.Length); err != nil {
			return 0, 0, err
		}
	}
	data, err := r.node.mesh.Call(s.ctx.Done(), s.Member, lane, kindAppend, task.Request.Encode(), body)
	if errors.Is(err, vfs.ErrSource) {
		return 0, 0, s.readFailure(err)
	}
	var reply wire.AppendReply
	if err == nil {
		reply, err = wire.DecodeAppendReply(data)
	}
	if err != nil {
		return 0, 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if reply.Result == wire.Corrupted {
		r.scheduleVerifyLocked(first)
	}
	if s.ctx.Err() != nil {
		return reply.Term, 0, nil
	}
	wait = s.l.HandleReply(s.Progress, r.viewLocked(), task, reached, reply)
	s.l.advanceLocked()
	if s.l.watchMatches {
		s.l.watchMatches = false
		r.notifyLocked()
	}
	return reply.Term, wait, nil
}

// readFailure keeps quiet where the log has only moved on, or is no longer this replica's to send.
func (s *sender) readFailure(err error) error {
	if s.ctx.Err() == nil && !errors.Is(err, log.ErrOutOfRange) {
		s.r.sampled.Error().Err(err).Stringer("follower", s.Member).Msg("cannot read what a follower needs")
		s.r.DoubtFile(err)
	}
	return err
}
