package replication

import (
	"context"
	"sync/atomic"
	"time"

	"millrace/replication/transport"
	"millrace/replication/workqueue"
)

const (
	// trafficWindow is how long after its last batch a partition counts as having traffic. It is short, so that the
	// busiest do not wait behind all that are written now and then. A client that waits for one of those expedites it.
	trafficWindow = 10 * time.Second
	// trafficHeadStart is enough for an election, and for its clients to find the new leader.
	trafficHeadStart = 400 * time.Millisecond
	// checkSlots is how many replicas of one queue change their leader, or look for their followers, at once. They
	// share their transactions in state.db and their writes to each peer, so fewer would cost more in all.
	checkSlots = 512
	// largeBacklog is so many waiting checks, or replicas opened in a second, that peers are told of it.
	largeBacklog = 1024
)

var checkQueueOptions = workqueue.Options{Slots: checkSlots, LongestJob: 2 * time.Second, FailurePause: 100 * time.Millisecond}

// checkQueues are where a node's replicas wait to have their roles checked. Those with traffic have slots of their own.
type checkQueues struct {
	ctx           context.Context
	stop          context.CancelFunc
	traffic, idle *workqueue.Queue[*Replica]
	opened        atomic.Int64 // replicas, since updateBacklogged
}

func (q *checkQueues) open() {
	q.ctx, q.stop = context.WithCancel(context.Background())
	q.traffic = workqueue.New(q.ctx, checkQueueOptions, (*Replica).runChecks)
	q.idle = workqueue.New(q.ctx, checkQueueOptions, (*Replica).runChecks)
}

func (q *checkQueues) wait() {
	q.traffic.Wait()
	q.idle.Wait()
}

// noteBacklog tells peers to leave the idle groups that prefer this node as their leader to it.
func (n *Node) noteBacklog(size int) {
	if size == largeBacklog {
		n.mesh.SetFlag(transport.Backlogged, true)
	}
}

func (n *Node) updateBacklogged() {
	opened, waiting := n.checks.opened.Swap(0), n.checks.idle.Backlog()
	if waiting >= largeBacklog {
		n.mesh.SetFlag(transport.Backlogged, true)
	} else if waiting == 0 && opened < largeBacklog {
		n.mesh.SetFlag(transport.Backlogged, false)
	}
}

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

// schedule is when a replica's role is next checked. An idle replica has no check due, and no timer.
type schedule struct {
	timer   *time.Timer
	due     time.Time     // of the timer
	wake    chan struct{} // of runChecks, while that runs
	pending bool          // a check is due now
	queued  priority
	failed  bool // a pre-vote or an append has failed since the last check began
}

func (s *schedule) stop() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer = nil
	signal(s.wake)
}

func (r *Replica) hasTrafficLocked() bool {
	return r.options.Essential || time.Now().UnixMilli()-r.mu.usedAt < trafficWindow.Milliseconds()
}

func (r *Replica) hasTraffic() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hasTrafficLocked()
}

// trafficFirst calls tell for every replica. Many idle ones would slow the elections of the rest down, so they are told later.
func (n *Node) trafficFirst(tell func(*Replica)) {
	var idle []*Replica
	anyTraffic := false
	for _, r := range n.running.shared() {
		if r.hasTraffic() {
			tell(r)
			anyTraffic = anyTraffic || !r.options.Essential
		} else {
			idle = append(idle, r)
		}
	}
	if anyTraffic && len(idle) >= largeBacklog {
		n.mesh.SetFlag(transport.Backlogged, true)
		pause(n.checks.ctx, trafficHeadStart)
	}
	for _, r := range idle {
		tell(r)
	}
}

// noteTrafficLocked moves a waiting check ahead of those of idle replicas.
func (r *Replica) noteTrafficLocked(now int64) {
	r.mu.usedAt = now
	if r.mu.schedule.pending {
		r.queueCheckLocked(false)
	}
}

// Expedite puts the election of a partition for which a client is waiting ahead of those of idle partitions.
func (r *Replica) Expedite() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.hasTrafficLocked() {
		r.mu.usedAt = time.Now().UnixMilli()
		r.queueCheckLocked(true) // behind those that are being written
	}
}

// scheduleCheckLocked has the replica's role checked after a delay at the latest, once it has a slot.
func (r *Replica) scheduleCheckLocked(delay time.Duration) {
	if delay <= 0 {
		r.queueCheckLocked(false)
		return
	}
	s, due := &r.mu.schedule, time.Now().Add(delay)
	switch {
	case r.mu.closed:
	case s.timer == nil:
		s.timer, s.due = time.AfterFunc(delay, r.checkIsDue), due
	case due.Before(s.due):
		s.due = due
		s.timer.Reset(delay)
	}
}

func (r *Replica) scheduleCheck() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queueCheckLocked(false)
}

func (r *Replica) checkIsDue() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mu.schedule.stop()
	r.queueCheckLocked(r.mu.schedule.failed)
}

// queueCheckLocked leaves a replica that moves up in both places. The later one finds nothing to do.
func (r *Replica) queueCheckLocked(retry bool) {
	s := &r.mu.schedule
	if r.mu.closed {
		return
	}
	s.pending = true
	r.markActive()
	if s.wake != nil {
		signal(s.wake)
		return
	}
	queue, p := r.node.checks.idle, idleFirstTry
	if r.hasTrafficLocked() {
		queue, p = r.node.checks.traffic, trafficFirstTry
	}
	if r.options.Essential { // the controller and the coordinators' partitions
		p = immediate
	} else if retry {
		p--
	}
	if p <= s.queued {
		return
	}
	s.queued = p
	if p == immediate {
		r.background.Go(func() { r.runChecks() })
	} else if backlog := queue.Add(r, retry); p == idleFirstTry {
		r.node.noteBacklog(backlog)
	}
}

// runChecks sees through what a check begins, so that the slot covers a whole election.
func (r *Replica) runChecks() (failed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.mu.schedule
	if r.mu.closed || !s.pending || s.wake != nil {
		return false
	}
	r.background.Add(1)
	defer r.background.Done()
	wake := make(chan struct{}, 1)
	s.wake, s.queued, s.failed = wake, notQueued, false
	for !r.mu.closed && r.node.checks.ctx.Err() == nil && !s.failed && (s.pending || r.unsettledLocked()) {
		act := func() {
			select {
			case <-wake:
			case <-r.node.checks.ctx.Done():
			}
		}
		if s.pending {
			s.stop() // the check sets the timer anew
			s.pending = false
			act = r.checkRoleLocked()
			r.markActive() // a sync pass may have come while the check waited
		}
		if act != nil {
			r.mu.Unlock()
			act()
			r.mu.Lock()
		}
	}
	s.wake = nil
	if s.pending && r.node.checks.ctx.Err() == nil {
		r.queueCheckLocked(false)
	}
	return s.failed
}

// unsettledLocked reports whether an election, or the first exchange with a follower, is under way.
func (r *Replica) unsettledLocked() bool {
	return r.mu.candidacy.IsCandidate() || r.mu.leader != nil && (r.mu.raft != nil || r.mu.leader.contactingFollowers())
}
