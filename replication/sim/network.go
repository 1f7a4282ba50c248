package sim

import (
	"time"

	"millrace/replication/membership"
)

// exchange is a request and its reply.
type exchange[Reply any] struct {
	from, to *replica
	done     func(reply Reply, ok bool)
	answered bool // the peer has sent a reply
	over     bool // done has been called
}

// call sends a request, which serve handles at the peer. done is called once, with the reply or with a failure. A
// request that has failed may still arrive, even twice, but only at the process that ran when it was sent.
func call[Reply any](
	from *replica, to membership.Member,
	serve func(peer *replica, answer func(Reply)), done func(reply Reply, ok bool),
) {
	w := from.world
	x := &exchange[Reply]{from: from, to: w.nodes[to.Node].replica, done: done}
	if x.to == nil || x.to.self != to.Host() || !from.peers.Up(to) || w.drops(from.node, x.to.node) {
		x.fail()
		return
	}
	x.to.callers = append(x.to.callers, x)
	deliver := func() {
		if x.to.refusesRequests() {
			x.fail()
			return
		}
		serve(x.to, x.answer)
	}
	if w.faultChance(w.scenario.Lateness) {
		w.counts[LateRequests]++
		x.fail()
		x.to.after(w.anyDuration(), deliver)
		return
	}
	x.to.after(w.latency(), deliver)
	if w.faultChance(w.scenario.Repetition) {
		w.counts[RepeatedRequests]++
		x.to.after(w.anyDuration(), deliver)
	}
}

func (x *exchange[Reply]) answer(reply Reply) {
	w := x.from.world
	if w.drops(x.to.node, x.from.node) {
		x.fail()
		return
	}
	x.answered = true
	x.from.after(w.latency(), func() { x.finish(reply, true) })
}

// fail tells the caller that its connection has broken, unless a reply is on its way.
func (x *exchange[Reply]) fail() {
	if x.answered || x.over {
		return
	}
	x.from.after(x.from.world.latency(), func() {
		var none Reply
		x.finish(none, false)
	})
}

func (x *exchange[Reply]) finish(reply Reply, ok bool) {
	if !x.over {
		x.over = true
		x.done(reply, ok)
	}
}

// drops decides the fate of one message.
func (w *world) drops(from, to *node) bool {
	lost := !connected(from, to) || w.faultChance(w.scenario.Loss)
	if lost {
		w.counts[LostMessages]++
	}
	return lost
}

func connected(a, b *node) bool { return !a.cutOff[b.id] && !b.cutOff[a.id] }

// latency is how long one message takes. Since each has its own, they overtake each other.
func (w *world) latency() time.Duration {
	if w.faultChance(w.scenario.Delay) {
		return w.anyDuration()
	}
	return w.between(50*time.Microsecond, 500*time.Microsecond)
}
