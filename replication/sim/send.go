package sim

import (
	"slices"
	"time"

	"millrace/replication/tracker"
	"millrace/replication/wire"
)

// syncRetryPause follows a request for a sync that a follower has not confirmed.
const syncRetryPause = 50 * time.Millisecond

// sender carries out the tracker's tasks for one follower.
type sender struct {
	*tracker.Progress
	l       *leadership
	timer   timer // for the next task
	busy    bool  // with a task, or the pause after one
	syncing bool
	removed bool
}

func newSender(l *leadership, p *tracker.Progress) *sender {
	s := &sender{Progress: p, l: l}
	s.timer = timer{owner: l.r, run: s.run}
	s.wake()
	return s
}

func (s *sender) ended() bool { return s.removed || s.l.ended() }

func (s *sender) wake() {
	if !s.busy {
		s.timer.within(0)
	}
}

func (s *sender) run() {
	if s.ended() {
		return
	}
	l, r, wasInSync, wasAbsent := s.l, s.l.r, s.InSync, s.Absent
	task := l.Plan(r.world.now(), s.Progress, r.view(), r.peers)
	s.busy = task.Request != nil || task.Snapshot != nil
	if s.InSync != wasInSync || s.Absent != wasAbsent {
		l.advance()
	}
	switch {
	case task.Request != nil:
		s.sendAppend(task)
	case task.Snapshot != nil:
		s.sendSnapshot(*task.Snapshot)
	case task.Wait > 0:
		s.timer.within(task.Wait)
	}
}

// pause ends a task. Nothing wakes the sender before the time is up.
func (s *sender) pause(length time.Duration) {
	if length > 0 {
		s.l.r.after(length, func() { s.pause(0) })
		return
	}
	s.busy = false
	s.run()
}

func (s *sender) failed(atLeast time.Duration) {
	wait := max(atLeast, s.l.Failed(s.Progress))
	s.l.advance()
	s.pause(wait)
}

func (s *sender) sendAppend(task tracker.Task) {
	l, r, w := s.l, s.l.r, s.l.r.world
	got := received{AppendRequest: *task.Request}
	if task.Limit > 0 {
		end := min(int(task.Limit), int(task.From)+w.scenario.AppendBatches)
		got.batches, task.End = slices.Clone(r.disk.batches[task.From:end]), pointAt(end).Offset
	}
	serve := func(peer *replica, answer func(wire.AppendReply)) { peer.receive(r.self, got, answer) }
	if s.Witness {
		serve = func(peer *replica, answer func(wire.AppendReply)) {
			peer.witness.append(r.self, got.AppendRequest, answer)
		}
	}
	call(r, s.Member, serve, func(reply wire.AppendReply, ok bool) {
		switch {
		case s.ended():
			return
		case !ok:
			s.failed(task.Wait)
			return
		}
		wait := l.HandleReply(s.Progress, r.view(), task, got.reached(), reply)
		l.advance()
		if reply.Term > l.Term {
			r.candidacy.DeferTo(w.now(), s.Member)
			r.raft.sawTerm(reply.Term)
			return
		}
		s.pause(wait)
	})
}

// requestSync asks the follower to sync, if the tracker wants that.
func (s *sender) requestSync() {
	if s.syncing || s.ended() {
		return
	}
	l, r := s.l, s.l.r
	entry, wanted := l.SyncRequest(s.Progress, r.view())
	if !wanted {
		return
	}
	s.syncing = true
	r.world.counts[SyncRequests]++
	serve := func(peer *replica, answer func(wire.Answer)) {
		peer.syncForLeader(wire.Call{Term: l.Term, Last: entry}, answer)
	}
	call(r, s.Member, serve, func(a wire.Answer, _ bool) {
		switch {
		case s.ended():
		case a.Granted:
			s.syncing = false
			l.FollowerSynced(s.Progress, entry.Index)
			l.advance()
		default:
			r.after(syncRetryPause, func() {
				s.syncing = false
				s.requestSync()
			})
		}
	})
}
