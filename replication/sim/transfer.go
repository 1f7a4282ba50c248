package sim

import (
	"time"

	"millrace/replication/membership"
	"millrace/replication/tracker"
	"millrace/replication/wire"
)

// transferPause bounds how long a transfer holds producers up.
const transferPause = 2 * time.Second

// transfer is a leader's try at giving its leadership away.
type transfer struct {
	to    *tracker.Progress
	asked bool
	done  func()
}

// transferTo takes the first of the candidates that can take over.
func (l *leadership) transferTo(candidates []membership.Member, done func()) {
	t := &transfer{to: l.Transferee(l.r.facts(), candidates), done: done}
	if t.to == nil || !l.Serving() || l.transfer != nil {
		done()
		return
	}
	l.transfer = t
	l.r.after(transferPause, func() {
		if l.transfer == t {
			l.endTransfer()
		}
	})
	l.continueTransfer()
}

// continueTransfer asks the follower to campaign once it holds the whole log.
func (l *leadership) continueTransfer() {
	t := l.transfer
	if t == nil || t.asked {
		return
	}
	request := wire.Call{Term: l.Term, Last: l.r.view().Last()}
	if t.to.Match != request.Last.Index || l.Committed != request.Last.Index {
		return
	}
	t.asked = true
	l.r.tracef("asks n%d to take over", t.to.Node)
	serve := func(peer *replica, answer func(wire.Answer)) { peer.acceptLeadership(request, answer) }
	call(l.r, t.to.Member, serve, func(a wire.Answer, _ bool) {
		if !a.Granted && l.transfer == t {
			l.endTransfer()
		}
	})
}

func (l *leadership) endTransfer() {
	if t := l.transfer; t != nil {
		l.transfer = nil
		t.done()
	}
}

func (r *replica) acceptLeadership(request wire.Call, answer func(wire.Answer)) {
	view := r.view()
	if r.record.Term != request.Term || view.Last() != request.Last || !view.Members().IsVoter(r.self) ||
		!r.peers.CanLead(r.self) || r.damage != nil {
		answer(wire.Answer{})
		return
	}
	r.world.counts[Transfers]++
	r.campaign(r.instance, func() { answer(wire.Answer{Granted: true}) })
}
