package replication

import (
	"slices"
	"sync"
	"time"
)

// releaseInterval is how long a segment must lie unused before it is closed and unmapped.
const releaseInterval = 30 * time.Second

// maintain syncs a directory's replicas, applies their retention and closes their idle files, each at its own
// interval. Each directory has its own passes, so that a slow disk holds up no other.
func (n *Node) maintain(v *dataDir) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	o, began := n.options, time.Now()
	syncDue, releaseDue := began.Add(o.SyncInterval), began.Add(releaseInterval)
	retentionDue := began.Add(min(o.SyncInterval, o.RetentionCheckInterval)) // what expired during a stop goes soon
	for {
		timer.Reset(min(time.Until(syncDue), time.Until(retentionDue), time.Until(releaseDue)))
		select {
		case <-timer.C:
		case <-v.hurry:
			syncDue = time.Time{}
		case <-n.ctx.Done():
			return
		}
		now := time.Now()
		u := pass{now: now.UnixMilli(), skipSync: now.Before(syncDue), age: !now.Before(retentionDue), release: !now.Before(releaseDue)}
		replicas := slices.Collect(n.activeReplicas())
		if u.age || u.release {
			replicas = n.replicas()
		}
		u.backlogged = n.checks.idle.Backlog() >= largeBacklog
		if !runPassOver(slices.DeleteFunc(replicas, func(r *Replica) bool { return r.volume != v }), u) && !u.backlogged {
			signal(v.hurry)
		} else if u.backlogged {
			pause(n.ctx, min(backloggedPassPause, o.SyncInterval/4))
		}
		if v == n.dataDir {
			n.claimReserve()
		}
		if !u.skipSync {
			syncDue = now.Add(syncPeriod(o.SyncInterval, time.Since(now)))
		}
		if u.age {
			retentionDue = now.Add(o.RetentionCheckInterval)
		}
		if u.release {
			releaseDue = now.Add(releaseInterval)
		}
	}
}

// syncPeriod is the time from the start of one pass to that of the next. A record is unsynced for a period plus a
// pass. The aim is to keep that under 5/3 of the interval, assuming that the next pass takes 1.5 times the last.
func syncPeriod(interval, took time.Duration) time.Duration {
	return max(0, interval-max(0, took+took/2-interval/3*2))
}

// every calls do at each interval, until the node stops.
func (n *Node) every(interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-n.ctx.Done():
			return
		}
	}
}

// watchDirectory does what must not wait for a sync, whose interval may be hours.
func (n *Node) watchDirectory(v *dataDir) {
	n.every(time.Second, func() {
		n.probe(v)
		_ = v.space.Check(0) // others may use the disk too
		for r := range n.activeReplicas() {
			if r.volume == v && len(v.hurry) == 0 {
				r.mu.Lock()
				r.hurrySyncOnlyLocked()
				r.mu.Unlock()
			}
		}
		if v == n.dataDir {
			n.announceWaits()
		}
	})
}

// enforceMaxLag shrinks the in-sync replicas of the groups that this node leads. It touches no disk, so a slow
// one cannot delay it. A follower is dropped at most two checks late.
func (n *Node) enforceMaxLag() {
	n.every(max(n.options.Peering.MaxLag/10, 10*time.Millisecond), func() {
		for r := range n.activeReplicas() {
			r.mu.Lock()
			if l := r.mu.leader; l != nil {
				l.DropLaggards(time.Now(), n.options.Peering.MaxLag)
				l.advanceLocked()
			}
			r.mu.Unlock()
		}
	})
}

func (n *Node) runPass(u pass) { runPassOver(n.replicas(), u) }

const (
	// syncsPerRound share one sync of the file system and one transaction. Each takes a goroutine.
	syncsPerRound = 8192
	// recordsPerRound keeps a transaction short, since elections wait for the next one.
	recordsPerRound = 512
	// backloggedPassPause is there because each election asks for a pass, and each pass looks at every active replica.
	backloggedPassPause = 500 * time.Millisecond
	// longestRecordRounds keeps replicas that have only a record to store from delaying the next syncs.
	longestRecordRounds = time.Second
)

// runPassOver first serves the replicas that have traffic or batches to sync, and then the rest, for which it may run out of time.
func runPassOver(replicas []*Replica, u pass) (finished bool) {
	var unsynced, rest []*Replica
	for _, r := range replicas {
		if l := r.log(); l.Tail() != l.Synced() && l.End().Offset > 0 || r.hasTraffic() {
			unsynced = append(unsynced, r)
		} else {
			rest = append(rest, r)
		}
	}
	for len(unsynced) > 0 {
		unsynced = maintainRound(unsynced, syncsPerRound, u)
	}
	for began := time.Now(); len(rest) > 0 && (u.final || u.age || !u.backlogged && time.Since(began) < longestRecordRounds); {
		rest = maintainRound(rest, recordsPerRound, u)
	}
	for i := 0; u.release && i < len(replicas); i++ {
		replicas[i].releaseIdle()
	}
	return len(rest) == 0
}

// maintainRound runs the first replicas that have work at once, so that they share their syncs and their transaction.
func maintainRound(replicas []*Replica, size int, u pass) (left []*Replica) {
	var all sync.WaitGroup
	for ; len(replicas) > 0 && size > 0; replicas = replicas[1:] {
		if r := replicas[0]; r.needsMaintenance(u) {
			all.Go(func() { r.maintain(u) })
			size--
		}
	}
	all.Wait()
	return replicas
}
