package replication

import (
	"context"
	"slices"
	"time"

	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/transport"
)

// leaderState carries out a tracker's decisions for one term. It and its senders are guarded by the replica's mu.
type leaderState struct {
	*tracker.Leader
	r            *Replica
	ctx          context.Context // ends with the leadership
	cancel       context.CancelFunc
	possibleLoss bool // the election could not rule out that committed entries were lost
	senders      []*sender
	syncing      bool        // a goroutine is syncing the leader's own log
	syncErr      error       // why its last sync failed, while a lone leader tries again
	grace        *time.Timer // calls advanceLocked at the tracker's deadline
	graceRunning bool
	watchMatches bool // somebody waits for a follower to hold more than a commit needs
}

func (r *Replica) startLeadingLocked() {
	possibleLoss := r.mu.candidacy.Win()
	if r.mu.storageErr != nil || r.mu.closed || !r.mu.joined {
		return
	}
	r.leadLocked(tracker.New).possibleLoss = possibleLoss
}

func (r *Replica) leadLocked(begin func(tracker.Options, raftlog.View) *tracker.Leader) *leaderState {
	l := &leaderState{r: r, Leader: begin(tracker.Options{
		Group: r.options.Group, Self: r.node.self, Term: r.mu.Term, MayUseReserve: r.options.Essential,
		Unthrottled: r.options.controller, SkipUnreplicatedSync: r.node.options.SkipUnreplicatedSync,
	}, r.viewLocked())}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	r.mu.leader, r.mu.suspendedTerm = l, 0
	// After a forced election the last leader's start may lie among offsets that are yet to be given out.
	r.mu.follower.LeaderStart = min(r.mu.follower.LeaderStart, r.endLocked().Offset)
	l.followMembersLocked()
	return l
}

func (r *Replica) stopLeadingLocked() {
	if l := r.mu.leader; l != nil {
		l.cancel()
		if l.grace != nil {
			l.grace.Stop()
		}
		r.mu.leader = nil
		r.node.mesh.Claim(r.options.Group, transport.Claim{})
	}
	r.notifyLocked()
	signal(r.mu.schedule.wake)
}

// followMembersLocked gives each other member of the latest membership a sender.
func (l *leaderState) followMembersLocked() {
	l.SetMembers(l.r.viewLocked())
	l.senders = slices.DeleteFunc(l.senders, func(s *sender) bool {
		if l.Follower(s.Member) != s.Progress {
			s.cancel()
		}
		return s.ctx.Err() != nil
	})
	for _, p := range l.Followers {
		if l.sender(p.Member) == nil {
			s := &sender{Progress: p, r: l.r, l: l}
			s.ctx, s.cancel = context.WithCancel(l.ctx)
			l.senders = append(l.senders, s)
		}
	}
	l.announceLocked()
}

// sender returns nil for one who is no follower.
func (l *leaderState) sender(member Member) *sender {
	for _, s := range l.senders {
		if s.Member == member {
			return s
		}
	}
	return nil
}

// wakeSenders may be called on nil.
func (l *leaderState) wakeSenders() {
	if l != nil {
		for _, s := range l.senders {
			s.wakeLocked()
		}
	}
}

// unpauseSendersLocked is part of every check.
func (l *leaderState) unpauseSendersLocked() {
	for _, s := range l.senders {
		if wait := time.Until(s.pausedUntil); wait > 0 {
			l.r.scheduleCheckLocked(wait)
		} else if l.r.node.peers.Up(s.Member) {
			s.wakeLocked()
		}
	}
}

func (l *leaderState) contactingFollowers() bool {
	return slices.ContainsFunc(l.senders, func(s *sender) bool { return s.contacting })
}

func (l *leaderState) announceLocked() {
	l.r.node.mesh.Claim(l.Group, transport.Claim{Term: l.Term, Serving: l.Serving(), InSync: l.InSyncNodes()})
}

// stored counts the leader's own copy of the entries up to an index, unless err says that there is none.
func (l *leaderState) stored(raftIndex uint64, err error) error {
	r := l.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && r.mu.leader == l {
		l.Stored(raftIndex, r.mustSyncLocked())
		l.Synced(r.syncedIndexLocked())
		l.advanceLocked()
	}
	return err
}

// advanceLocked follows every event that the tracker is told of.
func (l *leaderState) advanceLocked() {
	r := l.r
	if r.mu.leader != l {
		return
	}
	now, before := time.Now(), l.Committed
	a := l.Advance(now, r.viewLocked())
	if a.Committed > 0 {
		r.applyLocked(l.Committed, now.UnixMilli())
		if r.mu.leader != l {
			return // the state machine has failed
		}
		l.committedLocked(before, a)
	}
	if a.InSync {
		l.announceLocked()
		r.scheduleCheckLocked(0)
	}
	if a.Witness {
		l.wakeSenders()
		r.scheduleCheckLocked(0)
	}
	if a.InSync || a.OnDisk {
		r.notifyLocked()
	}
	if !a.Deadline.IsZero() && !l.graceRunning {
		l.startGraceLocked(a.Deadline.Sub(now))
	}
	l.startSyncsLocked()
}

func (l *leaderState) committedLocked(before uint64, a tracker.Advanced) {
	r := l.r
	if before < l.First {
		l.announceLocked()
		r.notifyLocked() // a resumed leader may have had nothing to apply
	} else if !r.options.controller {
		r.node.commits.add(a)
	}
	if before < max(l.First, r.mu.applied.MembersIndex) {
		r.hurrySyncOnlyLocked()
		r.scheduleCheckLocked(0)
	}
	for _, s := range l.senders {
		if s.Match >= l.Committed || s.Eager {
			s.wakeLocked()
		}
	}
}

// startGraceLocked leaves the timer running when the entries commit, since a busy partition would reset it for each.
func (l *leaderState) startGraceLocked(delay time.Duration) {
	l.graceRunning = true
	if l.grace != nil {
		l.grace.Reset(delay)
		return
	}
	l.grace = time.AfterFunc(delay, func() {
		l.r.mu.Lock()
		defer l.r.mu.Unlock()
		l.graceRunning = false
		l.advanceLocked()
	})
}

// InSync is the number of replicas that have caught up, or 0 if this one does not lead.
func (r *Replica) InSync() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mu.leader == nil {
		return 0
	}
	return r.mu.leader.InSyncCount()
}
