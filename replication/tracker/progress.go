package tracker

import (
	"time"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

const (
	// commitDelay is how long news of a commit waits for an append to travel with.
	commitDelay = 10 * time.Millisecond
	// snapshotPause is between the appends to a follower whose snapshot is held back.
	snapshotPause = 50 * time.Millisecond
	// A follower that takes nothing is left alone for twice as long each time.
	firstPause, longestPause = 5 * time.Millisecond, time.Second
)

// Progress is what a leader knows of another member. It has one append or snapshot in flight at a time. Callers only
// read its fields.
type Progress struct {
	membership.Member
	// Match is the last entry that it has acknowledged. It may have lost entries since, and is then suspect.
	Match uint64
	// End is where the matched batches end.
	End    batch.Offset
	InSync bool
	// Absent says that it has been down, has failed or has been stuck since it last accepted an append.
	Absent bool
	// Eager says that it wants to hear of each commit at once.
	Eager bool

	next          uint64           // the first entry to send
	synced        uint64           // the last entry that it has reported on disk. Invariant: synced <= Match
	toldCommit    uint64           // the commit index that it has been sent
	commitDue     time.Time        // when it is told of a commit if no append comes first
	backlog       uint64           // entries up to this were missed while it was away, and are throttled
	probe         bool             // what is known of it may be out of date, so something must be sent
	needsSnapshot *raftlog.EntryID // its last entry, if the leader cannot continue its log
	pause         time.Duration    // after the last failure; it doubles until an append is accepted
	suspect       bool             // as its last accepted append said
	lastSent      time.Time

	lagGoal  uint64 // what the leader held at lagSince, which it has yet to acknowledge
	lagSince time.Time

	// In a group with a witness:
	electableFrom uint64 // the entry that gave it its vote, if that was in this term
	learnerFrom   uint64 // the entry that took its vote; a late reply from before that does not put it in sync
	awaited       uint64 // it is stuck if it still lacks this entry at awaitedUntil
	awaitedUntil  time.Time
}

// InSyncReplica is InSync for a member that stores records. A witness is InSync while it answers.
func (p *Progress) InSyncReplica() bool { return p.InSync && !p.Witness }

// Task is what to send a follower next. With neither a Request nor a Snapshot, there is nothing yet.
type Task struct {
	Request *wire.AppendRequest
	// Some batches from ordinal From on go with the Request, if Limit is set. They end at Limit at the latest.
	From  log.Ordinal
	Limit batch.Offset
	// End is where the follower's log ends with the Request, or -1 if that is not known. Whoever adds batches sets it.
	End batch.Offset
	// Snapshot, if set, is the last entry of the log that a snapshot must replace.
	Snapshot  *raftlog.EntryID
	Throttled bool
	// Wait is the pause after the Request. Without one it is the longest to wait before the next Plan, and zero has no limit.
	Wait time.Duration
}

// Plan says what to send a follower next. Call it again after each Task, and whenever the log, the commit index or a
// peer has changed.
func (l *Leader) Plan(now time.Time, p *Progress, view raftlog.View, peers membership.Peers) (t Task) {
	peer, members, last := peers(p.Member), view.Members(), view.LastIndex()
	if !peer.Up {
		l.Unreachable(p)
		return Task{}
	}
	if last < l.First { // an append without the no-op could end a follower's suspicion before PossibleLoss is in any log
		return Task{}
	}
	if p.Witness {
		return l.planForWitness(p)
	}
	// A demoted replica is sent nothing until its demotion commits. With that entry it would not campaign, though the
	// leader might lose the entry or never commit it.
	if members.WitnessCount() > 0 && !members.IsVoter(p.Member) && view.ChangingMembers() {
		return Task{}
	}
	switch {
	case p.next <= last || p.probe:
	case !l.HasCommitToTell(p, view):
		if !p.suspect {
			return Task{}
		}
		if wait := longestPause - now.Sub(p.lastSent); wait > 0 { // only an append can end its suspicion
			return Task{Wait: wait}
		}
	default:
		if p.commitDue.IsZero() {
			p.commitDue = now.Add(commitDelay)
		}
		if !p.Eager && now.Before(p.commitDue) {
			return Task{Wait: p.commitDue.Sub(now)}
		}
	}
	if p.probe && !p.InSync {
		p.backlog = l.Committed
	}
	p.lastSent = now
	p.probe = false // now, since this task's reply does not answer a later Probe
	// A full disk is sent no batches, unless nothing can commit without it.
	skipFull := peer.Full && !l.MayUseReserve && (!members.IsVoter(p.Member) || members.Quorum(peers.HasRoom))
	t.Throttled = p.next <= p.backlog && l.CommitsWithout(p, view)
	if p.needsSnapshot != nil && l.snapshotIsTooOld(*p.needsSnapshot, view) {
		p.needsSnapshot, t.Wait = nil, snapshotPause // it is asked again, since a repair may spare it the snapshot
	}
	if p.needsSnapshot != nil && !skipFull {
		t.Snapshot, p.needsSnapshot = p.needsSnapshot, nil
		return t
	}
	p.next = max(p.next, view.Meta[0].Index+1)
	t.Request = &wire.AppendRequest{
		Group: l.Group, Term: l.Term, Prev: view.Meta.ID(p.next - 1), Commit: view.Applied.Index, Last: last, Start: view.Applied.Start,
	}
	t.addEntries(p.next, view)
	if skipFull && (t.Limit > 0 || p.needsSnapshot != nil) {
		// It still hears where the log starts, which may free its disk.
		t.Limit, t.End, t.Wait = 0, -1, longestPause
		l.setInSync(p, false)
	}
	return t
}

// snapshotIsTooOld reports whether a snapshot might take a follower, whose log ends as given, back to a membership
// that it had left behind. It could then be elected by voters that no longer count, or by itself alone. Until the
// no-op is committed, a leader may have applied less than is committed.
func (l *Leader) snapshotIsTooOld(replaces raftlog.EntryID, view raftlog.View) bool {
	applied := raftlog.EntryID{Index: view.Applied.Index, Term: view.Applied.Term}
	if l.resumed && !l.Serving() && replaces.Index == 0 { // it may have been deleted since this term, and forgotten later ones
		return true
	}
	return !l.Serving() && view.ChangingMembers() && (replaces.Index == 0 || applied.Before(replaces))
}

// addEntries adds one meta entry, or the batches before the next one.
func (t *Task) addEntries(next uint64, view raftlog.View) {
	at := view.Meta.Floor(next)
	switch floor := view.Meta[at]; {
	case next > t.Request.Last:
		t.End = view.End.Offset
	case floor.Index == next:
		t.Request.Meta, t.End = new(floor), floor.Before.Offset
	default:
		t.From, t.Limit = view.Meta.OrdinalAfter(next-1), view.End.Offset
		if at+1 < len(view.Meta) {
			t.Limit = view.Meta[at+1].Before.Offset
		}
	}
}

// HasCommitToTell reports whether a follower has every entry, and has yet to hear of a commit.
func (l *Leader) HasCommitToTell(p *Progress, view raftlog.View) bool {
	return !p.probe && p.next > view.LastIndex() && min(l.Committed, p.Match) > p.toldCommit
}

// CommitsWithout reports whether the group commits without a follower, which may then be throttled.
func (l *Leader) CommitsWithout(p *Progress, view raftlog.View) bool {
	members := view.Members()
	return !l.Unthrottled && (!members.IsVoter(p.Member) || commitsBatches(members, l.IsInSync))
}

// HasLostEntries reports whether a reply shows an entry of the leader's own term that it does not have. It has then
// resumed from an old copy of its disk, and must step down before it gives that index to another entry.
func (l *Leader) HasLostEntries(view raftlog.View, reply wire.AppendReply) bool {
	return len(reply.TermEnds) > 0 && reply.TermEnds[0].Term == l.Term && reply.TermEnds[0].Index > view.LastIndex()
}

// HandleReply takes the reply to a Task's Request. reached is the index of the request's last entry.
// It returns how long to pause.
// The caller steps down after wire.StaleTerm.
func (l *Leader) HandleReply(p *Progress, view raftlog.View, t Task, reached uint64, reply wire.AppendReply) time.Duration {
	switch reply.Result {
	case wire.Accepted:
	case wire.StaleTerm:
		return 0
	case wire.Mismatched:
		shared, found := view.Meta.Shared(view.LastIndex(), reply.TermEnds)
		p.setMatch(min(p.Match, shared))
		p.probe = true
		if found && shared >= reply.Applied {
			p.next = shared + 1
		} else {
			p.needsSnapshot = &reply.TermEnds[0]
		}
		l.setInSync(p, false)
		return t.Wait
	default:
		return max(t.Wait, l.Failed(p))
	}
	l.inSyncChanged = l.inSyncChanged || p.Match < p.electableFrom && reached >= p.electableFrom
	p.Absent = false
	p.setMatch(reached)
	if reply.Synced {
		p.synced = reached
	}
	p.next, p.toldCommit = reached+1, min(t.Request.Commit, reached)
	p.Eager, p.suspect, p.commitDue, p.pause = reply.Eager, reply.Suspect, time.Time{}, 0
	if t.End >= 0 {
		p.End = t.End
	}
	if !reply.Suspect && reached >= max(t.Request.Commit, l.First, p.learnerFrom) && t.Wait == 0 {
		l.setInSync(p, true)
	}
	return t.Wait
}

func (p *Progress) setMatch(raftIndex uint64) {
	p.Match, p.synced = raftIndex, min(p.synced, raftIndex)
}

// SnapshotProgress notes how far a snapshot has been sent, so that an operator sees it move.
func (p *Progress) SnapshotProgress(end batch.Offset) { p.End = end }

// SnapshotInstalled says that the follower has synced a snapshot and made it its log.
func (p *Progress) SnapshotInstalled(state raftlog.Applied) {
	p.Match, p.synced, p.next, p.End = state.Index, state.Index, state.Index+1, state.End.Offset
	p.backlog, p.toldCommit = 0, 0
}

// Probe has something sent to a follower that may have restarted, or may have a later term.
func (p *Progress) Probe() { p.probe = true }

// Unreachable forgets what is known of a follower, which may come back with less than it had.
func (l *Leader) Unreachable(p *Progress) {
	p.probe, p.needsSnapshot, p.Absent = true, nil, true
	l.setInSync(p, false)
}

// Failed says that a Task could not be carried out, and returns how long to pause.
func (l *Leader) Failed(p *Progress) time.Duration {
	l.Unreachable(p)
	p.pause = min(max(2*p.pause, firstPause), longestPause)
	return p.pause
}
