package leader

import (
	"time"

	"millrace/replication/internal/base"
	"millrace/replication/internal/remote"
	"millrace/replication/tracker"
	"millrace/replication/wire"
)

// syncRetryPause follows a sync that has failed, or that a follower has not confirmed.
const syncRetryPause = 50 * time.Millisecond

// CountOwnCopy tells the tracker that the leader has written the entries up to an index.
func (l *Leader) CountOwnCopy(raftIndex uint64) {
	l.Base.Mu.Lock()
	defer l.Base.Mu.Unlock()
	l.CountOwnCopyLocked(raftIndex)
}

// CountOwnCopyLocked is CountOwnCopy under the lock.
func (l *Leader) CountOwnCopyLocked(raftIndex uint64) {
	if !l.stopped {
		l.Stored(raftIndex, l.Store.MustSyncLocked())
		l.Synced(l.Store.SyncedIndexLocked())
		l.AdvanceLocked()
	}
}

// AdvanceLocked follows every event that the tracker is told of. The tracker applies the commit rule. This applies what
// has committed, wakes those who wait for it, and starts the syncs that the rule asks for.
func (l *Leader) AdvanceLocked() {
	if l.stopped {
		return
	}
	now, before := time.Now(), l.Committed
	a := l.Advance(now, l.Store.ViewLocked())
	if a.Committed > 0 {
		l.Store.ApplyLocked(l.Committed, now.UnixMilli())
		if l.stopped {
			return // the state machine has failed
		}
		l.committedLocked(before, a)
	}
	if a.InSync {
		l.announceLocked()
		l.Checks.NowLocked()
	}
	if a.Witness {
		l.WakeSendersLocked()
		l.Checks.NowLocked()
	}
	if a.InSync || a.OnDisk {
		l.Base.NotifyLocked()
	}
	if !a.Deadline.IsZero() && !l.graceRunning {
		l.startGraceLocked(a.Deadline.Sub(now))
	}
	l.startSyncsLocked()
}

// committedLocked follows a rise of the commit index from before.
func (l *Leader) committedLocked(before uint64, a tracker.Advanced) {
	switch {
	case before < l.First: // it begins to serve
		l.announceLocked()
		l.Base.NotifyLocked() // a resumed leader may have had nothing to apply
	case l.Base.Controller: // only partitions are counted
	case a.BySync:
		l.Node.CommitsBySync.Add(a.Committed)
	default:
		l.Node.CommitsInMemory.Add(a.Committed)
	}
	if before < max(l.First, l.Store.Applied.MembersIndex) { // the no-op or a membership has committed
		l.Store.UpdateSyncOnlyLocked()
		l.Checks.NowLocked()
	}
	for _, s := range l.senders {
		if s.Match >= l.Committed || s.Eager {
			s.wakeLocked()
		}
	}
}

// startGraceLocked starts the timer. It is left running when the entries commit, or a busy partition would reset it for each.
func (l *Leader) startGraceLocked(delay time.Duration) {
	l.graceRunning = true
	if l.grace != nil {
		l.grace.Reset(delay)
		return
	}
	l.grace = time.AfterFunc(delay, func() {
		l.Base.Mu.Lock()
		defer l.Base.Mu.Unlock()
		l.graceRunning = false
		l.AdvanceLocked()
	})
}

// startSyncsLocked starts the syncs that the tracker wants. Each replica has one under way at a time.
func (l *Leader) startSyncsLocked() {
	if !l.syncing && l.WantsSync() {
		l.syncing = true
		l.Base.Background.Go(l.syncOwnLog)
	}
	for _, s := range l.senders {
		if _, wanted := l.SyncRequest(s.Progress, l.Store.ViewLocked()); wanted && !s.syncing {
			s.syncing = true
			l.Base.Background.Go(s.requestSyncs)
		}
	}
}

// syncOwnLog flushes the leader's log for as long as the tracker wants it synced.
func (l *Leader) syncOwnLog() {
	mu := &l.Base.Mu
	mu.Lock()
	defer mu.Unlock()
	for !l.stopped && l.WantsSync() {
		mu.Unlock()
		_, err := l.Store.Log().Flush()
		if err != nil {
			err = l.Store.WriteFailed(err)
		}
		mu.Lock()
		l.syncErr = err
		if err != nil {
			l.Base.NotifyLocked()
			mu.Unlock()
			base.Sleep(l.ctx, syncRetryPause)
			mu.Lock()
		}
		if !l.stopped {
			l.Synced(l.Store.SyncedIndexLocked())
			l.AdvanceLocked()
		}
	}
	l.syncErr, l.syncing = nil, false
}

// requestSyncs asks the follower to flush for as long as the tracker wants it synced. role.flushForLeader answers.
func (s *sender) requestSyncs() {
	l, mu := s.l, &s.l.Base.Mu
	mu.Lock()
	defer mu.Unlock()
	for s.ctx.Err() == nil {
		entry, wanted := l.SyncRequest(s.Progress, l.Store.ViewLocked())
		if !wanted {
			break
		}
		mu.Unlock()
		a, err := l.Base.Call(s.ctx.Done(), s.Member, remote.KindFlush, wire.Call{Term: l.Term, Last: entry})
		synced := err == nil && a.Granted
		if !synced {
			base.Sleep(s.ctx, syncRetryPause)
		}
		mu.Lock()
		if synced && s.ctx.Err() == nil {
			l.FollowerSynced(s.Progress, entry.Index)
			l.AdvanceLocked()
		}
	}
	s.syncing = false
}
