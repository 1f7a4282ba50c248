package replication

import (
	"encoding/json"
	"errors"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/transport"
)

const (
	// appendBytes keeps one busy partition from holding a lane for long.
	appendBytes = 1 << 20
	// commitDelay is how long news of a commit waits for an append to travel with.
	commitDelay = 10 * time.Millisecond
	// A sender that gets nowhere pauses for twice as long each time.
	firstPause, longestPause = 5 * time.Millisecond, time.Second
)

var errUnavailable = errors.New("the follower cannot store entries")

// sender keeps one follower up to date.
type sender struct {
	r *Replica
	g *reign
	f *follower

	pause     time.Duration // after the last failure; only an accepted append ends the doubling
	commitDue bool
}

// task is what a sender does next. If it has neither a request nor files, the sender waits.
type task struct {
	request   *appendRequest
	from      log.Ordinal  // the batches that go with the request, if limit is set
	limit     batch.Offset // where they end at the latest
	end       batch.Offset // where the follower's log ends with the request, batches aside
	files     *mark        // send the whole log, to replace one that ends here
	throttled bool
	wait      time.Duration // zero waits until woken
}

// replicate returns once a follower holds another of the library's entries, or has shown a later
// term. While there is nothing to send it sleeps, with no timer.
func (r *Replica) replicate(term uint64, to Member) (reached mark, err error) {
	s := sender{r: r}
	r.mu.Lock()
	if s.g = r.mu.reign; s.g != nil && s.g.term == term {
		s.f = s.g.follower(to)
	}
	r.mu.Unlock()
	if s.f == nil {
		return mark{}, ErrNotLeader
	}
	// A member that was removed and added again has two goroutines for a while. After an error the
	// library would leave it without one for up to ten seconds.
	s.f.turn.Lock()
	defer s.f.turn.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	for s.f.ctx.Err() == nil {
		if held := s.g.libraryIndex(s.f.matched); held >= s.g.first && held > s.f.reported && (!s.f.eager || !s.owesCommitLocked()) {
			s.f.reported = held
			return mark{held, term}, nil
		}
		t := s.planLocked()
		r.mu.Unlock()
		later := s.run(t)
		r.mu.Lock()
		if later > term {
			r.mu.candidacy.deferTo(to) // an election is under way, whose request for a vote has yet to come
			return mark{Term: later}, nil
		}
	}
	return mark{}, ErrNotLeader
}

func (s *sender) owesCommitLocked() bool {
	return !s.f.probe && s.f.next > s.r.lastIndexLocked() && min(s.g.committed, s.f.matched) > s.f.toldCommit
}

func (s *sender) planLocked() (t task) {
	r, f := s.r, s.f
	peer, members, last := r.node.mesh.Peer(f.Node), r.membersLocked(), r.lastIndexLocked()
	if !peer.Up || peer.Member != f.Member {
		r.loseLocked(s.g, f)
		return task{}
	}
	if f.next > last && !f.probe {
		if !s.owesCommitLocked() {
			return task{}
		}
		if !f.eager && !s.commitDue {
			return task{wait: commitDelay}
		}
	}
	if f.probe && !f.inSync {
		f.backlog = s.g.committed
	}
	f.probe = false // now, since a doubt that arises later is not settled by this task's reply
	// A full disk is spared unless no commit can be made without it.
	spare := peer.Flags&transport.Full != 0 && !r.options.Essential && (!members.votes(f.Member) || members.quorum(r.node.hasRoom))
	t.throttled = f.next <= f.backlog && s.canWaitLocked()
	if f.adrift != nil && !spare {
		t.files, f.adrift = f.adrift, nil
		return t
	}
	f.next = max(f.next, r.mu.Sides[0].Index+1)
	t.request = &appendRequest{
		group: r.options.Group, term: s.g.term, prev: r.mu.Sides.markAt(f.next - 1), commit: r.mu.applied.Index, last: last, start: r.mu.applied.Start,
	}
	s.loadLocked(&t)
	if spare && (t.limit > 0 || f.adrift != nil) {
		// It still hears where the log starts, which may free its disk.
		t.limit, t.end, t.wait = 0, -1, longestPause
		r.setInSyncLocked(s.g, f, false)
	}
	return t
}

// canWaitLocked reports whether the group commits without the follower, which may then be throttled.
func (s *sender) canWaitLocked() bool {
	members := s.r.membersLocked()
	return s.f.ctx.Err() == nil && !s.r.options.durable && (!members.votes(s.f.Member) || members.quorum(s.r.inSyncLocked))
}

// loadLocked adds the entries from the follower's next on: one side entry, or the batches before the next one.
func (s *sender) loadLocked(t *task) {
	r, next := s.r, s.f.next
	at := r.mu.Sides.governing(next)
	switch governing := r.mu.Sides[at]; {
	case next > t.request.last:
		t.end = r.endLocked().Offset
	case governing.Index == next:
		t.request.side, _ = json.Marshal(governing) // numbers and strings
		t.end = governing.Before.Offset
	default:
		t.from, t.limit = governing.Before.Ordinal+log.Ordinal(next-governing.Index-1), r.endLocked().Offset
		if at+1 < len(r.mu.Sides) {
			t.limit = r.mu.Sides[at+1].Before.Offset
		}
	}
}

// loseLocked forgets what is known of a follower, which may come back with less than it had.
func (r *Replica) loseLocked(g *reign, f *follower) {
	f.probe, f.adrift = true, nil
	r.setInSyncLocked(g, f, false)
}

// run returns the follower's term, if it has learnt it.
func (s *sender) run(t task) (term uint64) {
	var err error
	switch {
	case t.request != nil:
		term, err = s.exchange(t)
	case t.files != nil:
		err = s.transfer(*t.files)
	default:
		s.commitDue = !s.sleep(t.wait, s.f.wake)
		return 0
	}
	pause := t.wait
	if err != nil {
		s.r.mu.Lock()
		s.r.loseLocked(s.g, s.f)
		s.r.mu.Unlock()
		s.pause = min(max(2*s.pause, firstPause), longestPause)
		pause = max(pause, s.pause)
	}
	if pause > 0 && term <= s.g.term {
		s.sleep(pause, nil)
	}
	return term
}

func (s *sender) sleep(limit time.Duration, wake <-chan struct{}) (woken bool) {
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	select {
	case <-expired:
		return false
	case <-wake:
	case <-s.f.ctx.Done():
	}
	return true
}

func (s *sender) exchange(t task) (term uint64, err error) {
	reached, lane := t.request.prev.Index, transport.Live
	var body vfs.Range
	var first batch.Offset
	if t.limit > 0 {
		span, err := s.r.log().SpanAt(t.from, log.Bounds{Limit: t.limit, MaxBytes: appendBytes, AtLeastOne: true})
		if err != nil {
			return 0, s.readFailure(err)
		}
		defer span.Release()
		first = span.Start.Offset
		body, t.end, reached = span.Range, span.End.Offset, reached+uint64(span.End.Ordinal-span.Start.Ordinal)
	} else if t.request.side != nil {
		reached++
	}
	if t.throttled && body.Length > 0 {
		lane = transport.Bulk
		if err := s.pace(body.Length); err != nil {
			return 0, err
		}
	}
	data, err := s.r.node.mesh.Call(s.f.ctx.Done(), s.f.Member, lane, kindAppend, t.request.encode(), body)
	if errors.Is(err, vfs.ErrSource) {
		return 0, s.readFailure(err)
	}
	var reply appendReply
	if err == nil {
		reply, err = decodeAppendReply(data)
	}
	if err != nil {
		return 0, err
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	if reply.verdict == corrupted {
		s.r.doubtLocked(first)
	}
	return reply.term, s.hearLocked(t, reached, reply)
}

// readFailure keeps quiet where the log has only moved on, or is no longer this replica's to send.
func (s *sender) readFailure(err error) error {
	if s.f.ctx.Err() == nil && !errors.Is(err, log.ErrOutOfRange) {
		s.r.noisy.Error().Err(err).Stringer("follower", s.f.Member).Msg("cannot read what a follower needs")
		s.r.DoubtFile(err)
	}
	return err
}

func (s *sender) hearLocked(t task, reached uint64, reply appendReply) error {
	r, f := s.r, s.f
	switch {
	case f.ctx.Err() != nil, reply.verdict == overruled:
		return nil
	case reply.verdict == mismatched:
		shared, found := r.mu.Sides.shared(r.lastIndexLocked(), reply.ends)
		if f.matched, f.probe = min(f.matched, shared), true; found && shared >= reply.applied {
			f.next = shared + 1
		} else {
			f.adrift = &reply.ends[0]
		}
		r.setInSyncLocked(s.g, f, false)
		return nil
	case reply.verdict != accepted:
		return errUnavailable
	}
	f.next, f.matched, f.toldCommit = reached+1, reached, min(t.request.commit, reached)
	f.eager, s.commitDue, s.pause = reply.flags&flagEager != 0, false, 0
	if t.end >= 0 {
		f.end = t.end
	}
	if reply.flags&flagSuspect == 0 && reached >= max(t.request.commit, s.g.first) && t.wait == 0 {
		r.setInSyncLocked(s.g, f, true)
	}
	r.advanceLocked()
	if s.g.counting {
		s.g.counting = false
		r.notifyLocked()
	}
	return nil
}
