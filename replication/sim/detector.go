package sim

import (
	"time"

	"millrace/replication/membership"
)

// peerView is what a replica's node has last heard of another node.
type peerView struct {
	process   *replica // nil if the node is taken to be down
	state     membership.PeerState
	announced uint64 // the term in which it says that it leads, or zero
}

// detector is a replica's failure detector, and its view of the leaders' announcements.
type detector struct {
	r     *replica
	views [maxNodes]peerView
}

// status is what a node says of itself.
func (r *replica) status() peerView {
	state := membership.PeerState{Up: true, Full: r.node.full, Stopping: r.stopping, Backlogged: r.node.backloggedUntil > 0}
	state.Stalled, state.Withdrawn, state.Answering = r.node.stall.Stalled, r.node.stall.Withdrawn, r.node.stall.Answering
	return peerView{r, state, r.announced}
}

func (d *detector) peerState(member membership.Member) membership.PeerState {
	if b := &d.views[member.Node]; b.process != nil && b.process.self == member.Host() {
		return b.state
	}
	return membership.PeerState{}
}

func (d *detector) announcedTerm() (term uint64) {
	for i := range d.views {
		term = max(term, d.views[i].announced)
	}
	return term
}

// publish has every node learn, each at its own time, what has become of one.
func (w *world) publish(subject *node) {
	for _, n := range w.nodes {
		if r := n.replica; r != nil && n == subject {
			r.detector.views[n.id] = r.status()
		} else if r != nil {
			r.detector.pollWithin(w.detectionDelay(), subject)
		}
	}
}

func (w *world) detectionDelay() time.Duration {
	if w.faultChance(w.scenario.SlowDetection) {
		return w.anyDuration()
	}
	return w.latency()
}

func (d *detector) pollWithin(delay time.Duration, subject *node) {
	d.r.after(delay, func() {
		var truth peerView
		if subject.replica != nil && connected(d.r.node, subject) {
			truth = subject.replica.status()
		}
		if d.views[subject.id].process != truth.process {
			d.update(subject, peerView{}) // a restart breaks the connection
		}
		d.update(subject, truth)
	})
}

func (d *detector) update(subject *node, after peerView) {
	before := d.views[subject.id]
	d.views[subject.id] = after
	if before.state != after.state {
		d.r.tracef("sees n%d as %+v", subject.id, after.state)
		d.r.peerChanged(subject.id, before.state.Up != after.state.Up)
	}
	if before.announced != after.announced {
		d.r.announcementChanged()
	}
}

// groupPeerState is the failure detector as the replica's group uses it.
func (d *detector) groupPeerState(member membership.Member) membership.PeerState {
	state := d.peerState(member)
	if !state.Withdrawn {
		return state
	}
	return membership.Peers(d.peerState).Among(d.r.self, d.r.view().Members())(member)
}
