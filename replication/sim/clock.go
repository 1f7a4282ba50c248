package sim

import (
	"slices"
	"time"
)

// event is something that happens at a simulated time.
type event struct {
	at    time.Duration
	owner *replica // if it has stopped by then, nothing happens; nil for what happens outside any process
	do    func()
}

// clock is the simulated time, and what is yet to happen.
type clock struct {
	elapsed time.Duration
	events  []event // the next is last; those of one time happen in the order in which they were scheduled
}

var beginning = time.Unix(1, 0)

func (c *clock) now() time.Time { return beginning.Add(c.elapsed) }

// schedule searches from the end, since most events are due soon.
func (c *clock) schedule(delay time.Duration, owner *replica, do func()) {
	at, i := c.elapsed+max(delay, 0), len(c.events)
	for i > 0 && c.events[i-1].at <= at {
		i--
	}
	c.events = slices.Insert(c.events, i, event{at, owner, do})
}

// next moves the time to the next event, or to a limit if that comes first.
func (c *clock) next(limit time.Duration) (e event, found bool) {
	last := len(c.events) - 1
	if last < 0 || c.events[last].at > limit {
		c.elapsed = limit
		return event{}, false
	}
	e, c.events = c.events[last], c.events[:last]
	c.elapsed = e.at
	return e, true
}

// timer runs a function of a replica's at the earliest of the times asked for.
type timer struct {
	owner *replica
	run   func()
	due   time.Duration
	set   bool
}

func (t *timer) within(delay time.Duration) {
	due := t.owner.world.elapsed + max(delay, 0)
	if t.set && t.due <= due {
		return
	}
	t.due, t.set = due, true
	t.owner.after(delay, func() {
		if t.set && t.due == due {
			t.set = false
			t.run()
		}
	})
}

// mutex stands for a lock of the real replica's that is held while it waits for its disk.
type mutex struct {
	held    bool
	waiting []func()
}

// lock runs a function once the mutex is free. That function, or one that follows from it, calls unlock.
func (m *mutex) lock(then func()) {
	if m.held {
		m.waiting = append(m.waiting, then)
		return
	}
	m.held = true
	then()
}

// unlock lets in any one of those that wait, since Go promises no order.
func (m *mutex) unlock(owner *replica) {
	if len(m.waiting) == 0 {
		m.held = false
		return
	}
	i := owner.world.random.IntN(len(m.waiting))
	owner.after(0, m.waiting[i])
	m.waiting = slices.Delete(m.waiting, i, i+1)
}
