package sim

import (
	"slices"
	"time"

	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// fault is something that happens to a node, or that an operator does to it.
type fault func(*injector, *node)

// injector makes things go wrong in a world, and plays its operator.
type injector struct {
	w            *world
	faults       []fault // the kinds that this history has
	provocations int     // how many more faults may be aimed at a step
}

// drawFaults chooses a history's kinds of fault.
func (f *injector) drawFaults() []fault {
	if f.w.scenario.MostlyDamage {
		return []fault{
			(*injector).damageBatch,
			pick(f.w.dice, (*injector).damageFiles, (*injector).damageBatch, (*injector).damageTail),
			pick(f.w.dice, (*injector).move, (*injector).freeze),
			pick(f.w.dice, (*injector).kill, (*injector).cutPower, (*injector).cutPowerOfSeveral),
		}
	}
	faults := []fault{(*injector).cutPower}
	for _, kind := range []struct {
		fault
		chance float64
	}{
		{(*injector).kill, 0.5},
		{(*injector).killContainer, 0.4},
		{(*injector).cutPowerOfSeveral, 0.6},
		{(*injector).wipe, 0.1},
		{(*injector).damageTail, 0.2},
		{(*injector).damageFiles, 0.1},
		{(*injector).damageBatch, 0.15},
		{(*injector).freeze, 0.5},
		{(*injector).hangDisk, 0.4},
		{(*injector).stallDisk, 0.3},
		{(*injector).fillDisk, 0.1},
		{(*injector).partition, 0.5},
		{(*injector).misjudge, 0.4},
		{(*injector).move, 0.4},
		{(*injector).transfer, 0.3},
		{(*injector).transferAndStop, 0.15},
		{(*injector).stopCleanly, 0.3},
		{(*injector).stopAllCleanly, 0.3},
		{(*injector).killAll, 0.3},
		{(*injector).backlog, 0.3},
		{(*injector).trim, 0.15},
	} {
		if f.w.chance(kind.chance) {
			faults = append(faults, kind.fault)
		}
	}
	if f.w.scenario.Witness && f.w.chance(0.3) {
		faults = append(faults, (*injector).replaceWitness)
	}
	return faults
}

// run is the first part of a history: clients write while things go wrong.
func (f *injector) run() {
	f.faults, f.provocations = f.drawFaults(), 8
	faultShare := pick(f.w.dice, 0.15, 0.3, 0.5)
	for range f.w.scenario.Steps {
		if f.w.chance(0.7) {
			f.w.runUntil(time.Second, f.w.serving)
		}
		switch n := pick(f.w.dice, f.w.nodes...); {
		case !f.w.upgraded && f.w.chance(0.25):
			f.changeProgram(n)
		case f.w.chance(faultShare):
			if f.w.chance(0.6) { // so that the fault finds batches on their way
				f.w.produce()
				f.w.runFor(f.w.between(0, pick(f.w.dice, 2*time.Millisecond, 15*time.Millisecond)))
			}
			pick(f.w.dice, f.faults...)(f, n)
		default:
			f.w.produce()
		}
		f.w.runFor(pick(f.w.dice, f.w.latency(), f.w.between(0, 4*time.Millisecond), f.w.anyDuration()))
	}
}

// aim may have a fault follow closely on a step of a node's, such as an election or a commit.
func (f *injector) aim(n *node) {
	if f.provocations == 0 || !f.w.faultChance(f.w.scenario.Provocation) {
		return
	}
	f.provocations--
	f.whileFaulty(pick(f.w.dice, 0, f.w.latency(), f.w.between(0, 4*time.Millisecond)), func() {
		pick(f.w.dice, f.faults...)(f, pick(f.w.dice, n, n, pick(f.w.dice, f.w.nodes...)))
	})
}

// whileFaulty does something later, unless the faults have ended by then.
func (f *injector) whileFaulty(delay time.Duration, do func()) {
	f.w.schedule(delay, nil, func() {
		if f.w.faulty {
			do()
		}
	})
}

// halt stops a node, and has it start again later.
func (f *injector) halt(n *node, cause Counter) {
	f.w.counts[cause]++
	f.w.tracef("FAULT n%d: %v", n.id, cause)
	f.w.stop(n)
	f.whileFaulty(f.w.outage(1, 1, 4), func() { f.w.start(n) })
}

func (f *injector) kill(n *node) { f.halt(n, Kills) }

func (f *injector) killAll(*node) {
	for _, n := range f.w.nodes {
		f.kill(n)
	}
}

func (f *injector) killContainer(n *node) {
	f.halt(n, ContainerKills)
	f.w.changeCacheEpoch(n.disk)
}

func (f *injector) cutPower(n *node) {
	f.halt(n, PowerCuts)
	f.w.losePageCache(n.disk)
	f.w.observer.logChanged(n)
}

// cutPowerOfSeveral takes all nodes at the same moment, or all but one.
func (f *injector) cutPowerOfSeveral(*node) {
	spared := pick(f.w.dice, nil, pick(f.w.dice, f.w.nodes...))
	for _, n := range f.w.nodes {
		if n != spared {
			f.cutPower(n)
		}
	}
}

// wipe makes the node a new member, which takes the old one's place in the target.
func (f *injector) wipe(n *node) {
	if len(f.w.disks) == len(f.w.nodes)+maxWipes {
		return
	}
	f.halt(n, Wipes)
	old := n.disk
	f.w.observer.damaged(old)
	n.disk = f.w.newDisk(n.id)
	f.w.target.Voters, f.w.target.Learners = slices.Clone(f.w.target.Voters), slices.Clone(f.w.target.Learners)
	f.w.target.Version++
	for _, list := range [][]membership.Member{f.w.target.Voters, f.w.target.Learners} {
		for i, member := range list {
			if member.Host() == old.member {
				list[i].Directory = n.disk.member.Directory
			}
		}
	}
	f.w.metadataChanged()
}

// damageTail has a start cut off batches that the record does not know to be synced, though they may be.
func (f *injector) damageTail(n *node) {
	f.halt(n, Damages)
	d := n.disk
	known := int(d.stored.record.Synced.End.Ordinal)
	if known < len(d.batches) {
		d.truncate(known + f.w.random.IntN(len(d.batches)-known))
		d.stored.record.MarkDamaged()
		f.w.observer.damaged(d)
		f.w.observer.logChanged(n)
	}
}

// damageFiles leaves a log that cannot be opened. The replica keeps only its term and its vote. A single voter would
// not start at all.
func (f *injector) damageFiles(n *node) {
	f.halt(n, Damages)
	d, old := n.disk, n.disk.stored
	if old.checkpoint.Latest(old.record.Meta).Members.OnlyVoter(d.member) {
		return
	}
	d.truncate(0)
	d.initialize(membership.Membership{})
	record := &d.stored.record
	record.Term, record.VoteTerm, record.VoteFor = old.record.Term, old.record.VoteTerm, old.record.VoteFor
	record.MarkDamaged()
	f.w.observer.damaged(d)
	f.w.observer.logChanged(n)
}

// damageBatch has a running replica find a batch that it cannot read, until a repair or a snapshot replaces it.
func (f *injector) damageBatch(n *node) {
	r := n.replica
	if r == nil || len(n.disk.batches) == 0 {
		return
	}
	found := &damage{batch.Offset(f.w.random.IntN(len(n.disk.batches))), r.leader == nil && r.facts().HasLeader() && f.w.chance(0.7)}
	f.w.counts[Damages]++
	f.w.tracef("FAULT n%d: a damaged batch %+v", n.id, *found)
	r.damage = found
	r.checkTimer.within(0)
	r.after(4*f.w.anyDuration(), func() {
		if r.damage != found {
			return
		}
		r.tracef("has repaired its batch")
		r.damage = nil
		r.checkTimer.within(0)
		if r.integrity() != raftlog.Intact {
			r.requestProbe()
		}
	})
}

// freeze suspends a process, and its peers do not notice.
func (f *injector) freeze(n *node) {
	if r := n.replica; r != nil {
		f.w.counts[Freezes]++
		r.frozenUntil = max(r.frozenUntil, f.w.elapsed+f.w.anyDuration())
		f.w.tracef("FAULT n%d: frozen until %.6f", n.id, r.frozenUntil.Seconds())
	}
}

func (f *injector) hangDisk(n *node) {
	f.w.counts[HungDisks]++
	n.disk.hungUntil = f.w.elapsed + f.w.outage(1, 1, 12)
	f.w.tracef("FAULT n%d: its disk hangs until %.6f", n.id, n.disk.hungUntil.Seconds())
}

// backlog stands for the other groups of a node that all need an election, or for a node that is starved of processor time.
func (f *injector) backlog(n *node) {
	if n.backloggedUntil > 0 {
		return
	}
	length := f.w.outage(1, 1, 8)
	f.w.counts[Backlogs]++
	f.w.tracef("FAULT n%d: backlogged for %v", n.id, length)
	n.backloggedUntil = f.w.elapsed + length + 1
	f.w.publish(n)
	f.w.schedule(length, nil, func() {
		n.backloggedUntil = 0
		f.w.publish(n)
	})
}

func (f *injector) fillDisk(n *node) {
	f.w.tracef("FAULT n%d: its disk is nearly full", n.id)
	f.setFull(n, true)
	f.whileFaulty(2*f.w.anyDuration(), func() { f.setFull(n, false) })
}

func (f *injector) setFull(n *node, full bool) {
	n.full = full
	f.w.publish(n)
	if n.replica != nil {
		n.replica.peerChanged(n.id, false)
	}
}

// partition cuts a node off from all others, or from some.
func (f *injector) partition(n *node) {
	all := f.w.chance(0.5)
	for _, other := range f.w.nodes {
		n.cutOff[other.id] = other != n && (all || f.w.chance(0.5))
	}
	f.w.tracef("FAULT n%d: cut off from %v", n.id, n.cutOff[:len(f.w.nodes)])
	f.linksChanged(n)
	f.whileFaulty(f.w.outage(1, 4), func() { f.reconnect(n) })
}

func (f *injector) reconnect(n *node) {
	if n.cutOff != [maxNodes]bool{} {
		f.w.tracef("n%d is connected again", n.id)
		n.cutOff = [maxNodes]bool{}
		f.linksChanged(n)
	}
}

func (f *injector) linksChanged(n *node) {
	f.w.publish(n)
	for _, other := range f.w.nodes {
		if other != n && n.replica != nil {
			n.replica.detector.pollWithin(f.w.detectionDelay(), other)
		}
	}
}

// misjudge has a replica take a node for dead that is not.
func (f *injector) misjudge(subject *node) {
	if r := pick(f.w.dice, f.w.nodes...).replica; r != nil && r.node != subject {
		f.w.tracef("FAULT n%d: takes n%d for dead", r.node.id, subject.id)
		r.detector.update(subject, peerView{})
		r.detector.pollWithin(f.w.anyDuration(), subject)
	}
}

// stallDisk hangs a disk whose node has a short timeout, so that it notices and recovers within a history.
func (f *injector) stallDisk(n *node) {
	f.hangDisk(n)
	f.w.monitor(n, pick(f.w.dice, time.Millisecond, 5*time.Millisecond))
}
