package schedule

import (
	"time"

	"millrace/replication/internal/base"
)

// trafficWindow is how long after its last batch a partition counts as having traffic. It is short, so that the
// busiest partitions do not wait behind all that are written now and then.
const trafficWindow = 10 * time.Second

// priority says where a check waits, lowest first.
type priority uint8

const (
	notQueued priority = iota
	idleRetry
	idleFirstTry
	trafficRetry
	trafficFirstTry
	immediate
)

// Role is what a Schedule checks.
type Role interface {
	// CheckLocked returns what must be done outside the lock, or nil.
	CheckLocked() (act func())
	// BusyLocked reports whether what a check has begun is still under way. Call Schedule.WakeLocked when that ends.
	BusyLocked() bool
}

// Schedule is when one replica's role is next checked.
type Schedule struct {
	base   *base.Replica
	queues *Queues
	role   Role

	usedAt  int64 // when the replica last stored a batch or a client waited for it, in Unix milliseconds
	timer   *time.Timer
	due     time.Time     // of the timer
	wake    chan struct{} // nil unless Run is running
	pending bool          // a check is due now
	queued  priority
	failed  bool
}

// New gives a schedule with no check due. lastAppend is in Unix milliseconds.
func New(b *base.Replica, queues *Queues, role Role, lastAppend int64) Schedule {
	return Schedule{base: b, queues: queues, role: role, usedAt: lastAppend}
}

// HasTrafficLocked reports whether clients are likely to be waiting for the replica.
func (s *Schedule) HasTrafficLocked() bool {
	return s.base.Internal || time.Now().UnixMilli()-s.usedAt < trafficWindow.Milliseconds()
}

// HasTraffic is HasTrafficLocked without the lock.
func (s *Schedule) HasTraffic() bool {
	s.base.Mu.Lock()
	defer s.base.Mu.Unlock()
	return s.HasTrafficLocked()
}

// NoteTrafficLocked follows an append. It moves a waiting check ahead of those of idle replicas.
func (s *Schedule) NoteTrafficLocked(now int64) {
	s.usedAt = now
	if s.pending {
		s.NowLocked()
	}
}

// ExpediteLocked moves an idle replica's check ahead of the other idle ones, but behind those that are being written.
func (s *Schedule) ExpediteLocked() {
	if !s.HasTrafficLocked() {
		s.usedAt = time.Now().UnixMilli()
		s.RetryLocked()
	}
}

// Now is NowLocked without the lock.
func (s *Schedule) Now() {
	s.base.Mu.Lock()
	defer s.base.Mu.Unlock()
	s.NowLocked()
}

// NowLocked has the role checked as soon as there is a slot.
func (s *Schedule) NowLocked() { s.queueLocked(false) }

// RetryLocked is NowLocked for a check that waits behind all first tries.
func (s *Schedule) RetryLocked() { s.queueLocked(true) }

// WithinLocked has a check queued after a delay at the latest.
func (s *Schedule) WithinLocked(delay time.Duration) {
	if delay <= 0 {
		s.NowLocked()
		return
	}
	due := time.Now().Add(delay)
	switch {
	case s.base.Closed:
	case s.timer == nil:
		s.timer, s.due = time.AfterFunc(delay, s.timerFired), due
	case due.Before(s.due):
		s.due = due
		s.timer.Reset(delay)
	}
}

// SetFailedLocked notes whether a pre-vote or an append has failed. After a failure the replica gives up its slot, and
// its next check is a retry.
func (s *Schedule) SetFailedLocked(failed bool) { s.failed = failed }

// WakeLocked has a running check look at Role.BusyLocked again.
func (s *Schedule) WakeLocked() { base.Signal(s.wake) }

// StopTimerLocked cancels the delayed check, and wakes a running one.
func (s *Schedule) StopTimerLocked() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer = nil
	s.WakeLocked()
}

// IdleLocked reports whether no check is running or due.
func (s *Schedule) IdleLocked() bool { return s.timer == nil && s.wake == nil && !s.pending }

func (s *Schedule) timerFired() {
	s.base.Mu.Lock()
	defer s.base.Mu.Unlock()
	s.StopTimerLocked()
	s.queueLocked(s.failed)
}

// queueLocked leaves a replica that moves to a better queue in the old one too, where it later finds nothing to do.
func (s *Schedule) queueLocked(retry bool) {
	if s.base.Closed {
		return
	}
	s.pending = true
	s.base.SetActiveLocked(true)
	if s.wake != nil {
		s.WakeLocked()
		return
	}
	queue, p := s.queues.Idle, idleFirstTry
	if s.HasTrafficLocked() {
		queue, p = s.queues.Traffic, trafficFirstTry
	}
	if s.base.Internal {
		p = immediate
	} else if retry {
		p--
	}
	if p <= s.queued {
		return
	}
	s.queued = p
	if p == immediate {
		s.base.Background.Go(func() { s.Run() })
		return
	}
	backlog := queue.Add(s, retry)
	if p == idleFirstTry {
		s.queues.noteBacklog(backlog)
	}
}

// Run is the job of the queues. It goes on while the role is busy, so that one slot covers a whole election.
func (s *Schedule) Run() (failed bool) {
	b, ctx := s.base, s.queues.Ctx
	b.Mu.Lock()
	defer b.Mu.Unlock()
	if b.Closed || !s.pending || s.wake != nil {
		return false
	}
	b.Background.Add(1)
	defer b.Background.Done()
	wake := make(chan struct{}, 1)
	s.wake, s.queued, s.failed = wake, notQueued, false
	for !b.Closed && ctx.Err() == nil && !s.failed && (s.pending || s.role.BusyLocked()) {
		act := func() {
			select {
			case <-wake:
			case <-ctx.Done():
			}
		}
		if s.pending {
			s.StopTimerLocked() // the check sets the timer anew
			s.pending = false
			act = s.role.CheckLocked()
			b.SetActiveLocked(true) // a sync pass may have cleared it while the check waited
		}
		if act != nil {
			b.Mu.Unlock()
			act()
			b.Mu.Lock()
		}
	}
	s.wake = nil
	if s.pending && ctx.Err() == nil {
		s.NowLocked()
	}
	return s.failed
}
