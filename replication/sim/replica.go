package sim

import (
	"fmt"
	"time"

	"millrace/replication/election"
	"millrace/replication/follower"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/stall"
)

// node is a machine.
type node struct {
	id              membership.NodeID
	disk            *disk
	replica         *replica      // nil while no process runs
	version2        bool          // its program is that of cluster version 2
	full            bool          // its disk is down to the floor of free space
	voted           bool          // some target has had it as a voter
	backloggedUntil time.Duration // its checks wait for a slot
	cutOff          [maxNodes]bool

	stall     stall.State
	monitored bool // a detector is following its disk
}

// replica is one process of a node. It stands for replication.Replica, and calls the cores where that does.
type replica struct {
	world       *world
	node        *node
	disk        *disk
	self        membership.Member
	stopped     bool
	frozenUntil time.Duration
	callers     []interface{ fail() }

	// What the node knows.
	detector    detector
	peers       membership.Peers
	announced   uint64
	stopping    bool
	durableRule bool // it has learnt of cluster version 3
	goal        membership.Goal

	record     raftlog.Record
	applied    raftlog.Applied
	checkpoint raftlog.Applied // as last queued
	synced     int             // the batches that this process knows to be on disk
	damage     *damage

	candidacy     election.Candidacy
	follower      follower.State
	syncOnly      follower.SyncOnly
	leader        *leadership // nil unless it leads
	suspendedTerm uint64
	raft          raftModel
	passes        syncPasses
	witness       witnessVoter

	decideMu mutex // also stands for tailMu, and for the main loop of hashicorp/raft
	lifeMu   mutex
	syncMu   mutex

	checkTimer           timer
	checking, checkAgain bool
}

// start begins a process, as replication's openReplica does.
func (w *world) start(n *node) {
	if n.replica != nil {
		return
	}
	d := n.disk
	r := &replica{world: w, node: n, disk: d, self: d.member}
	r.detector.r, r.raft.r, r.passes.r, r.witness.r = r, r, r, r
	r.peers = r.detector.groupPeerState
	r.checkTimer, r.passes.timer = timer{owner: r, run: r.check}, timer{owner: r, run: r.passes.maintain}
	r.record, r.applied, r.checkpoint = d.stored.record, d.stored.checkpoint, d.stored.checkpoint
	r.record.Restart(d.cacheEpoch)
	r.suspendedTerm = r.record.ResumableTerm
	r.synced = int(r.record.Synced.End.Ordinal)
	n.replica = r
	w.publish(n)
	if r.record.Term == 0 && (w.scenario.FlushEach || r.view().Members().OnlyVoter(r.self)) {
		r.record.SyncOnly = r.wantsSyncOnly()
	}
	r.syncOnly = follower.NewSyncOnly(r.record)
	r.tracef("starts as %v: %v, term %d, last entry %v, release=%v", r.self, r.integrity(), r.record.Term, r.view().Last(), n.version2)
	for _, other := range w.nodes {
		if other != n {
			r.detector.pollWithin(w.detectionDelay(), other)
		}
	}
	w.tellMetadata(r)
	r.checkTimer.within(0)
}

// stop ends a node's process at once.
func (w *world) stop(n *node) {
	r := n.replica
	if r == nil {
		return
	}
	r.stopped, n.replica = true, nil
	for _, caller := range r.callers {
		caller.fail()
	}
	w.abandonWrites(n.disk)
	w.observer.logChanged(n)
	w.publish(n)
}

func (r *replica) after(delay time.Duration, do func()) { r.world.schedule(delay, r, do) }

func (r *replica) tracef(format string, args ...any) {
	if r.world.tracing() {
		r.world.tracef("n%d %s", r.node.id, fmt.Sprintf(format, args...))
	}
}

func (r *replica) view() raftlog.View {
	return raftlog.View{Meta: r.record.Meta, Applied: &r.applied, End: pointAt(len(r.disk.batches))}
}

func (r *replica) integrity() raftlog.Integrity { return r.record.Integrity(r.disk.cacheEpoch) }

func (r *replica) syncedIndex() uint64 { return r.record.Meta.SyncedIndex(pointAt(r.synced).Ordinal) }

func (r *replica) facts() election.Facts {
	view := r.view()
	return election.Facts{
		Self: r.self, Term: r.record.Term, Log: view, Integrity: r.integrity(), Peers: r.peers, Disk: r.node.stall,
		AnnouncedTerm: r.detector.announcedTerm(), Target: r.goal.Target(view.Members()), NeedsRepair: r.damage != nil,
		Idle: r.world.scenario.Idle, SuspendedTerm: r.suspendedTerm,
		UnfitToLead: r.damage != nil && r.damage.offset >= r.applied.End.Offset && !view.Members().OnlyVoter(r.self),
	}
}

// apply applies the entries up to a committed index.
func (r *replica) apply(committed uint64) {
	applied, meta := &r.applied, r.record.Meta
	if committed <= applied.Index {
		return
	}
	for next := meta.Floor(applied.Index) + 1; applied.Index < committed; applied.Index++ {
		if next < len(meta) && meta[next].Index == applied.Index+1 {
			applied.ApplyMeta(meta[next])
			next++
		} else {
			applied.End = pointAt(int(applied.End.Ordinal) + 1)
		}
	}
	r.world.observer.applied(r.node, meta.ID(committed))
}

// peerChanged follows a node's going down, coming up or changing its flags.
func (r *replica) peerChanged(id membership.NodeID, upOrDown bool) {
	if !r.detector.views[id].state.Up {
		r.passes.now()
	}
	if l := r.leader; l != nil {
		for _, p := range l.Followers {
			if p.Node == id && upOrDown {
				l.Unreachable(p)
			}
		}
		l.advance()
		l.wakeSenders()
	}
	r.candidacy.PeerChanged()
	r.checkTimer.within(0)
}

func (r *replica) announcementChanged() {
	if !r.facts().HasLeader() || r.leader != nil || !r.candidacy.LeaderlessSince().IsZero() || r.candidacy.IsCandidate() {
		r.checkTimer.within(0)
	}
}

func (r *replica) announce(term uint64) {
	r.announced = term
	r.world.publish(r.node)
}
