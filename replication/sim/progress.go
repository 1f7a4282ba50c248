package sim

import (
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

const (
	// settleTime is ample for hung disks to return, and for the longest pauses of the cores.
	settleTime = 2 * time.Minute
	// commitTime is enough for a few messages, the grace and a sync, and too short for a background sync to help.
	commitTime = 100 * time.Millisecond
	// failoverTime is what a group with a witness may take to go on without a replica.
	failoverTime = 2 * time.Second
)

// checkProgress is the second part of a history: the faults end, and the group must do what is promised.
func (w *world) checkProgress() {
	w.endFaults()
	w.runUntil(settleTime, w.idle)
	if l := w.leader(); l == nil || !l.Serving() && !w.canCommit(l) {
		w.excuseLeaderless()
		return
	}
	w.dropFormerMembers()
	w.checkSettled()
	w.counts[Settled]++
	w.checkHealthyCommit()
	if w.upgraded {
		w.checkCommit(true)
	}
	w.checkHungLeader()
	if w.target.WitnessCount() > 0 {
		w.checkEitherReplicaLost()
		return
	}
	if len(w.target.Voters) >= 3 {
		w.checkSlowVoter()
	}
	if w.upgraded && len(w.target.Voters) == 3 {
		w.checkOneDownForGood()
	}
}

func (w *world) endFaults() {
	w.tracef("THE FAULTS END")
	w.faulty, w.syncInterval = false, 3*time.Second
	if w.lastMove.waiting {
		w.lastMove.waiting = false
		w.metadataChanged()
	}
	for _, n := range w.nodes {
		n.disk.hungUntil = 0
		w.reconnect(n)
		if n.full {
			w.setFull(n, false)
		}
		if n.replica != nil && n.replica.stopping {
			w.stop(n)
		}
		w.start(n)
	}
	for _, n := range w.nodes { // a frozen process that has nothing to do looks idle
		if left := n.replica.frozenUntil - w.elapsed; left > 0 {
			w.runFor(left)
		}
	}
}

// dropFormerMembers does as a broker, which deletes a replica that has moved away. One that has missed its own removal
// might ask for pre-votes until then.
func (w *world) dropFormerMembers() {
	for _, n := range w.nodes {
		d := n.disk
		if w.target.Has(d.member) || n.replica.leader != nil || w.leader().r.view().Members().Has(d.member) {
			continue
		}
		w.stop(n)
		if w.target.Has(d.member.AsWitness()) {
			w.deleteReplica(d)
			w.start(n)
		}
	}
	w.runUntil(settleTime, w.idle)
}

// idle reports whether no timer is set and no message is on its way.
func (w *world) idle() bool { return len(w.events) == 0 }

// canCommit reports whether a majority of a leader's voters still have a log. Some may have lost theirs since they voted.
func (w *world) canCommit(l *leadership) bool {
	var initialized diskSet
	for _, n := range w.nodes {
		if w.observer.logs[n.disk.number].last != nil {
			initialized |= n.disk.bit()
		}
		if n.disk.witness.Initialized() {
			initialized |= n.disk.witnessBit()
		}
	}
	return initialized.isMajorityOf(w.observer.logs[l.r.disk.number].last.voters)
}

// excuseLeaderless accepts a group without a leader only if some voters have no log left, and the rest cannot elect one.
// A witness has none left if its entry has gone with a replica's files.
func (w *world) excuseLeaderless() {
	var initialized, voters diskSet
	for _, n := range w.nodes {
		if n.disk.witness.Initialized() && !w.isLostToDamage(n.disk.witness.Last) {
			initialized |= n.disk.witnessBit()
		}
		if last := w.observer.logs[n.disk.number].last; last != nil {
			initialized, voters = initialized|n.disk.bit(), voters|last.voters
			if w.electable(n) {
				w.failf(NoProgress, "there is no leader, though n%d could be elected", n.id)
			}
		}
	}
	if initialized.replicas() != 0 && voters&^initialized == 0 {
		w.failf(NoProgress, "there is no leader, though every voter runs")
	}
	w.counts[Leaderless]++
}

// electable says, without the cores, whether the votes that a node would get are enough.
func (w *world) electable(candidate *node) bool {
	last := w.observer.logs[candidate.disk.number].last
	var granted, undamaged, intact diskSet
	for _, n := range w.nodes {
		if state := n.disk.witness; state.Initialized() && !last.id.Before(state.Last) {
			granted, undamaged = granted|n.disk.witnessBit()&last.voters, undamaged|n.disk.witnessBit()&last.voters
		}
		theirs := w.observer.logs[n.disk.number].last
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

// checkSettled wants the group idle at its target, with every member in sync and intact.
func (w *world) checkSettled() {
	l := w.leader()
	last, members := w.observer.logs[l.r.disk.number].last, l.r.view().Members()
	switch {
	case last != w.observer.commit || !l.Serving():
		w.failf(NoProgress, "the leader's log ends with %v, and the last commit is %v", last.id, w.observer.commit.id)
	case last.voters != w.setOf(w.target.Voters) || w.setOf(members.Learners) != w.setOf(w.target.Learners):
		w.failf(NoProgress, "the members are %v, and the target is %v", members, w.target)
	case last.durableRule != w.upgraded:
		w.failf(NoProgress, "the durable rule is %v, and cluster version 3 is %v", last.durableRule, w.upgraded)
	}
	for _, member := range members.All() {
		r := w.nodes[member.Node].replica
		if member.Witness {
			continue // checkEitherReplicaLost needs it
		}
		if !l.IsInSync(member) || r.integrity() != raftlog.Intact || r.view().Last() != last.id || r.applied.Index != last.id.Index {
			w.failf(NoProgress, "n%d is %v, has applied %d of %v, and in sync is %v",
				member.Node, r.integrity(), r.applied.Index, last.id, l.IsInSync(member))
		}
	}
	if got := len(l.InSyncNodes()); w.target.WitnessCount() > 0 && (got != 2 || l.InSyncCount() != 2+len(w.target.Learners)) {
		w.failf(NoProgress, "two replicas and a witness have %d nodes in sync, and count %d copies", got, l.InSyncCount())
	}
	if !w.idle() {
		w.failf(NotIdle, "%d events are due", len(w.events))
	}
}

// checkCommit wants new batches committed soon, and on a majority's disks if that is asked for.
func (w *world) checkCommit(onDisk bool) {
	l := w.leader()
	goal := l.r.view().LastIndex() + 2
	l.r.after(0, func() { l.produce(false) })
	l.r.after(w.latency(), func() { l.produce(onDisk) })
	if !w.runUntil(commitTime, func() bool { return l.Committed >= goal && (!onDisk || l.OnDisk >= goal) }) {
		w.failf(NoProgress, "index %d was appended with onDisk=%v; %d is committed and %d on disk", goal, onDisk, l.Committed, l.OnDisk)
	}
}

// checkHealthyCommit wants no sync, then or soon after, unless a setting or a lone voter needs one.
func (w *world) checkHealthyCommit() {
	s, before := &w.scenario, w.counts[Syncs]
	w.checkCommit(false)
	w.runFor(commitTime)
	if s.FlushEach || len(w.target.Voters) == 1 && !s.SkipUnreplicatedSync {
		return
	}
	if w.counts[Syncs] > before {
		w.failf(NeedlessSync, "a healthy group has made %d syncs for a commit", w.counts[Syncs]-before)
	}
	w.counts[HealthyCommits]++
}

// checkSlowVoter wants a commit while a follower that seems well takes no appends.
func (w *world) checkSlowVoter() {
	followers := slices.DeleteFunc(slices.Clone(w.target.Voters), func(m membership.Member) bool { return m == w.leader().Self })
	slow := w.nodes[pick(w, followers...).Node].replica
	slow.tracef("is frozen")
	slow.frozenUntil = w.elapsed + 2*commitTime
	w.checkCommit(false)
	w.runFor(3 * commitTime)
}

// checkOneDownForGood takes one of three voters away. The others must go on, with no loss and no report of one, when
// one of them loses power or its container at that same moment, and later when both do.
func (w *world) checkOneDownForGood() {
	voters := slices.Clone(w.target.Voters)
	w.random.Shuffle(len(voters), func(i, j int) { voters[i], voters[j] = voters[j], voters[i] })
	gone, first, second := w.nodes[voters[0].Node], w.nodes[voters[1].Node], w.nodes[voters[2].Node]
	reports := w.counts[ElectionsWithPossibleLoss]
	w.produce()
	w.runFor(w.between(0, 2*time.Millisecond))
	w.cutPower(gone)
	if w.chance(0.3) {
		w.checkGoesOn()
	}
	for _, victims := range [][]*node{{first}, {first, second}} {
		for _, n := range victims {
			pick(w, w.cutPower, w.killContainer)(n)
		}
		w.runFor(w.anyDuration())
		for _, n := range victims {
			w.start(n)
		}
		w.checkGoesOn()
	}
	if w.counts[ElectionsWithPossibleLoss] > reports {
		w.failf(NoProgress, "an election with one of three down has reported a possible loss")
	}
	w.counts[OneDownForGood]++
}

// checkGoesOn gives the voters time to elect a leader and to become sync-only, and then wants a commit.
func (w *world) checkGoesOn() {
	if !w.runUntil(settleTime, w.idle) || !w.serving() {
		w.failf(NoProgress, "two of three voters run; serving is %v and idle is %v", w.serving(), w.idle())
	}
	w.checkCommit(false)
}
