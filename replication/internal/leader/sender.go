package leader

import (
	"context"
	"errors"
	"net"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/internal/base"
	"millrace/replication/internal/remote"
	"millrace/replication/internal/snapshot"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

const (
	// appendBytes keeps one busy partition from holding a lane for long.
	appendBytes = 1 << 20
	// senderLinger keeps the goroutine of a sender that has sent batches, so that the next need not grow a new stack.
	senderLinger = 100 * time.Millisecond
)

// sender carries out the tracker's tasks for one follower. It has a goroutine only while there are some.
type sender struct {
	*tracker.Progress
	l      *Leader
	ctx    context.Context // ends with the leadership, or when the follower leaves the group
	cancel context.CancelFunc
	wake   chan struct{} // nil unless its goroutine runs
	timer  *time.Timer   // of that goroutine

	pausedUntil time.Time // after a failure; a check ends the pause
	contacting  bool      // it has yet to find out whether the follower is in sync or far behind
	syncing     bool      // a goroutine is asking the follower to sync
}

func (s *sender) wakeLocked() {
	switch {
	case s.wake != nil:
		base.Signal(s.wake)
	case s.ctx.Err() == nil && (s.pausedUntil.IsZero() || !time.Now().Before(s.pausedUntil)):
		s.wake, s.pausedUntil, s.contacting = make(chan struct{}, 1), time.Time{}, !s.InSync
		s.l.Base.Background.Go(s.run)
	}
}

func (s *sender) run() {
	l, mu := s.l, &s.l.Base.Mu
	mu.Lock()
	defer mu.Unlock()
	for linger := false; s.ctx.Err() == nil && s.pausedUntil.IsZero(); {
		wasInSync, wasAbsent := s.InSync, s.Absent
		task := l.Plan(time.Now(), s.Progress, l.Store.ViewLocked(), l.Store.PeersLocked())
		if s.InSync != wasInSync || s.Absent != wasAbsent {
			l.AdvanceLocked()
		}
		if s.InSync || task.Request == nil || task.Wait > 0 || task.Throttled && task.Limit > 0 {
			s.endContactLocked()
		}
		linger = linger || task.Limit > 0
		idle := task == tracker.Task{}
		if idle && !linger {
			break
		}
		mu.Unlock()
		var term uint64
		if idle {
			linger = s.sleep(senderLinger)
		} else {
			term = s.do(task)
		}
		mu.Lock()
		if term > l.Term && !l.stopped {
			l.Role.SawLaterTermLocked(s.Member)
		}
	}
	s.wake, s.timer = nil, nil
	s.endContactLocked()
	if !s.pausedUntil.IsZero() && s.ctx.Err() == nil {
		l.Checks.SetFailedLocked(true)
		l.Checks.WithinLocked(max(time.Until(s.pausedUntil), time.Millisecond))
	}
}

func (s *sender) endContactLocked() {
	if s.contacting {
		s.contacting = false
		s.l.Checks.WakeLocked()
	}
}

// do carries out a task, and returns the follower's term if it has learnt that.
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
	s.l.Base.Mu.Lock()
	defer s.l.Base.Mu.Unlock()
	if err != nil {
		wait = max(task.Wait, s.l.Failed(s.Progress))
		s.l.AdvanceLocked()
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

// sendAppend sends the task's batches straight from the segment file, and gives the tracker the reply.
func (s *sender) sendAppend(task tracker.Task) (term uint64, wait time.Duration, err error) {
	l, reached, lane := s.l, task.Request.Prev.Index, transport.Live
	var body vfs.Range
	var first batch.Offset
	if task.Limit > 0 {
		span, err := l.Store.Log().SpanAt(task.From, log.Bounds{Limit: task.Limit, MaxBytes: appendBytes, AtLeastOne: true})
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
		if err := s.throttle(body.Length); err != nil {
			return 0, 0, err
		}
	}
	data, err := l.Base.Remote.Call(s.ctx.Done(), s.Member, lane, remote.KindAppend, task.Request.Encode(), body)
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
	l.Base.Mu.Lock()
	defer l.Base.Mu.Unlock()
	if reply.Result == wire.Corrupted {
		l.Repairs.VerifyLocked(first)
	}
	if s.ctx.Err() != nil {
		return reply.Term, 0, nil
	}
	if l.HasLostEntries(l.Store.ViewLocked(), reply) {
		l.Base.Sampled().Error().Stringer("follower", s.Member).
			Msg("stepping down: a follower has records from this leader that its own files lack")
		l.Role.StepDownLocked()
		return 0, 0, nil
	}
	wait = l.HandleReply(s.Progress, l.Store.ViewLocked(), task, reached, reply)
	l.AdvanceLocked()
	if l.notifyOnReply {
		l.notifyOnReply = false
		l.Base.NotifyLocked()
	}
	return reply.Term, wait, nil
}

// readFailure starts a repair, unless the log has only moved on or is no longer this replica's to send.
func (s *sender) readFailure(err error) error {
	if s.ctx.Err() == nil && !errors.Is(err, log.ErrOutOfRange) {
		s.l.Base.Sampled().Error().Err(err).Stringer("follower", s.Member).Msg("cannot read what a follower needs")
		s.l.Repairs.VerifyFile(err)
	}
	return err
}

// sendSnapshot replaces the follower's log, which ends with an entry, by all that is committed.
func (s *sender) sendSnapshot(replaces raftlog.EntryID) error {
	l, mu := s.l, &s.l.Base.Mu
	select {
	case l.Node.snapshotSlots <- struct{}{}:
		defer func() { <-l.Node.snapshotSlots }()
	case <-s.ctx.Done():
		return base.ErrNotLeader
	}
	state := l.Store.BeginSnapshot()
	files := l.Store.Log()
	header := wire.SnapshotHeader{
		Group: l.Group, Term: l.Term, Replaces: replaces, First: state.End, Checkpoint: state, Compaction: files.Compaction(),
	}
	err := l.Base.Remote.Mesh.Stream(s.ctx, s.Member, func(socket net.Conn) error {
		return snapshot.Send(socket, files, header, s.throttle, func(end batch.Offset) {
			mu.Lock()
			defer mu.Unlock()
			s.SnapshotProgress(end)
		})
	})
	if from, damaged := errors.AsType[snapshot.DamagedError](err); damaged {
		l.Repairs.Verify(batch.Offset(from))
		l.Repairs.Verify(batch.Offset(from) + 1) // which may begin a segment
	} else if err != nil {
		l.Repairs.VerifyFile(err)
	}
	mu.Lock()
	defer mu.Unlock()
	l.Store.EndSnapshotLocked()
	if err == nil {
		s.SnapshotInstalled(state.Applied)
		l.AdvanceLocked()
	} else if s.ctx.Err() == nil {
		l.Base.Sampled().Warn().Err(err).Stringer("follower", s.Member).Msg("cannot send a follower the log; trying again")
	}
	return err
}

// throttle waits for the node's limit on catching up, but only while the group can commit without the follower.
func (s *sender) throttle(size int64) error {
	if s.l.Pace != nil && s.canWait() {
		if err := s.l.Pace(s.ctx, s.Node, size); err != nil {
			return err
		}
	}
	for ; size > 0 && s.canWait(); size -= snapshot.ChunkBytes {
		reservation := s.l.Node.Throttle.ReserveN(time.Now(), int(min(size, snapshot.ChunkBytes)))
		for delay := reservation.Delay(); delay > 0; delay = reservation.Delay() {
			if s.sleep(delay) && !s.canWait() {
				reservation.Cancel()
				break
			}
		}
	}
	return s.ctx.Err()
}

func (s *sender) canWait() bool {
	s.l.Base.Mu.Lock()
	defer s.l.Base.Mu.Unlock()
	return s.ctx.Err() == nil && s.l.CommitsWithout(s.Progress, s.l.Store.ViewLocked())
}
