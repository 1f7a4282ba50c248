package replication

import (
	"sync"
	"time"
)

// releaseInterval is how long a segment must lie unused before it is closed and unmapped.
const releaseInterval = 30 * time.Second

// maintain syncs a directory's replicas at each interval, and now and then does the rarer work. Each
// directory has its own rounds, so that a slow disk holds up no other.
func (n *Node) maintain(v *volume) {
	timer := time.NewTimer(min(n.options.SyncInterval, n.options.RetentionCheckInterval))
	defer timer.Stop()
	var aged time.Time
	for released := time.Now(); ; {
		select {
		case <-timer.C:
		case <-v.hurry:
		case <-n.ctx.Done():
			return
		}
		now := time.Now()
		u := upkeep{now: now.UnixMilli()}
		if u.age = now.Sub(aged) >= n.options.RetentionCheckInterval; u.age {
			aged = now
		}
		if u.release = now.Sub(released) >= releaseInterval; u.release {
			released = now
		}
		roundOf(n.replicasOn(v), u)
		if v == n.volume {
			n.claimReserve()
		}
		took := time.Since(now)
		timer.Reset(min(syncPeriod(n.options.SyncInterval, took), n.options.RetentionCheckInterval) - took)
	}
}

// syncPeriod is the time from the start of one round to that of the next. A record waits for a period and then
// for a round, so slow rounds begin early: the aim is five thirds of the interval, even if the next takes half as long again.
func syncPeriod(interval, took time.Duration) time.Duration {
	return max(0, interval-max(0, took+took/2-interval/3*2))
}

// lookAround does what must not wait for a sync, whose interval may be hours.
func (n *Node) lookAround(v *volume) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-n.ctx.Done():
			return
		}
		n.probe(v)
		_ = v.space.look(0) // others may use the disk too
		if v == n.volume {
			n.announceWaits()
		}
	}
}

func (n *Node) round(u upkeep) { roundOf(n.replicas(), u) }

// roundOf runs all replicas that have work at once, so that they share their syncs and their records' transaction.
func roundOf(replicas []*Replica, u upkeep) {
	var all sync.WaitGroup
	for _, r := range replicas {
		if r.needsUpkeep(u) {
			all.Go(func() { r.maintain(u) })
		}
	}
	all.Wait()
	for i := 0; u.release && i < len(replicas); i++ {
		replicas[i].releaseIdle()
	}
}
