package sim

import (
	"time"

	"millrace/replication/membership"
	"millrace/replication/stall"
)

const (
	// defaultTick is that of the default disk.stall.timeout.ms.
	defaultTick = 4 * time.Second / stall.TicksPerTimeout
	// takeoverTime is how soon writes must resume after the leader's disk has hung.
	takeoverTime = 10 * time.Second
)

// stallDisk hangs a disk whose node has a short timeout, so that it notices and recovers within a history.
func (w *world) stallDisk(n *node) {
	w.hangDisk(n)
	w.monitor(n, pick(w, time.Millisecond, 5*time.Millisecond))
}

// monitor stands for volume.Monitor, until the disk is well again. Some call waits for the disk whenever that hangs.
func (w *world) monitor(n *node, interval time.Duration) {
	if n.monitored || n.release {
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

// setStall stands for replication's stalls.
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
	if r.leader != nil && r.leader.MustGiveWay(r.facts()) {
		w.counts[GivenWay]++
		r.stepDown()
	}
	if state.Withdrawn && !before.Withdrawn {
		for _, caller := range r.callers { // the peers interrupt their calls
			caller.fail()
		}
	}
}

// groupPeerState is the failure detector as the replica's group uses it.
func (r *replica) groupPeerState(member membership.Member) membership.PeerState {
	state := r.peerState(member)
	if !state.Withdrawn {
		return state
	}
	return membership.Peers(r.peerState).Among(r.self, r.view().Members())(member)
}

// refusesRequests reports whether the replica turns its peers away, since it would keep them waiting.
func (r *replica) refusesRequests() bool {
	return r.node.stall.Hung && r.leader == nil && r.facts().StandsAside()
}

// checkHungLeader wants another replica to take over from a leader whose disk hangs, with no report of a loss, and the
// first to come back unaided. Another voter's disk may be reported as very slow meanwhile.
func (w *world) checkHungLeader() {
	if !w.upgraded || len(w.target.Voters) < 3 || !w.chance(0.3) {
		return
	}
	w.runUntil(settleTime, w.idle)
	old, reports := w.leader(), w.counts[ElectionsWithPossibleLoss]
	n := old.r.node
	old.r.tracef("has a disk that hangs")
	n.disk.hungUntil = w.elapsed + takeoverTime + time.Second
	old.r.after(0, func() { old.produce(true) })
	w.monitor(n, defaultTick)
	if other := w.nodes[pick(w, w.target.Voters...).Node]; other != n && !other.monitored && !other.release && w.chance(0.5) {
		w.setStall(other, stall.State{Stalled: true, Failing: true, Withdrawn: w.chance(0.5), Answering: true})
		w.schedule(takeoverTime, nil, func() { w.setStall(other, stall.State{}) })
	}
	deadline := w.elapsed + takeoverTime
	if !w.runUntil(takeoverTime, func() bool { return w.serving() && w.leader().r != old.r }) {
		w.failf(NoProgress, "nobody has taken over from n%d, whose disk hangs", n.id)
	}
	l := w.leader()
	goal := l.r.view().LastIndex() + 1
	l.r.after(0, func() { l.produce(false) })
	if !w.runUntil(deadline-w.elapsed, func() bool { return l.Committed >= goal }) {
		w.failf(NoProgress, "n%d has taken over from a hung disk, and commits nothing", l.r.node.id)
	}
	w.runUntil(settleTime, w.idle)
	if !w.serving() || w.counts[ElectionsWithPossibleLoss] > reports {
		w.failf(NoProgress, "after a hung disk, serving is %v, with %d reports of a possible loss",
			w.serving(), w.counts[ElectionsWithPossibleLoss]-reports)
	}
	w.checkSettled()
	w.counts[HungLeaders]++
}
