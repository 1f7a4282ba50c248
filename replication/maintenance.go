package replication

import (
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
		runPassOver(n.replicasOn(v), u)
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
		for _, r := range n.replicasOn(v) {
			r.mu.Lock()
			r.hurrySyncOnlyLocked()
			r.mu.Unlock()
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
		for _, r := range n.replicas() {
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

// runPassOver runs all replicas that have work at once, so that they share their syncs and their records' transaction.
func runPassOver(replicas []*Replica, u pass) {
	var all sync.WaitGroup
	for _, r := range replicas {
		if r.needsMaintenance(u) {
			all.Go(func() { r.maintain(u) })
		}
	}
	all.Wait()
	for i := 0; u.release && i < len(replicas); i++ {
		replicas[i].releaseIdle()
	}
}
