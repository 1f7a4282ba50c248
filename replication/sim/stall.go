package sim

import (
	"time"

	"millrace/replication/stall"
)

// monitor stands for volume.Monitor, until the disk is well again. Some call waits for the disk whenever that hangs.
func (w *world) monitor(n *node, interval time.Duration) {
	if n.monitored || n.version2 {
		return
	}
	n.monitored = true
	var detector stall.Detector
	var seen stall.Observation
	var tick func()
	tick = func() {
		hangs := n.disk.hungUntil > w.elapsed
		seen.Probing = seen.Probing && hangs
		seen.OldestCall++
		if !hangs {
			seen.OldestCall = 0
		}
		state, probe := detector.Tick(seen)
		seen.Probing = seen.Probing || probe
		w.setStall(n, state)
		n.monitored = hangs || state.Stalled
		if n.monitored {
			w.schedule(interval, nil, tick)
		}
	}
	w.schedule(interval, nil, tick)
}

// setStall stands for replication's stallWatch.
func (w *world) setStall(n *node, state stall.State) {
	before, r := n.stall, n.replica
	n.stall = state
	if r == nil {
		return
	}
	if state != before {
		r.tracef("finds its disk %+v", state)
		w.publish(n)
		r.checkTimer.within(0)
	}
	if r.leader != nil && r.leader.MustStepDownForDisk(r.facts()) {
		w.counts[StepDownsForDisk]++
		r.stepDown()
	}
	if state.Withdrawn && !before.Withdrawn {
		for _, caller := range r.callers { // the peers interrupt their calls
			caller.fail()
		}
	}
}

// refusesRequests reports whether the replica turns its peers away, since it would keep them waiting.
func (r *replica) refusesRequests() bool {
	return r.node.stall.Hung && r.leader == nil && r.facts().HasWithdrawn()
}
