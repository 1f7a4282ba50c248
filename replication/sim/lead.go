package sim

import (
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/wire"
)

// maxLag is how long a follower may stay behind and be in sync.
const maxLag = 2 * time.Second

// leadership carries out a tracker's decisions for one term.
type leadership struct {
	*tracker.Leader
	r            *replica
	senders      []*sender
	syncing      bool
	graceRunning bool
	lagTimer     timer
	transfer     *transfer // while set, no batch is proposed
}

func (l *leadership) ended() bool { return l.r.leader != l }

func (r *replica) startLeading() {
	w, possibleLoss := r.world, r.candidacy.Win()
	l := r.lead(tracker.New)
	r.tracef("LEADS term %d, possibleLoss=%v", l.Term, possibleLoss)
	if r.node.version2 {
		r.record.CacheEpoch, possibleLoss = r.disk.cacheEpoch, false
	}
	w.observer.elected(r, possibleLoss)
	w.provoke(r.node)
	r.after(w.latency(), func() {
		l.propose(func() {
			l.appendMeta(raftlog.MetaEntry{PossibleLoss: possibleLoss, DurableRule: r.durableRule && !r.view().DurableRule()})
		})
	})
}

func (r *replica) lead(begin func(tracker.Options, raftlog.View) *tracker.Leader) *leadership {
	l := &leadership{r: r, Leader: begin(tracker.Options{
		Self: r.self, Term: r.record.Term, SkipUnreplicatedSync: r.world.scenario.SkipUnreplicatedSync || r.node.version2,
	}, r.view())}
	l.lagTimer = timer{owner: r, run: l.dropLaggards}
	r.leader, r.suspendedTerm = l, 0
	r.follower.LeaderStart = min(r.follower.LeaderStart, r.view().End.Offset)
	l.followMembers()
	r.announce(l.Term)
	return l
}

func (r *replica) stopLeading() {
	if l := r.leader; l != nil {
		r.tracef("stops leading")
		r.leader = nil
		r.announce(0)
		l.endTransfer()
	}
}

// followMembers gives each other member of the latest membership a sender.
func (l *leadership) followMembers() {
	l.SetMembers(l.r.view())
	l.senders = slices.DeleteFunc(l.senders, func(s *sender) bool {
		s.removed = l.Follower(s.Member) != s.Progress
		return s.removed
	})
	for _, p := range l.Followers {
		if l.sender(p.Member) == nil {
			l.senders = append(l.senders, newSender(l, p))
		}
	}
}

func (l *leadership) sender(member membership.Member) *sender {
	for _, s := range l.senders {
		if s.Member == member {
			return s
		}
	}
	return nil
}

// wakeSenders may be called on nil.
func (l *leadership) wakeSenders() {
	if l != nil {
		for _, s := range l.senders {
			s.wake()
		}
	}
}

// propose takes decideMu for a function that appends, and that releases it.
func (l *leadership) propose(add func()) {
	l.r.decideMu.lock(func() {
		if l.ended() {
			l.r.decideMu.unlock(l.r)
		} else {
			add()
		}
	})
}

func (l *leadership) appendMeta(e raftlog.MetaEntry) {
	r := l.r
	e.Index, e.Term = r.view().LastIndex()+1, l.Term
	r.tracef("appends meta entry %d: members=%v durableRule=%v", e.Index, e.Members, e.DurableRule)
	r.storeMeta(e, func() { l.stored(e.Index) })
}

// produce appends a client's batch.
func (l *leadership) produce(onDisk bool) {
	r := l.r
	if !l.Serving() || l.transfer != nil {
		return
	}
	l.propose(func() {
		id := raftlog.EntryID{Index: r.view().LastIndex() + 1, Term: l.Term}
		if r.world.tracing() {
			r.tracef("appends batch %d, onDisk=%v", id.Index, onDisk)
		}
		r.storeBatches(id)
		l.stored(id.Index)
		if onDisk && r.durableRule {
			l.WantOnDisk(id.Index)
			l.advance()
		}
	})
}

// trim moves the start of the log to the high watermark.
func (l *leadership) trim() {
	if l.Serving() {
		l.propose(func() { l.appendMeta(raftlog.MetaEntry{Trim: l.r.applied.End.Offset}) })
	}
}

// stored counts the leader's own copy of the entries up to an index, and ends the proposal.
func (l *leadership) stored(raftIndex uint64) {
	r := l.r
	if !l.ended() {
		l.Stored(raftIndex, r.mustSync())
		l.Synced(r.syncedIndex())
		l.advance()
	}
	r.decideMu.unlock(r)
}

// advance follows every event that the tracker is told of.
func (l *leadership) advance() {
	if l.ended() {
		return
	}
	r, w := l.r, l.r.world
	before, onDisk := l.Committed, l.OnDisk
	a := l.Advance(w.now(), r.view())
	if a.Committed > 0 {
		w.observer.committed(r, l.Committed)
		r.apply(l.Committed)
		l.committed(before)
	}
	if l.OnDisk != onDisk {
		w.observer.reportedOnDisk(r, l.OnDisk)
	}
	if a.InSync || a.Witness {
		r.checkTimer.within(0)
	}
	if a.Witness {
		l.wakeSenders()
	}
	if !a.Deadline.IsZero() && !l.graceRunning {
		l.graceRunning = true
		r.after(a.Deadline.Sub(w.now()), func() {
			l.graceRunning = false
			l.advance()
		})
	}
	l.startSyncs()
	l.watchLag()
	l.continueTransfer()
}

func (l *leadership) committed(before uint64) {
	r := l.r
	if before < max(l.First, r.applied.MembersIndex) {
		r.updateSyncOnly()
		r.checkTimer.within(0)
	}
	for _, s := range l.senders {
		if s.Match >= l.Committed || s.Eager {
			s.wake()
		}
	}
	r.world.provoke(r.node)
}

// startSyncs starts the syncs that the tracker wants. Each replica has one under way at a time.
func (l *leadership) startSyncs() {
	r := l.r
	if !l.syncing && l.WantsSync() {
		l.syncing = true
		r.after(0, func() {
			r.syncLog(func() {
				l.syncing = false
				if !l.ended() {
					l.Synced(r.syncedIndex())
					l.advance()
				}
			})
		})
	}
	for _, s := range l.senders {
		s.requestSync()
	}
}

// watchLag stands for a ticker of the node's, which has nothing to do while no follower lags.
func (l *leadership) watchLag() {
	last := l.r.view().LastIndex()
	lags := func(p *tracker.Progress) bool { return p.InSyncReplica() && p.Match < last }
	if !l.lagTimer.set && slices.ContainsFunc(l.Followers, lags) {
		l.lagTimer.within(maxLag / 2)
	}
}

func (l *leadership) dropLaggards() {
	if !l.ended() {
		l.DropLaggards(l.r.world.now(), maxLag)
		l.advance()
	}
}

// check ends the replica's check.
func (l *leadership) check() {
	r := l.r
	r.world.watchArrival(l)
	action, change := l.Check(tracker.Facts{Facts: r.facts(), DiskFull: r.node.full, DurableRule: r.durableRule})
	switch action {
	case tracker.StepDownIsolated:
		r.suspend()
	case tracker.StepDown:
		r.stepDown()
	case tracker.TransferLeadership:
		r.checkTimer.within(time.Second)
		l.transferTo(r.facts().Preferred(), r.endCheck)
		return
	case tracker.ChangeOver:
		r.checkTimer.within(0)
		l.changeOver()
		return
	case tracker.ChangeMembers:
		r.checkTimer.within(time.Second)
		l.changeMembers(change)
	case tracker.None:
	}
	r.endCheck()
}

// changeOver ends the replica's check once the entry is in the log.
func (l *leadership) changeOver() {
	r := l.r
	l.propose(func() {
		r.world.counts[ChangeOvers]++
		l.appendMeta(raftlog.MetaEntry{DurableRule: true})
	})
	r.decideMu.lock(func() {
		r.decideMu.unlock(r)
		r.endCheck()
	})
}

// changeMembers does as hashicorp/raft, which drops a change if another has come first.
func (l *leadership) changeMembers(change membership.Change) {
	r := l.r
	after := r.applied.MembersIndex
	l.propose(func() {
		members, latest := r.view().MembersAt()
		if latest != after {
			r.decideMu.unlock(r)
			return
		}
		members = members.With(change)
		if change.Kind == membership.Demote {
			r.world.counts[Demotions]++
		}
		members.Version = max(r.goal.Final.Version, members.Version)
		r.world.counts[MembershipChanges]++
		l.appendMeta(raftlog.MetaEntry{Members: &members})
	})
}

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
	r.campaign(r.raft.instance, func() { answer(wire.Answer{Granted: true}) })
}
