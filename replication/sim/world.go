package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// maxEvents ends a history in which replicas keep each other busy without end. A usual one has a few thousand.
const maxEvents = 500_000

// world is one history of one Raft group.
type world struct {
	clock
	*dice
	seed     uint64
	scenario scenario
	trace    io.Writer // nil unless one is wanted
	counts   Counts
	observer observer

	nodes        []*node
	disks        []*disk // wiped ones too
	cacheEpochs  int
	syncInterval time.Duration

	// The cluster's metadata, which each node learns at its own time.
	target   membership.Membership
	lastMove move
	upgraded bool // the cluster has version 3

	// provoke is told of each step of a node at which a fault is most likely to do harm.
	provoke func(*node)
}

// Run plays the history of a seed, and writes its trace unless that is nil. The error is a *Violation.
func Run(seed uint64, trace io.Writer) (counts Counts, err error) {
	w := &world{seed: seed, dice: &dice{random: rand.New(rand.NewPCG(seed, 0))}, trace: trace}
	defer func() {
		counts = w.counts
		cause := recover()
		if cause == nil {
			return
		}
		v, ok := cause.(*Violation)
		if !ok {
			v = &Violation{Seed: seed, At: w.elapsed, Property: Panic, Detail: fmt.Sprintf("%v\n%s", cause, debug.Stack())}
		}
		w.tracef("VIOLATION: %s: %s", v.Property, v.Detail)
		err = v
	}()
	w.counts[Histories]++
	faults := &injector{w: w}
	w.provoke = faults.aim
	w.bootstrap()
	faults.run()
	progressCheck{w, faults}.run()
	return w.counts, nil
}

// bootstrap starts the nodes. Those that are not among the initial members have uninitialized replicas.
func (w *world) bootstrap() {
	w.scenario = drawScenario(w.dice)
	s := &w.scenario
	w.tracef("seed %d: %+v", w.seed, *s)
	w.syncInterval, w.upgraded, w.faulty = s.SyncInterval, !s.Version2, true
	for id := range membership.NodeID(s.Nodes) {
		n := &node{id: id, disk: w.newDisk(id), version2: s.Version2}
		w.nodes = append(w.nodes, n)
		if int(id) < s.Voters {
			n.voted = true
			w.target.Voters = append(w.target.Voters, n.disk.member)
		} else if w.chance(0.3) {
			w.target.Learners = append(w.target.Learners, n.disk.member)
		}
	}
	w.observer.bootstrap(w, w.setOf(w.target.Voters))
	led := !s.Version2 && s.Voters > 1 && w.chance(0.5)
	if led {
		w.observer.bootstrapLed()
	}
	for _, n := range w.nodes {
		if w.target.Has(n.disk.member) && led {
			record, checkpoint := raftlog.BootstrapLed(w.target, n.disk.member, n.disk.cacheEpoch)
			n.disk.stored = state{record, checkpoint.Applied}
		} else if w.target.Has(n.disk.member) {
			n.disk.initialize(w.target)
		}
		w.observer.logChanged(n)
		w.start(n)
	}
	w.addWitness()
	if w.scenario.Witness && w.chance(0.7) {
		w.runUntil(5*time.Second, func() bool { return w.serving() && w.leader().r.applied.Members.WitnessCount() > 0 })
	}
}

// runFor lets a time pass.
func (w *world) runFor(length time.Duration) { w.runUntil(length, func() bool { return false }) }

// runUntil reports whether a condition has come true within a time.
func (w *world) runUntil(length time.Duration, reached func() bool) bool {
	for limit := w.elapsed + length; !reached(); {
		e, found := w.next(limit)
		if !found {
			return false
		}
		if e.owner != nil && e.owner.stopped {
			continue
		}
		if e.owner != nil && e.owner.frozenUntil > w.elapsed {
			w.schedule(e.owner.frozenUntil-w.elapsed, e.owner, e.do)
			continue
		}
		w.counts[Events]++
		if w.counts[Events] > maxEvents {
			w.failf(NotIdle, "there have been %d events", maxEvents)
		}
		e.do()
		if r := e.owner; r != nil && !r.stopped {
			w.observer.check(r)
			r.passes.schedule()
		}
	}
	return true
}

// tellMetadata has a replica learn the target and the cluster version, after a while.
func (w *world) tellMetadata(r *replica) {
	r.after(w.detectionDelay(), func() {
		r.goal, r.durableRule = w.goal(), w.upgraded
		r.checkTimer.within(0)
	})
}

func (w *world) metadataChanged() {
	w.tracef("the target is %v, and cluster version 3 is %v", w.target, w.upgraded)
	for _, n := range w.nodes {
		if n.replica != nil {
			w.tellMetadata(n.replica)
		}
	}
}

// leader is the running leader of the latest term, or nil.
func (w *world) leader() (latest *leadership) {
	for _, n := range w.nodes {
		if r := n.replica; r != nil && r.leader != nil && (latest == nil || r.leader.Term > latest.Term) {
			latest = r.leader
		}
	}
	return latest
}

func (w *world) tracing() bool { return w.trace != nil }

func (w *world) tracef(format string, args ...any) {
	if w.tracing() {
		_, _ = fmt.Fprintf(w.trace, "%11.6f %s\n", w.elapsed.Seconds(), fmt.Sprintf(format, args...)) // the result needs no trace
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
				l, onDisk := r.leader, w.faultChance(w.scenario.OnDisk)
				r.after(w.between(0, time.Millisecond), func() { l.produce(onDisk) })
			}
		}
	}
}

// goal is what a broker gives its replica.
func (w *world) goal() membership.Goal {
	goal, m := membership.Goal{Final: w.target}, w.lastMove
	if m.waiting && m.version == w.target.Version {
		adding := slices.DeleteFunc(w.target.Replicas(), func(member membership.Member) bool { return slices.Contains(m.previous, member) })
		goal.Fallback = &membership.Membership{Voters: m.previous, Learners: adding[min(1, len(adding)):], Version: m.version}
	}
	return goal
}
