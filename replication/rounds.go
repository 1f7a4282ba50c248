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
	ticker := time.NewTicker(min(n.options.SyncInterval, n.options.RetentionCheckInterval))
	defer ticker.Stop()
	var aged time.Time
	for released := time.Now(); ; {
		var now time.Time
		select {
		case now = <-ticker.C:
		case <-v.hurry:
			now = time.Now()
		case <-n.ctx.Done():
			return
		}
		u := upkeep{now: time.Now().UnixMilli()}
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
	}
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
