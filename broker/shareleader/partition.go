package shareleader

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/config/groupconf"
	"millrace/broker/partition"
	"millrace/broker/share"
	"millrace/broker/sharestate"
	"millrace/protocol"
	"millrace/replication"
)

const (
	// lease is how long after the start of a successful write the leader may deliver records without another. It adds as
	// much to a failover. A busy share partition writes more often than this anyway.
	lease = 50 * time.Millisecond
	// flushDelay is how long a change that nobody waits for, such as an expired lock, may wait to join another write.
	flushDelay = 20 * time.Millisecond
)

// errReloading makes a client try again, and does not tell it that its acknowledgements have failed for good.
var errReloading = protocol.Errorf(kerr.NotLeaderForPartition, "the share partition is being loaded again")

// sharePartition is one load of a group's state in a partition. Once dropped it stays so, and another takes its place.
type sharePartition struct {
	runtime *Runtime
	key     sharestate.Key
	replica *replication.Replica
	epoch   int32
	ctx     context.Context // ends when it is dropped, with the reason as its cause
	cancel  context.CancelCauseFunc
	settled chan struct{} // closed once the load has succeeded or failed

	// reading lets one member at a time read the log, since they would all read the same batches. It comes before mu.
	reading sync.Mutex
	mu      struct {
		sync.Mutex
		state      *share.Partition // nil until it is loaded
		stateEpoch int32
		users      int       // sessions, writes in progress, and the dead-letter task
		joined     time.Time // when the latest session began to use it
		confirmed  time.Time // when the latest write that has succeeded began

		timer   *time.Timer
		timerAt time.Time // zero unless the timer is set

		waiters     []waiter
		seen        replication.Status // at the last read
		readable    int64              // the end of what could be read then
		nextVisible time.Time          // when delivery.delay.ms moves that; zero if it hides nothing

		writingLetters bool
		lettersErr     error
	}
}

func (r *Runtime) newPartition(key sharestate.Key, replica *replication.Replica, epoch int32) *sharePartition {
	p := &sharePartition{runtime: r, key: key, replica: replica, epoch: epoch, settled: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	return p
}

func (p *sharePartition) dropped() bool { return p.ctx.Err() != nil }

func (p *sharePartition) settings() *groupconf.Settings {
	return p.runtime.Cluster.View().Group(p.key.Group)
}

// drop gives the state up, and has the waiting members look again.
func (p *sharePartition) drop(why error) {
	p.mu.Lock()
	p.dropLocked(why)
	p.mu.Unlock()
	p.runtime.forget(p)
}

func (p *sharePartition) dropLocked(why error) {
	p.cancel(why)
	if p.mu.timer != nil {
		p.mu.timer.Stop()
	}
	for _, w := range p.mu.waiters {
		signal(w.wake)
	}
}

// join adds a session as a user, and reports whether the share partition is still in use. A notice that the stored state was
// reset can be lost, and then a new member is the first to be affected. So a write checks the state before the next delivery.
func (p *sharePartition) join() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.mu.users, p.mu.joined = p.mu.users+1, now
	if p.mu.state != nil {
		p.setTimerLocked(now, now.Add(flushDelay))
	}
	return !p.dropped()
}

// leave removes a user. The last one drops the share partition, unless it has changes to store first.
func (p *sharePartition) leave() {
	p.mu.Lock()
	p.mu.users--
	idle := p.mu.users == 0 && (p.mu.state == nil || !p.mu.state.Changed())
	if idle {
		p.dropLocked(errReloading)
	}
	p.mu.Unlock()
	if idle {
		p.runtime.forget(p)
	}
}

// leading returns the topic and the replica's status. It drops the share partition if its leader epoch has ended.
func (p *sharePartition) leading() (*partition.Topic, replication.Status, bool) {
	t := p.runtime.Cluster.View().TopicByID(p.key.Topic)
	replica, status, err := t.Leader(p.key.Partition, p.epoch)
	if err != nil || replica != p.replica {
		p.drop(errReloading)
	}
	return t, status, !p.dropped()
}

// settleLocked follows a change of the state: it wakes a member if there are records for one, and starts what is due.
func (p *sharePartition) settleLocked(now time.Time, settings *groupconf.Settings) {
	p.wakeLocked(settings)
	p.scheduleLocked(now)
}

func (p *sharePartition) scheduleLocked(now time.Time) {
	if p.dropped() {
		return
	}
	p.setTimerLocked(now, p.mu.state.Due())
	p.setTimerLocked(now, p.mu.nextVisible)
	if p.mu.state.Changed() {
		p.setTimerLocked(now, now.Add(flushDelay))
	}
	if p.mu.state.HasLetters() && !p.mu.writingLetters {
		p.mu.writingLetters = true
		p.mu.users++
		p.runtime.spawn(p.writeLetters)
	}
}

// setTimerLocked has tick run no later than a time, unless that is zero.
func (p *sharePartition) setTimerLocked(now, at time.Time) {
	if at.IsZero() || !p.mu.timerAt.IsZero() && !at.Before(p.mu.timerAt) {
		return
	}
	p.mu.timerAt = at
	if p.mu.timer == nil {
		p.mu.timer = time.AfterFunc(at.Sub(now), func() { p.runtime.spawn(p.tick) })
	} else {
		p.mu.timer.Reset(at.Sub(now))
	}
}

// tick ends locks and back-offs, and stores the changes that no request has.
func (p *sharePartition) tick() {
	if _, _, leads := p.leading(); !leads {
		return
	}
	var writes writeBatch
	now, settings := time.Now(), p.settings()
	p.mu.Lock()
	p.mu.timerAt = time.Time{}
	p.tickLocked(now, settings)
	if !p.mu.nextVisible.IsZero() && !now.Before(p.mu.nextVisible) {
		p.mu.readable, p.mu.nextVisible = math.MaxInt64, time.Time{} // until the member that this wakes has looked
	}
	if p.mu.state.Changed() || p.mu.confirmed.Before(p.mu.joined) {
		writes.addLocked(p, nil)
	}
	p.settleLocked(now, settings)
	p.mu.Unlock()
	writes.commit(p.runtime)
}

// tickLocked ends locks and back-offs. It precedes every change that may give up on a record.
func (p *sharePartition) tickLocked(now time.Time, settings *groupconf.Settings) {
	p.mu.state.SetUnconfirmed(!p.runtime.maySkip(p.key.Group, now))
	p.mu.state.Tick(now, settings)
}

// mayDeliver reports whether no other leader can have confirmed an acknowledgement before records were acquired at a time.
func (p *sharePartition) mayDeliver(acquired time.Time) bool {
	p.mu.Lock()
	joined, confirmed := p.mu.joined, p.mu.confirmed
	p.mu.Unlock()
	return !confirmed.Before(acquired) || !confirmed.Before(joined) && (acquired.Sub(confirmed) < lease || p.replica.Alone())
}

// release gives up all the locks of a member.
func (p *sharePartition) release(member string, writes *writeBatch) {
	now, settings := time.Now(), p.settings()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mu.state == nil || p.dropped() {
		return
	}
	p.tickLocked(now, settings)
	p.mu.state.ReleaseAll(now, settings, member)
	if p.mu.state.Changed() {
		writes.addLocked(p, nil)
	}
	p.settleLocked(now, settings)
}

func (p *sharePartition) holds(member string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mu.state != nil && !p.dropped() && p.mu.state.Holds(member)
}

// awaitsAcksOf reports whether the limit on locks lets no record go out, while a member has some of those locks.
func (p *sharePartition) awaitsAcksOf(member string) bool {
	settings := p.settings()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mu.state == nil {
		return false
	}
	_, hasRoom := p.mu.state.Wanted(1, settings)
	return !hasRoom && p.mu.state.Holds(member)
}

// acknowledge sets *result if it refuses the acknowledgements, or when their write fails.
func (p *sharePartition) acknowledge(member string, acks []share.Ack, writes *writeBatch, result *error) {
	now, settings := time.Now(), p.settings()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mu.state == nil || p.dropped() {
		*result = errNotLoaded
		return
	}
	p.tickLocked(now, settings)
	var store bool
	store, *result = p.mu.state.Acknowledge(now, settings, member, acks)
	if store {
		writes.addLocked(p, result)
	}
	p.settleLocked(now, settings)
}

var errNotLoaded = protocol.Errorf(kerr.UnknownTopicOrPartition, "the share partition is not loaded, so none of its records is acquired")

func (p *sharePartition) stats() (s Stats, loaded bool) {
	_, status, leads := p.leading()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !leads || p.mu.state == nil {
		return s, false
	}
	p.mu.state.SetLogStart(int64(status.Start))
	p.settleLocked(time.Now(), p.settings())
	s = Stats{Key: p.key, Counts: p.mu.state.Counts(int64(status.HighWatermark))}
	switch {
	case p.mu.lettersErr != nil:
		s.Blocked, s.DeadLettersBlocked = p.mu.lettersErr.Error(), true
	case p.mu.state.Saturated():
		s.Blocked = fmt.Sprintf("%d records await a retry or an acknowledgement, so new ones are held back", share.MaxIncomplete)
	}
	return s, true
}

// waiter is a fetch that waits for records. Only the first in line is woken, and it wakes the next if it leaves any.
type waiter struct {
	wake chan<- struct{}
	// choosy says that it waits for a number of bytes, and so may leave records without taking any. Such a waiter is always
	// woken, and takes no place in the line.
	choosy bool
	active bool // it is woken, by the share partition and by the replica
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (p *sharePartition) watch(w waiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mu.waiters = append(p.mu.waiters, w)
	if p.dropped() {
		signal(w.wake)
	}
	p.activateLocked()
}

func (p *sharePartition) unwatch(wake chan<- struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.mu.waiters, func(w waiter) bool { return w.wake == wake })
	active := p.mu.waiters[i].active
	p.mu.waiters = slices.Delete(p.mu.waiters, i, i+1)
	if active {
		p.replica.Unwatch(wake)
		p.activateLocked()
	}
}

func (p *sharePartition) activateLocked() {
	lineHasHead := false
	for i := range p.mu.waiters {
		w := &p.mu.waiters[i]
		if !w.active && (w.choosy || !lineHasHead) {
			w.active = true
			p.replica.Watch(w.wake, p.mu.seen)
			if p.hasRecordsLocked(p.settings()) {
				signal(w.wake)
			}
		}
		lineHasHead = lineHasHead || !w.choosy
	}
}

func (p *sharePartition) wakeLocked(settings *groupconf.Settings) {
	if len(p.mu.waiters) == 0 || !p.hasRecordsLocked(settings) {
		return
	}
	for _, w := range p.mu.waiters {
		if w.active {
			signal(w.wake)
		}
	}
}

func (p *sharePartition) hasRecordsLocked(settings *groupconf.Settings) bool {
	if p.mu.state == nil {
		return false
	}
	wanted, ok := p.mu.state.Wanted(1, settings)
	return ok && wanted.First < p.mu.readable
}
