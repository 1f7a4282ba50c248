package replication

import (
	"context"
	"sync/atomic"
	"time"

	"millrace/replication/tracker"
	"millrace/replication/wire"
)

// syncRetryPause follows a sync that has failed, or that a follower has not confirmed.
const syncRetryPause = 50 * time.Millisecond

// startSyncsLocked starts the syncs that the tracker wants. Each replica has one under way at a time.
func (l *leaderState) startSyncsLocked() {
	if !l.syncing && l.WantsSync() {
		l.syncing = true
		l.r.background.Go(l.syncOwnLog)
	}
	for _, s := range l.senders {
		if _, wanted := l.SyncRequest(s.Progress, l.r.viewLocked()); wanted && !s.syncing {
			s.syncing = true
			l.r.background.Go(s.requestSyncs)
		}
	}
}

func (l *leaderState) syncOwnLog() {
	r := l.r
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.mu.leader == l && l.WantsSync() {
		r.mu.Unlock()
		_, err := r.log().Flush()
		if err != nil {
			err = r.refuse(err)
		}
		r.mu.Lock()
		l.syncErr = err
		if err != nil {
			r.notifyLocked()
			r.mu.Unlock()
			pause(l.ctx, syncRetryPause)
			r.mu.Lock()
		}
		if r.mu.leader == l {
			l.Synced(r.syncedIndexLocked())
			l.advanceLocked()
		}
	}
	l.syncErr = nil
	l.syncing = false
}

func (s *sender) requestSyncs() {
	r := s.r
	r.mu.Lock()
	defer r.mu.Unlock()
	for s.ctx.Err() == nil {
		entry, wanted := s.l.SyncRequest(s.Progress, r.viewLocked())
		if !wanted {
			break
		}
		r.mu.Unlock()
		a, err := r.call(s.ctx.Done(), s.Member, kindFlush, wire.Call{Term: s.l.Term, Last: entry})
		synced := err == nil && a.Granted
		if !synced {
			pause(s.ctx, syncRetryPause)
		}
		r.mu.Lock()
		if synced && s.ctx.Err() == nil {
			s.l.FollowerSynced(s.Progress, entry.Index)
			s.l.advanceLocked()
		}
	}
	s.syncing = false
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}

// commitCounts are the entries that a node's leaders of partitions have committed.
type commitCounts struct{ inMemory, bySync atomic.Uint64 }

func (c *commitCounts) add(a tracker.Advanced) {
	if a.BySync {
		c.bySync.Add(a.Committed)
	} else {
		c.inMemory.Add(a.Committed)
	}
}

// Commits counts the entries that this node has committed as a partition's leader: without a sync, and after one.
func (n *Node) Commits() (inMemory, bySync uint64) {
	return n.commits.inMemory.Load(), n.commits.bySync.Load()
}
