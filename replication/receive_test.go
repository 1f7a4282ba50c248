package replication

import (
	"testing"
	"time"

	"millrace/protocol/batch"
	"millrace/replication/internal/remote"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// soleFollower runs only node 2, and the test plays its peers.
type soleFollower struct{ *cluster }

func newSoleFollower(t *testing.T) soleFollower {
	c := planCluster(t, 3)
	c.start(2)
	return soleFollower{c}
}

func noop(raftIndex, term uint64) *raftlog.MetaEntry {
	return &raftlog.MetaEntry{Index: raftIndex, Term: term}
}

func entryID(raftIndex, term uint64) raftlog.EntryID {
	return raftlog.EntryID{Index: raftIndex, Term: term}
}

func stamped(offset batch.Offset, term uint64, values ...string) (data []byte) {
	for i, value := range values {
		b, _ := newBatch(value)
		b.Stamp(offset+batch.Offset(i), int32(term))
		data = append(data, b...)
	}
	return data
}

func (c soleFollower) send(request wire.AppendRequest, want wire.AppendResult, values ...string) wire.AppendReply {
	c.t.Helper()
	r := c.replica(2)
	reply := r.role.receive(member(1), request, stamped(r.store.OffsetAfter(request.Prev.Index), request.Prev.Term, values...))
	if reply.Result != want {
		c.t.Fatalf("%+v got %+v, want result %d", request, reply, want)
	}
	return reply
}

// diverge leaves "a" committed at index 3, and after it entries of three terms.
func (c soleFollower) diverge() {
	c.t.Helper()
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(1, 0), Meta: noop(2, 1)}, wire.Accepted)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(2, 1), Commit: 3}, wire.Accepted, "a", "b", "stale")
	c.send(wire.AppendRequest{Term: 2, Prev: entryID(5, 1), Meta: noop(6, 2)}, wire.Accepted)
	c.send(wire.AppendRequest{Term: 2, Prev: entryID(6, 2)}, wire.Accepted, numbered("stale", 6)...)
	c.send(wire.AppendRequest{Term: 3, Prev: entryID(12, 2), Meta: noop(13, 3)}, wire.Accepted)
	c.send(wire.AppendRequest{Term: 3, Prev: entryID(13, 3)}, wire.Accepted, "stale")
}

func TestConflictingSuffixOfSeveralTermsIsTruncated(t *testing.T) {
	c := newSoleFollower(t)
	c.diverge()
	leader := raftlog.MetaEntries{{Index: 1}, {Index: 2, Term: 1}, {Index: 5, Term: 4}}
	reply := c.send(wire.AppendRequest{Term: 4, Prev: entryID(6, 4)}, wire.Mismatched)
	if shared, found := leader.Shared(6, reply.TermEnds); shared != 4 || !found {
		t.Fatalf("%+v leads to index %d", reply, shared)
	}
	c.send(wire.AppendRequest{Term: 4, Prev: entryID(4, 1), Meta: noop(5, 4)}, wire.Accepted)
	c.cutPower(2)
	c.start(2)
	c.send(wire.AppendRequest{Term: 3, Prev: entryID(4, 1)}, wire.StaleTerm)
	c.send(wire.AppendRequest{Term: 4, Prev: entryID(5, 4), Commit: 6}, wire.Accepted, "c")
	c.converge([]string{"a", "b", "c"})
}

func TestCommitIsClampedToWhatMatched(t *testing.T) {
	c := newSoleFollower(t)
	c.diverge()
	c.send(wire.AppendRequest{Term: 4, Prev: entryID(4, 1), Commit: 14}, wire.Accepted)
	wantValues(t, c.replica(2), "a", "b")
}

func TestRepeatedAppendStoresOnlyWhatIsNew(t *testing.T) {
	c := newSoleFollower(t)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(1, 0), Meta: noop(2, 1)}, wire.Accepted)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(2, 1)}, wire.Accepted, "a", "b")
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(1, 0), Meta: noop(2, 1)}, wire.Accepted)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(3, 1), Commit: 5}, wire.Accepted, "b", "c")
	c.converge([]string{"a", "b", "c"})
}

func TestDamagedAppendIsRefused(t *testing.T) {
	c := newSoleFollower(t)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(1, 0), Meta: noop(2, 1)}, wire.Accepted)
	request, flipped := wire.AppendRequest{Term: 1, Prev: entryID(2, 1), Commit: 4}, stamped(0, 1, "a", "b")
	flipped[len(flipped)-2] ^= 1
	for name, data := range map[string][]byte{
		"a bit":     flipped,
		"cut short": stamped(0, 1, "a", "b")[:100],
		"epoch":     stamped(0, 2, "a"),
		"offset":    stamped(1, 1, "a"),
		"a gap":     append(stamped(0, 1, "a"), stamped(2, 1, "b")...),
	} {
		if reply, report := c.replica(2).role.receive(member(1), request,
			data), c.replica(2).Report(); reply.Result != wire.Corrupted || report.End != 0 {
			t.Fatalf("%s: got %+v and %+v", name, reply, report)
		}
	}
	c.send(request, wire.Accepted, "a", "b")
	c.converge([]string{"a", "b"})
}

func TestOneVotePerTermEvenAcrossAPowerCut(t *testing.T) {
	c := newSoleFollower(t)
	c.diverge()
	vote := func(from NodeID, term uint64, last raftlog.EntryID, want bool) wire.Answer {
		t.Helper()
		a, err := c.replica(2).elector.AnswerVote(member(from), wire.Call{Term: term, Last: last})
		must(t, err)
		if a.Granted != want {
			t.Fatalf("node %d in term %d got %+v", from, term, a)
		}
		return a
	}
	vote(3, 4, entryID(13, 3), false)
	vote(9, 4, entryID(14, 3), true) // though it has a leader, and knows no such voter
	c.cutPower(2)
	c.start(2)
	vote(3, 4, entryID(14, 3), false)
	if !vote(3, 5, entryID(14, 3), true).Suspect {
		t.Fatal("the voter is not suspect")
	}
}

func TestUninitializedReplicaNeverVotes(t *testing.T) {
	c := planCluster(t, 3)
	c.initial = nil
	c.start(2)
	r := c.replica(2)
	_, err := r.elector.AnswerPreVote(member(1), wire.Call{Term: 1, Last: entryID(5, 1)})
	wantError(t, err, remote.ErrNoReplica)
	_, err = r.elector.AnswerVote(member(1), wire.Call{Term: 2, Last: entryID(5, 1)})
	wantError(t, err, remote.ErrNoReplica)
	soleFollower{c}.send(wire.AppendRequest{Term: 1, Meta: noop(1, 1)}, wire.Mismatched)
	if r.role.acceptLeadership(wire.Call{}).Granted {
		t.Fatal("it would lead")
	}
}

func TestVoteCountsTheBatchesThatRaftHasNotHeardOf(t *testing.T) {
	c := newSoleFollower(t)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(1, 0), Meta: noop(2, 1)}, wire.Accepted)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(2, 1)}, wire.Accepted, "a", "b")
	r := c.replica(2)
	if a, err := r.elector.AnswerVote(member(3), wire.Call{Term: 2, Last: entryID(3, 1)}); err != nil || a.Granted {
		t.Fatalf("a candidate that lacks a batch got %+v, %v", a, err)
	}
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(4, 1)}, wire.StaleTerm, "c")
}

func TestVoterDefersBeforeItsVoteIsStored(t *testing.T) {
	c := newSoleFollower(t)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(1, 0), Meta: noop(2, 1)}, wire.Accepted)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(2, 1)}, wire.Accepted, "a")
	r, began := c.replica(2), time.Now()
	// A replica that has left its group gets no further than one whose write has yet to end.
	r.base.LifeMu.Lock()
	r.role.leaveGroup()
	r.base.LifeMu.Unlock()
	_, err := r.elector.AnswerVote(member(3), wire.Call{Term: 2, Last: entryID(3, 1)})
	wantError(t, err, remote.ErrNoReplica)
	eventually(t, "it refuses its last leader a pre-vote", func() bool {
		r.base.Mu.Lock()
		defer r.base.Mu.Unlock()
		facts := r.role.FactsLocked()
		facts.Peers = func(Member) membership.PeerState { return membership.PeerState{Up: true} }
		a, _ := r.elector.Candidacy.AnswerPreVote(began, facts, member(1), entryID(3, 1))
		return !a.Granted
	})
}

func TestLearnerThatALeadersLastAppendPromotesCampaigns(t *testing.T) {
	c := newSoleFollower(t)
	r := c.replica(2)
	learner, voter := noop(2, 1), noop(3, 1)
	learner.Members, voter.Members = &Membership{Voters: members(1), Learners: members(2)}, &Membership{Voters: members(1, 2)}
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(1, 0), Meta: learner}, wire.Accepted)
	r.checks.Now()
	eventually(t, "it is idle", func() bool {
		return atRest(r)
	})
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(2, 1), Meta: voter}, wire.Accepted)
	c.awaits(2, 1)
}
