package sim

import (
	"slices"
	"time"

	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// fault is something that befalls a node, or that an operator does to it.
type fault func(*world, *node)

// drawFaults chooses a history's kinds of fault.
func (w *world) drawFaults() []fault {
	if w.scenario.MostlyDamage {
		return []fault{
			(*world).damageBatch,
			pick(w, (*world).damageFiles, (*world).damageBatch, (*world).damageTail),
			pick(w, (*world).move, (*world).freeze),
			pick(w, (*world).kill, (*world).cutPower, (*world).cutPowerOfSeveral),
		}
	}
	faults := []fault{(*world).cutPower}
	for _, kind := range []struct {
		fault
		chance float64
	}{
		{(*world).kill, 0.5},
		{(*world).killContainer, 0.4},
		{(*world).cutPowerOfSeveral, 0.6},
		{(*world).wipe, 0.1},
		{(*world).damageTail, 0.2},
		{(*world).damageFiles, 0.1},
		{(*world).damageBatch, 0.15},
		{(*world).freeze, 0.5},
		{(*world).hangDisk, 0.4},
		{(*world).stallDisk, 0.3},
		{(*world).fillDisk, 0.1},
		{(*world).partition, 0.5},
		{(*world).misjudge, 0.4},
		{(*world).move, 0.4},
		{(*world).transfer, 0.3},
		{(*world).retire, 0.15},
		{(*world).stopCleanly, 0.3},
		{(*world).stopAllCleanly, 0.3},
		{(*world).killAll, 0.3},
		{(*world).backlog, 0.3},
		{(*world).trim, 0.15},
	} {
		if w.chance(kind.chance) {
			faults = append(faults, kind.fault)
		}
	}
	if w.scenario.Witness && w.chance(0.3) {
		faults = append(faults, (*world).replaceWitness)
	}
	return faults
}

// injectFaults is the first part of a history: clients write while things go wrong.
func (w *world) injectFaults() {
	w.faults, w.provocations = w.drawFaults(), 8
	faultChance := pick(w, 0.15, 0.3, 0.5)
	for range w.scenario.Steps {
		if w.chance(0.7) {
			w.runUntil(time.Second, w.serving)
		}
		switch n := pick(w, w.nodes...); {
		case !w.upgraded && w.chance(0.25):
			w.changeProgram(n)
		case w.chance(faultChance):
			if w.chance(0.6) { // so that the fault finds batches on their way
				w.produce()
				w.runFor(w.between(0, pick(w, 2*time.Millisecond, 15*time.Millisecond)))
			}
			pick(w, w.faults...)(w, n)
		default:
			w.produce()
		}
		w.runFor(pick(w, w.latency(), w.between(0, 4*time.Millisecond), w.anyDuration()))
	}
}

func (w *world) serving() bool {
	l := w.leader()
	return l != nil && l.Serving()
}

// produce gives batches to every replica that takes itself for the leader.
func (w *world) produce() {
	for _, n := range w.nodes {
		if r := n.replica; r != nil && r.leader != nil {
			for range 1 + w.random.IntN(3) {
				l, onDisk := r.leader, w.mishap(w.scenario.OnDisk)
				r.after(w.between(0, time.Millisecond), func() { l.produce(onDisk) })
			}
		}
	}
}

// provoke may have a fault follow closely on a delicate moment of a node's.
func (w *world) provoke(n *node) {
	if w.provocations == 0 || !w.mishap(w.scenario.Provocation) {
		return
	}
	w.provocations--
	w.whileFaulty(pick(w, 0, w.latency(), w.between(0, 4*time.Millisecond)), func() {
		pick(w, w.faults...)(w, pick(w, n, n, pick(w, w.nodes...)))
	})
}

// whileFaulty does something later, unless the faults have ended by then.
func (w *world) whileFaulty(delay time.Duration, do func()) {
	w.schedule(delay, nil, func() {
		if w.faulty {
			do()
		}
	})
}

// halt stops a node, and has it start again later.
func (w *world) halt(n *node, cause Counter) {
	w.counts[cause]++
	w.tracef("FAULT n%d: %v", n.id, cause)
	w.stop(n)
	w.whileFaulty(w.outage(1, 1, 4), func() { w.start(n) })
}

func (w *world) kill(n *node) { w.halt(n, Kills) }

func (w *world) killAll(*node) {
	for _, n := range w.nodes {
		w.kill(n)
	}
}

func (w *world) killContainer(n *node) {
	w.halt(n, ContainerKills)
	w.changeCacheEpoch(n.disk)
}

func (w *world) cutPower(n *node) {
	w.halt(n, PowerCuts)
	w.losePageCache(n.disk)
	w.observer.logChanged(n)
}

// cutPowerOfSeveral takes all nodes at the same moment, or all but one.
func (w *world) cutPowerOfSeveral(*node) {
	spared := pick(w, nil, pick(w, w.nodes...))
	for _, n := range w.nodes {
		if n != spared {
			w.cutPower(n)
		}
	}
}

// wipe makes the node a new member, which takes the old one's place in the target.
func (w *world) wipe(n *node) {
	if len(w.disks) == len(w.nodes)+maxWipes {
		return
	}
	w.halt(n, Wipes)
	old := n.disk
	w.observer.damaged(old)
	n.disk = w.newDisk(n.id)
	w.target.Voters, w.target.Learners = slices.Clone(w.target.Voters), slices.Clone(w.target.Learners)
	w.target.Version++
	for _, list := range [][]membership.Member{w.target.Voters, w.target.Learners} {
		for i, member := range list {
			if member.Host() == old.member {
				list[i].Directory = n.disk.member.Directory
			}
		}
	}
	w.metadataChanged()
}

// damageTail has a start cut off batches that the record does not know to be synced, though they may be.
func (w *world) damageTail(n *node) {
	w.halt(n, Damages)
	d := n.disk
	known := int(d.stored.record.Synced.End.Ordinal)
	if known < len(d.batches) {
		d.truncate(known + w.random.IntN(len(d.batches)-known))
		d.stored.record.MarkDamaged()
		w.observer.damaged(d)
		w.observer.logChanged(n)
	}
}

// damageFiles leaves a log that cannot be opened. The replica keeps only its term and its vote. A lone voter would
// not start at all.
func (w *world) damageFiles(n *node) {
	w.halt(n, Damages)
	d, old := n.disk, n.disk.stored
	if old.checkpoint.Latest(old.record.Meta).Members.OnlyVoter(d.member) {
		return
	}
	d.truncate(0)
	d.initialize(membership.Membership{})
	record := &d.stored.record
	record.Term, record.VoteTerm, record.VoteFor = old.record.Term, old.record.VoteTerm, old.record.VoteFor
	record.MarkDamaged()
	w.observer.damaged(d)
	w.observer.logChanged(n)
}

// damageBatch has a running replica find a batch that it cannot read, until a repair or a snapshot replaces it.
func (w *world) damageBatch(n *node) {
	r := n.replica
	if r == nil || len(n.disk.batches) == 0 {
		return
	}
	found := &damage{batch.Offset(w.random.IntN(len(n.disk.batches))), r.leader == nil && r.facts().HasLeader() && w.chance(0.7)}
	w.counts[Damages]++
	w.tracef("FAULT n%d: a damaged batch %+v", n.id, *found)
	r.damage = found
	r.checkTimer.within(0)
	r.after(4*w.anyDuration(), func() {
		if r.damage != found {
			return
		}
		r.tracef("has mended its batch")
		r.damage = nil
		r.checkTimer.within(0)
		if r.integrity() != raftlog.Intact {
			r.requestProbe()
		}
	})
}

// freeze suspends a process, and its peers do not notice.
func (w *world) freeze(n *node) {
	if r := n.replica; r != nil {
		w.counts[Freezes]++
		r.frozenUntil = max(r.frozenUntil, w.elapsed+w.anyDuration())
		w.tracef("FAULT n%d: frozen until %.6f", n.id, r.frozenUntil.Seconds())
	}
}

func (w *world) hangDisk(n *node) {
	w.counts[HungDisks]++
	n.disk.hungUntil = w.elapsed + w.outage(1, 1, 12)
	w.tracef("FAULT n%d: its disk hangs until %.6f", n.id, n.disk.hungUntil.Seconds())
}

// backlog stands for the other groups of a node that all need an election, or for a node that is starved of processor time.
func (w *world) backlog(n *node) {
	if n.backloggedUntil > 0 {
		return
	}
	length := w.outage(1, 1, 8)
	w.counts[Backlogs]++
	w.tracef("FAULT n%d: backlogged for %v", n.id, length)
	n.backloggedUntil = w.elapsed + length + 1
	w.publish(n)
	w.schedule(length, nil, func() {
		n.backloggedUntil = 0
		w.publish(n)
	})
}

func (w *world) fillDisk(n *node) {
	w.tracef("FAULT n%d: its disk is nearly full", n.id)
	w.setFull(n, true)
	w.whileFaulty(2*w.anyDuration(), func() { w.setFull(n, false) })
}

func (w *world) setFull(n *node, full bool) {
	n.full = full
	w.publish(n)
	if n.replica != nil {
		n.replica.peerChanged(n.id, false)
	}
}

// partition cuts a node off from all others, or from some.
func (w *world) partition(n *node) {
	all := w.chance(0.5)
	for _, other := range w.nodes {
		n.cutOff[other.id] = other != n && (all || w.chance(0.5))
	}
	w.tracef("FAULT n%d: cut off from %v", n.id, n.cutOff[:len(w.nodes)])
	w.linksChanged(n)
	w.whileFaulty(w.outage(1, 4), func() { w.reconnect(n) })
}

func (w *world) reconnect(n *node) {
	if n.cutOff != [maxNodes]bool{} {
		w.tracef("n%d is connected again", n.id)
		n.cutOff = [maxNodes]bool{}
		w.linksChanged(n)
	}
}

func (w *world) linksChanged(n *node) {
	w.publish(n)
	for _, other := range w.nodes {
		if other != n && n.replica != nil {
			n.replica.pollWithin(w.detectionDelay(), other)
		}
	}
}

// misjudge has a replica take a node for dead that is not.
func (w *world) misjudge(subject *node) {
	if r := pick(w, w.nodes...).replica; r != nil && r.node != subject {
		w.tracef("FAULT n%d: takes n%d for dead", r.node.id, subject.id)
		r.believe(subject, belief{})
		r.pollWithin(w.anyDuration(), subject)
	}
}
