package replication

import (
	"context"
	"errors"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/tracker"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

const (
	// appendBytes keeps one busy partition from holding a lane for long.
	appendBytes = 1 << 20
	// senderLinger keeps the goroutine of a sender that has sent batches, so that the next need not grow a stack.
	senderLinger = 100 * time.Millisecond
)

// sender carries out the tracker's tasks for one follower. It has a goroutine only while there are some.
type sender struct {
	*tracker.Progress
	r      *Replica
	l      *leaderState
	ctx    context.Context // ends with the leadership or the membership
	cancel context.CancelFunc
	wake   chan struct{} // nil unless its goroutine runs
	timer  *time.Timer   // of that goroutine

	pausedUntil time.Time // after a failure; a check ends the pause
	contacting  bool      // it has yet to find the follower in sync, or far behind
	syncing     bool      // a goroutine is asking the follower to sync
}

func (s *sender) wakeLocked() {
	switch {
	case s.wake != nil:
		signal(s.wake)
	case s.ctx.Err() == nil && (s.pausedUntil.IsZero() || !time.Now().Before(s.pausedUntil)):
		s.wake, s.pausedUntil, s.contacting = make(chan struct{}, 1), time.Time{}, !s.InSync
		s.r.background.Go(s.run)
	}
}

func (s *sender) run() {
	r, l := s.r, s.l
	r.mu.Lock()
	defer r.mu.Unlock()
	for linger := false; s.ctx.Err() == nil && s.pausedUntil.IsZero(); {
		wasInSync, wasAbsent := s.InSync, s.Absent
		task := l.Plan(time.Now(), s.Progress, r.viewLocked(), r.peersLocked())
		if s.InSync != wasInSync || s.Absent != wasAbsent {
			l.advanceLocked()
		}
		if s.InSync || task.Request == nil || task.Wait > 0 || task.Throttled && task.Limit > 0 {
			s.endContactLocked()
		}
		linger = linger || task.Limit > 0
		idle := task == tracker.Task{}
		if idle && !linger {
			break
		}
		r.mu.Unlock()
		var term uint64
		if idle {
			linger = s.sleep(senderLinger)
		} else {
			term = s.do(task)
		}
		r.mu.Lock()
		if term > l.Term && r.mu.leader == l {
			r.mu.candidacy.DeferTo(time.Now(), s.Member) // an election is under way, whose request for a vote has yet to come
			r.stepDownLocked()
		}
	}
	s.wake, s.timer = nil, nil
	s.endContactLocked()
	if !s.pausedUntil.IsZero() && s.ctx.Err() == nil {
		r.mu.schedule.failed = true
		r.scheduleCheckLocked(max(time.Until(s.pausedUntil), time.Millisecond))
	}
}

func (s *sender) endContactLocked() {
	if s.contacting {
		s.contacting = false
		signal(s.r.mu.schedule.wake)
	}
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
	if err == nil && wait == 0 {
		return term
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	if err != nil {
		wait = max(task.Wait, s.l.Failed(s.Progress))
		s.l.advanceLocked()
	}
	s.pausedUntil = time.Now().Add(wait)
	return term
}

func (s *sender) sleep(limit time.Duration) (woken bool) {
	if s.timer == nil {
		s.timer = time.NewTimer(limit)
	} else {
		s.timer.Reset(limit)
	}
	select {
	case <-s.timer.C:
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
	data, err := r.node.callMember(s.ctx.Done(), s.Member, lane, kindAppend, task.Request.Encode(), body)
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
	if s.l.HasLostEntries(r.viewLocked(), reply) {
		r.sampled.Error().Stringer("follower", s.Member).Msg("stepping down: a follower has records from this leader that its own files lack")
		r.stepDownLocked()
		return 0, 0, nil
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
