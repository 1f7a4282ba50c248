package sim

import (
	"time"

	"millrace/replication/membership"
)

// belief is what a replica's node has last heard of another node.
type belief struct {
	process   *replica // nil if the node is taken to be down
	state     membership.PeerState
	announced uint64 // the term in which it says that it leads, or zero
}

// status is what a node says of itself.
func (r *replica) status() belief {
	state := membership.PeerState{Up: true, Full: r.node.full, Stopping: r.stopping, Backlogged: r.node.backloggedUntil > 0}
	state.Stalled, state.Withdrawn, state.Answering = r.node.stall.Stalled, r.node.stall.Withdrawn, r.node.stall.Answering
	return belief{r, state, r.announced}
}

// peerState is the replica's failure detector.
func (r *replica) peerState(member membership.Member) membership.PeerState {
	if b := &r.beliefs[member.Node]; b.process != nil && b.process.self == member.Host() {
		return b.state
	}
	return membership.PeerState{}
}

func (r *replica) announcedTerm() (term uint64) {
	for i := range r.beliefs {
		term = max(term, r.beliefs[i].announced)
	}
	return term
}

// publish has every node learn, each at its own time, what has become of one.
func (w *world) publish(subject *node) {
	for _, n := range w.nodes {
		if r := n.replica; r != nil && n == subject {
			r.beliefs[n.id] = r.status()
		} else if r != nil {
			r.pollWithin(w.detectionDelay(), subject)
		}
	}
}

func (w *world) detectionDelay() time.Duration {
	if w.mishap(w.scenario.SlowDetection) {
		return w.anyDuration()
	}
	return w.latency()
}

func (r *replica) pollWithin(delay time.Duration, subject *node) {
	r.after(delay, func() {
		var truth belief
		if subject.replica != nil && connected(r.node, subject) {
			truth = subject.replica.status()
		}
		if r.beliefs[subject.id].process != truth.process {
			r.believe(subject, belief{}) // a restart breaks the connection
		}
		r.believe(subject, truth)
	})
}

func (r *replica) believe(subject *node, after belief) {
	before := r.beliefs[subject.id]
	r.beliefs[subject.id] = after
	if before.state != after.state {
		r.tracef("sees n%d as %+v", subject.id, after.state)
		r.peerChanged(subject.id, before.state.Up != after.state.Up)
	}
	if before.announced != after.announced {
		r.announcementChanged()
	}
}
