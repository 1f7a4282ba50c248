package replication

import (
	"slices"
	"sync"
	"time"

	"millrace/replication/internal/base"
	"millrace/replication/internal/schedule"
	"millrace/replication/internal/storage"
	"millrace/replication/volume"
)

const (
	// releaseInterval is how long a segment must lie unused before it is closed and unmapped.
	releaseInterval = 30 * time.Second
	// syncsAtOnce share one sync of the file system and one transaction. Each takes a goroutine.
	syncsAtOnce = 8192
	// recordsAtOnce keeps a transaction short, since elections wait for the next one.
	recordsAtOnce = 512
	// recordsTimeLimit keeps the replicas that have only a record to store from delaying the next syncs.
	recordsTimeLimit = time.Second
	// backloggedPause is there because each election asks for a pass, and each pass looks at every active replica.
	backloggedPause = 500 * time.Millisecond
)

// pass is one sync pass over some replicas.
type pass struct {
	storage.Pass
	release    bool // close idle files
	backlogged bool // idle replicas that have only a record to store wait until the elections are over
}

// runSyncPasses syncs a directory's replicas, applies their retention and closes their idle files, each at its own
// interval. Each directory has its own passes, so that a slow disk holds up no other.
func (n *Node) runSyncPasses(v *volume.Volume) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	o, began := n.options, time.Now()
	syncDue, releaseDue := began.Add(o.SyncInterval), began.Add(releaseInterval)
	retentionDue := began.Add(min(o.SyncInterval, o.RetentionCheckInterval)) // what expired during a stop goes soon
	for {
		timer.Reset(min(time.Until(syncDue), time.Until(retentionDue), time.Until(releaseDue)))
		select {
		case <-timer.C:
		case <-v.SyncNow:
			syncDue = time.Time{}
		case <-n.ctx.Done():
			return
		}
		now := time.Now()
		p := pass{
			Pass:    storage.Pass{Now: now.UnixMilli(), SkipSync: now.Before(syncDue), Expire: !now.Before(retentionDue)},
			release: !now.Before(releaseDue), backlogged: n.checks.Idle.Backlog() >= schedule.LargeBacklog,
		}
		replicas := slices.Collect(n.replicas.active())
		if p.Expire || p.release {
			replicas = n.replicas.all()
		}
		finished := p.run(slices.DeleteFunc(replicas, func(r *Replica) bool { return r.store.Dir != v }))
		if p.backlogged {
			base.Sleep(n.ctx, min(backloggedPause, o.SyncInterval/4))
		} else if !finished {
			base.Signal(v.SyncNow)
		}
		if v == n.volumes.Own() {
			n.allocateReserve()
		}
		if !p.SkipSync {
			syncDue = now.Add(o.SyncInterval)
		}
		if p.Expire {
			retentionDue = now.Add(o.RetentionCheckInterval)
		}
		if p.release {
			releaseDue = now.Add(releaseInterval)
		}
	}
}

// run first serves the replicas that have traffic or batches to sync, and then the rest, for which it may run out of time.
func (p pass) run(replicas []*Replica) (finished bool) {
	var unsynced, rest []*Replica
	for _, r := range replicas {
		if l := r.store.Log(); l.Tail() != l.Synced() && l.End().Offset > 0 || r.checks.HasTraffic() {
			unsynced = append(unsynced, r)
		} else {
			rest = append(rest, r)
		}
	}
	for len(unsynced) > 0 {
		unsynced = p.runTogether(unsynced, syncsAtOnce)
	}
	began := time.Now()
	for len(rest) > 0 && (p.Final || p.Expire || !p.backlogged && time.Since(began) < recordsTimeLimit) {
		rest = p.runTogether(rest, recordsAtOnce)
	}
	if p.release {
		for _, r := range replicas {
			r.releaseIdleFiles()
		}
	}
	return len(rest) == 0
}

// runTogether serves the first so many replicas that have work, all at once, so that they share their syncs and their
// transaction. It returns those that it has not looked at.
func (p pass) runTogether(replicas []*Replica, count int) (left []*Replica) {
	var all sync.WaitGroup
	for ; len(replicas) > 0 && count > 0; replicas = replicas[1:] {
		if r := replicas[0]; r.needsPass(p.Pass) {
			count--
			all.Go(func() {
				if r.checkpoints.Maintain(p.Pass) != nil {
					r.releaseIdleFiles() // descriptors may have run out
				}
			})
		}
	}
	all.Wait()
	return replicas
}

// needsPass spares an idle replica a goroutine in each pass. One that waits for an election or for a follower stays
// active, since the node's periodic work must go on looking at it.
func (r *Replica) needsPass(p storage.Pass) bool {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	l := r.role.leader
	return r.checkpoints.NeedsPassLocked(p, r.role.leaderlessLocked() || l != nil && l.HasLaggardLocked())
}

func (r *Replica) releaseIdleFiles() {
	if err := r.store.Log().ReleaseIdle(); err != nil {
		r.base.Logger.Warn().Err(err).Msg("cannot close an idle segment")
	}
}
