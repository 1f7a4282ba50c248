package sim

import (
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/stall"
)

const (
	// convergeTime is ample for hung disks to return, and for the longest pauses of the cores.
	convergeTime = 2 * time.Minute
	// commitTime is enough for a few messages, the grace and a sync, and too short for a background sync to help.
	commitTime = 100 * time.Millisecond
	// failoverTime is what a group with a witness may take to go on without a replica.
	failoverTime = 2 * time.Second
	// takeoverTime is how soon writes must commit again after the leader's disk has hung.
	takeoverTime = 10 * time.Second
	// defaultTick is the interval of a monitor with the default disk.stall.timeout.ms.
	defaultTick = 4 * time.Second / stall.TicksPerTimeout
)

// progressCheck judges liveness, as the observer judges safety.
type progressCheck struct {
	w      *world
	faults *injector
}

// run is the second part of a history: the faults end, and the group must do what is promised.
func (c progressCheck) run() {
	c.endFaults()
	c.w.runUntil(convergeTime, c.idle)
	if l := c.w.leader(); l == nil || !l.Serving() && !c.canCommit(l) {
		c.excuseLeaderless()
		return
	}
	c.dropFormerMembers()
	c.checkConverged()
	c.w.counts[Converged]++
	c.checkHealthyCommit()
	if c.w.upgraded {
		c.checkCommit(true)
	}
	c.checkHungLeader()
	if c.w.target.WitnessCount() > 0 {
		c.checkEitherReplicaLost()
		return
	}
	if len(c.w.target.Voters) >= 3 {
		c.checkSlowVoter()
	}
	if c.w.upgraded && len(c.w.target.Voters) == 3 {
		c.checkOneDownForGood()
	}
}

func (c progressCheck) endFaults() {
	c.w.tracef("THE FAULTS END")
	c.w.faulty, c.w.syncInterval = false, 3*time.Second
	if c.w.lastMove.waiting {
		c.w.lastMove.waiting = false
		c.w.metadataChanged()
	}
	for _, n := range c.w.nodes {
		n.disk.hungUntil = 0
		c.faults.reconnect(n)
		if n.full {
			c.faults.setFull(n, false)
		}
		if n.replica != nil && n.replica.stopping {
			c.w.stop(n)
		}
		c.w.start(n)
	}
	for _, n := range c.w.nodes { // a frozen process that has nothing to do looks idle
		if left := n.replica.frozenUntil - c.w.elapsed; left > 0 {
			c.w.runFor(left)
		}
	}
}

// dropFormerMembers does as a broker, which deletes a replica that has moved away. One that has missed its own removal
// might ask for pre-votes until then.
func (c progressCheck) dropFormerMembers() {
	for _, n := range c.w.nodes {
		d := n.disk
		if c.w.target.Has(d.member) || n.replica.leader != nil || c.w.leader().r.view().Members().Has(d.member) {
			continue
		}
		c.w.stop(n)
		if c.w.target.Has(d.member.AsWitness()) {
			c.w.deleteReplica(d)
			c.w.start(n)
		}
	}
	c.w.runUntil(convergeTime, c.idle)
}

// idle reports whether no timer is set and no message is on its way.
func (c progressCheck) idle() bool { return len(c.w.events) == 0 }

// canCommit reports whether a majority of a leader's voters still have a log. Some may have lost theirs since they voted.
func (c progressCheck) canCommit(l *leadership) bool {
	var initialized diskSet
	for _, n := range c.w.nodes {
		if c.w.observer.logs[n.disk.number].last != nil {
			initialized |= n.disk.bit()
		}
		if n.disk.witness.Initialized() {
			initialized |= n.disk.witnessBit()
		}
	}
	return initialized.isMajorityOf(c.w.observer.logs[l.r.disk.number].last.voters)
}

// excuseLeaderless accepts a group without a leader only if some voters have no log left, and the rest cannot elect one.
// A witness has none left if its entry has gone with a replica's files.
func (c progressCheck) excuseLeaderless() {
	var initialized, voters diskSet
	for _, n := range c.w.nodes {
		if n.disk.witness.Initialized() && !c.isLostToDamage(n.disk.witness.Last) {
			initialized |= n.disk.witnessBit()
		}
		if last := c.w.observer.logs[n.disk.number].last; last != nil {
			initialized, voters = initialized|n.disk.bit(), voters|last.voters
			if c.electable(n) {
				c.w.failf(NoProgress, "there is no leader, though n%d could be elected", n.id)
			}
		}
	}
	if initialized.replicas() != 0 && voters&^initialized == 0 {
		c.w.failf(NoProgress, "there is no leader, though every voter runs")
	}
	c.w.counts[Leaderless]++
}

// electable says, without the cores, whether the votes that a node would get are enough.
func (c progressCheck) electable(candidate *node) bool {
	last := c.w.observer.logs[candidate.disk.number].last
	var granted, undamaged, intact diskSet
	for _, n := range c.w.nodes {
		if state := n.disk.witness; state.Initialized() && !last.id.Before(state.Last) {
			granted, undamaged = granted|n.disk.witnessBit()&last.voters, undamaged|n.disk.witnessBit()&last.voters
		}
		theirs := c.w.observer.logs[n.disk.number].last
		if theirs == nil || last.id.Before(theirs.id) {
			continue
		}
		voter := n.disk.bit() & last.voters
		granted |= voter
		if n.replica.integrity() != raftlog.Damaged {
			undamaged |= voter
		}
		if n.replica.integrity() == raftlog.Intact {
			intact |= voter
		}
	}
	return last.voters&candidate.disk.bit() != 0 && (intact.isMajorityOf(last.voters) ||
		granted.replicas() == last.voters.replicas() && granted.isMajorityOf(last.voters) ||
		last.durableRule && intact != 0 && undamaged.isMajorityOf(last.voters))
}

// checkConverged wants the group idle at its target, with every member in sync and intact.
func (c progressCheck) checkConverged() {
	l := c.w.leader()
	last, members := c.w.observer.logs[l.r.disk.number].last, l.r.view().Members()
	switch {
	case last != c.w.observer.commit || !l.Serving():
		c.w.failf(NoProgress, "the leader's log ends with %v, and the last commit is %v", last.id, c.w.observer.commit.id)
	case last.voters != c.w.setOf(c.w.target.Voters) || c.w.setOf(members.Learners) != c.w.setOf(c.w.target.Learners):
		c.w.failf(NoProgress, "the members are %v, and the target is %v", members, c.w.target)
	case last.durableRule != c.w.upgraded:
		c.w.failf(NoProgress, "the durable rule is %v, and cluster version 3 is %v", last.durableRule, c.w.upgraded)
	}
	for _, member := range members.All() {
		r := c.w.nodes[member.Node].replica
		if member.Witness {
			continue // checkEitherReplicaLost needs it
		}
		if !l.IsInSync(member) || r.integrity() != raftlog.Intact || r.view().Last() != last.id || r.applied.Index != last.id.Index {
			c.w.failf(NoProgress, "n%d is %v, has applied %d of %v, and in sync is %v",
				member.Node, r.integrity(), r.applied.Index, last.id, l.IsInSync(member))
		}
	}
	if got := len(l.InSyncNodes()); c.w.target.WitnessCount() > 0 && (got != 2 || l.InSyncCount() != 2+len(c.w.target.Learners)) {
		c.w.failf(NoProgress, "two replicas and a witness have %d nodes in sync, and count %d copies", got, l.InSyncCount())
	}
	if !c.idle() {
		c.w.failf(NotIdle, "%d events are due", len(c.w.events))
	}
}

// checkCommit wants new batches committed soon, and on a majority's disks if that is asked for.
func (c progressCheck) checkCommit(onDisk bool) {
	l := c.w.leader()
	goal := l.r.view().LastIndex() + 2
	l.r.after(0, func() { l.produce(false) })
	l.r.after(c.w.latency(), func() { l.produce(onDisk) })
	if !c.w.runUntil(commitTime, func() bool { return l.Committed >= goal && (!onDisk || l.OnDisk >= goal) }) {
		c.w.failf(NoProgress, "index %d was appended with onDisk=%v; %d is committed and %d on disk", goal, onDisk, l.Committed, l.OnDisk)
	}
}

// checkHealthyCommit wants no sync, then or soon after, unless a setting or a single voter needs one.
func (c progressCheck) checkHealthyCommit() {
	s, before := &c.w.scenario, c.w.counts[Syncs]
	c.checkCommit(false)
	c.w.runFor(commitTime)
	if s.FlushEach || len(c.w.target.Voters) == 1 && !s.SkipUnreplicatedSync {
		return
	}
	if c.w.counts[Syncs] > before {
		c.w.failf(NeedlessSync, "a healthy group has made %d syncs for a commit", c.w.counts[Syncs]-before)
	}
	c.w.counts[HealthyCommits]++
}

// checkSlowVoter wants a commit while a follower that seems well takes no appends.
func (c progressCheck) checkSlowVoter() {
	followers := slices.DeleteFunc(slices.Clone(c.w.target.Voters), func(m membership.Member) bool { return m == c.w.leader().Self })
	slow := c.w.nodes[pick(c.w.dice, followers...).Node].replica
	slow.tracef("is frozen")
	slow.frozenUntil = c.w.elapsed + 2*commitTime
	c.checkCommit(false)
	c.w.runFor(3 * commitTime)
}

// checkOneDownForGood takes one of three voters away. The others must go on, with no loss and no report of one, when
// one of them loses power or its container at that same moment, and later when both do.
func (c progressCheck) checkOneDownForGood() {
	voters := slices.Clone(c.w.target.Voters)
	c.w.random.Shuffle(len(voters), func(i, j int) { voters[i], voters[j] = voters[j], voters[i] })
	gone, first, second := c.w.nodes[voters[0].Node], c.w.nodes[voters[1].Node], c.w.nodes[voters[2].Node]
	reports := c.w.counts[ElectionsWithPossibleLoss]
	c.w.produce()
	c.w.runFor(c.w.between(0, 2*time.Millisecond))
	c.faults.cutPower(gone)
	if c.w.chance(0.3) {
		c.checkGoesOn()
	}
	for _, victims := range [][]*node{{first}, {first, second}} {
		for _, n := range victims {
			pick(c.w.dice, c.faults.cutPower, c.faults.killContainer)(n)
		}
		c.w.runFor(c.w.anyDuration())
		for _, n := range victims {
			c.w.start(n)
		}
		c.checkGoesOn()
	}
	if c.w.counts[ElectionsWithPossibleLoss] > reports {
		c.w.failf(NoProgress, "an election with one of three down has reported a possible loss")
	}
	c.w.counts[OneDownForGood]++
}

// checkGoesOn gives the voters time to elect a leader and to become sync-only, and then wants a commit.
func (c progressCheck) checkGoesOn() {
	if !c.w.runUntil(convergeTime, c.idle) || !c.w.serving() {
		c.w.failf(NoProgress, "two of three voters run; serving is %v and idle is %v", c.w.serving(), c.idle())
	}
	c.checkCommit(false)
}

// checkHungLeader wants another replica to take over from a leader whose disk hangs, with no report of a loss, and the
// first to come back unaided. Another voter's disk may be reported as very slow meanwhile.
func (c progressCheck) checkHungLeader() {
	if !c.w.upgraded || len(c.w.target.Voters) < 3 || !c.w.chance(0.3) {
		return
	}
	c.w.runUntil(convergeTime, c.idle)
	old, reports := c.w.leader(), c.w.counts[ElectionsWithPossibleLoss]
	n := old.r.node
	old.r.tracef("has a disk that hangs")
	n.disk.hungUntil = c.w.elapsed + takeoverTime + time.Second
	old.r.after(0, func() { old.produce(true) })
	c.w.monitor(n, defaultTick)
	if other := c.w.nodes[pick(c.w.dice, c.w.target.Voters...).Node]; other != n && !other.monitored && !other.version2 && c.w.chance(0.5) {
		c.w.setStall(other, stall.State{Stalled: true, Failing: true, Withdrawn: c.w.chance(0.5), Answering: true})
		c.w.schedule(takeoverTime, nil, func() { c.w.setStall(other, stall.State{}) })
	}
	deadline := c.w.elapsed + takeoverTime
	if !c.w.runUntil(takeoverTime, func() bool { return c.w.serving() && c.w.leader().r != old.r }) {
		c.w.failf(NoProgress, "nobody has taken over from n%d, whose disk hangs", n.id)
	}
	l := c.w.leader()
	goal := l.r.view().LastIndex() + 1
	l.r.after(0, func() { l.produce(false) })
	if !c.w.runUntil(deadline-c.w.elapsed, func() bool { return l.Committed >= goal }) {
		c.w.failf(NoProgress, "n%d has taken over from a hung disk, and commits nothing", l.r.node.id)
	}
	c.w.runUntil(convergeTime, c.idle)
	if !c.w.serving() || c.w.counts[ElectionsWithPossibleLoss] > reports {
		c.w.failf(NoProgress, "after a hung disk, serving is %v, with %d reports of a possible loss",
			c.w.serving(), c.w.counts[ElectionsWithPossibleLoss]-reports)
	}
	c.checkConverged()
	c.w.counts[HungLeaders]++
}

// checkEitherReplicaLost takes each of two replicas away, one after the other, at any moment of a write. The other must go on
// soon, with no loss and no report of one, even if it then loses power and the witness goes too.
func (c progressCheck) checkEitherReplicaLost() {
	replicas, reports := c.w.target.Replicas(), c.w.counts[ElectionsWithPossibleLoss]
	third := c.w.nodes[c.w.target.Voters[2].Node]
	for range 2 {
		i := c.w.random.IntN(2)
		gone, survivor := c.w.nodes[replicas[i].Node], c.w.nodes[replicas[1-i].Node]
		c.w.produce()
		if c.w.chance(0.5) { // a membership entry is on its way too
			c.w.target.Version++
			c.w.metadataChanged()
		}
		c.w.runFor(c.w.between(0, 8*time.Millisecond))
		if gone.replica.leader == nil && c.w.chance(0.3) {
			gone.replica.frozenUntil = c.w.elapsed + 2*failoverTime
			c.checkTakesWrites(survivor)
		}
		pick(c.w.dice, c.faults.kill, c.faults.cutPower)(gone)
		c.checkTakesWrites(survivor)
		c.w.runUntil(convergeTime, c.idle)
		if c.w.chance(0.3) {
			c.checkTakesWrites(survivor) // the last batch may have committed with a membership entry, and demoted nobody
			c.faults.cutPower(third)
			c.checkTakesWrites(survivor)
			c.w.runUntil(convergeTime, c.idle)
		}
		c.faults.cutPower(survivor)
		c.w.start(survivor)
		c.checkTakesWrites(survivor)
		c.w.start(gone)
		c.w.start(third)
		c.w.runUntil(convergeTime, c.idle)
		c.checkConverged()
	}
	if c.w.counts[ElectionsWithPossibleLoss] > reports {
		c.w.failf(NoProgress, "an election with one of two replicas down has reported a possible loss")
	}
	c.w.counts[EitherReplicaLost]++
}

// checkTakesWrites wants a node to commit a new batch, and report it on disk, within failoverTime.
func (c progressCheck) checkTakesWrites(n *node) {
	r, limit := n.replica, c.w.elapsed+failoverTime
	if !c.w.runUntil(failoverTime, func() bool { return r.leader != nil && r.leader.Serving() }) {
		c.w.failf(NoProgress, "n%d does not take over", n.id)
	}
	l := r.leader
	goal := r.view().LastIndex() + 1
	r.after(0, func() { l.produce(true) })
	if !c.w.runUntil(limit-c.w.elapsed, func() bool { return l.OnDisk >= goal }) {
		c.w.failf(NoProgress, "n%d does not go on alone", n.id)
	}
}

// isLostToDamage reports whether a damaged disk has had an entry, and no log reaches it any more.
func (c progressCheck) isLostToDamage(id raftlog.EntryID) bool {
	return c.w.observer.entries[id].synced&c.w.observer.damagedDisks != 0 && !slices.ContainsFunc(c.w.nodes, func(n *node) bool {
		last := c.w.observer.logs[n.disk.number].last
		return last != nil && !last.id.Before(id)
	})
}
