package replication

import (
	"encoding/json"
	"errors"
	"testing"

	"millrace/protocol/batch"
)

// puppetShow runs only node 2, and the test plays its peers.
type puppetShow struct{ *cluster }

func puppet(t *testing.T) puppetShow {
	c := planCluster(t, 3)
	c.start(2)
	return puppetShow{c}
}

func noop(raftIndex, term uint64) []byte {
	data, _ := json.Marshal(side{Index: raftIndex, Term: term})
	return data
}

func stamped(offset batch.Offset, term uint64, values ...string) (data []byte) {
	for i, value := range values {
		b, _ := newBatch(value)
		b.Stamp(offset+batch.Offset(i), int32(term))
		data = append(data, b...)
	}
	return data
}

func (c puppetShow) send(request appendRequest, want verdict, values ...string) appendReply {
	c.t.Helper()
	r := c.replica(2)
	reply := r.receive(member(1), request, stamped(r.offsetAfter(request.prev.Index), request.prev.Term, values...))
	if reply.verdict != want {
		c.t.Fatalf("%+v got %+v, want verdict %d", request, reply, want)
	}
	return reply
}

// diverge leaves "a" committed at index 3, and after it entries of three terms.
func (c puppetShow) diverge() {
	c.t.Helper()
	c.send(appendRequest{term: 1, prev: mark{1, 0}, side: noop(2, 1)}, accepted)
	c.send(appendRequest{term: 1, prev: mark{2, 1}, commit: 3}, accepted, "a", "b", "stale")
	c.send(appendRequest{term: 2, prev: mark{5, 1}, side: noop(6, 2)}, accepted)
	c.send(appendRequest{term: 2, prev: mark{6, 2}}, accepted, numbered("stale", 6)...)
	c.send(appendRequest{term: 3, prev: mark{12, 2}, side: noop(13, 3)}, accepted)
	c.send(appendRequest{term: 3, prev: mark{13, 3}}, accepted, "stale")
}

func TestConflictingSuffixOfSeveralTermsIsTruncated(t *testing.T) {
	c := puppet(t)
	c.diverge()
	leader := sides{{Index: 1}, {Index: 2, Term: 1}, {Index: 5, Term: 4}}
	reply := c.send(appendRequest{term: 4, prev: mark{6, 4}}, mismatched)
	if shared, found := leader.shared(6, reply.ends); shared != 4 || !found {
		t.Fatalf("%+v leads to index %d", reply, shared)
	}
	c.send(appendRequest{term: 4, prev: mark{4, 1}, side: noop(5, 4)}, accepted)
	c.cutPower(2)
	c.start(2)
	c.send(appendRequest{term: 3, prev: mark{4, 1}}, overruled)
	c.send(appendRequest{term: 4, prev: mark{5, 4}, commit: 6}, accepted, "c")
	c.converge([]string{"a", "b", "c"})
}

func TestCommitIsClampedToWhatMatched(t *testing.T) {
	c := puppet(t)
	c.diverge()
	c.send(appendRequest{term: 4, prev: mark{4, 1}, commit: 14}, accepted)
	r := c.replica(2)
	if got := locked(r, func() *engine { return r.mu.engine }).CommitIndex(); got != 4 {
		t.Fatalf("the library has committed %d", got)
	}
	wantValues(t, r, "a", "b")
}

func TestRepeatedAppendStoresOnlyWhatIsNew(t *testing.T) {
	c := puppet(t)
	c.send(appendRequest{term: 1, prev: mark{1, 0}, side: noop(2, 1)}, accepted)
	c.send(appendRequest{term: 1, prev: mark{2, 1}}, accepted, "a", "b")
	c.send(appendRequest{term: 1, prev: mark{1, 0}, side: noop(2, 1)}, accepted)
	c.send(appendRequest{term: 1, prev: mark{3, 1}, commit: 5}, accepted, "b", "c")
	c.converge([]string{"a", "b", "c"})
}

func TestDamagedAppendIsRefused(t *testing.T) {
	c := puppet(t)
	c.send(appendRequest{term: 1, prev: mark{1, 0}, side: noop(2, 1)}, accepted)
	request, flipped := appendRequest{term: 1, prev: mark{2, 1}, commit: 4}, stamped(0, 1, "a", "b")
	flipped[len(flipped)-2] ^= 1
	for name, data := range map[string][]byte{
		"a bit":     flipped,
		"cut short": stamped(0, 1, "a", "b")[:100],
		"epoch":     stamped(0, 2, "a"),
		"offset":    stamped(1, 1, "a"),
		"a gap":     append(stamped(0, 1, "a"), stamped(2, 1, "b")...),
	} {
		if reply, report := c.replica(2).receive(member(1), request, data), c.replica(2).Report(); reply.verdict != corrupted || report.End != 0 {
			t.Fatalf("%s: got %+v and %+v", name, reply, report)
		}
	}
	c.send(appendRequest{term: 1, prev: mark{2, 1}, side: noop(4, 1)}, corrupted)
	c.send(request, accepted, "a", "b")
	c.converge([]string{"a", "b"})
}

func TestOneVotePerTermEvenAcrossAPowerCut(t *testing.T) {
	c := puppet(t)
	c.diverge()
	vote := func(from NodeID, term uint64, last mark, want bool) answer {
		t.Helper()
		a, err := c.replica(2).vote(member(from), call{Term: term, Last: last})
		if must(t, err); a.Granted != want {
			t.Fatalf("node %d in term %d got %+v", from, term, a)
		}
		return a
	}
	vote(3, 4, mark{13, 3}, false)
	vote(9, 4, mark{14, 3}, true) // though it has a leader, and knows no such voter
	c.cutPower(2)
	c.start(2)
	vote(3, 4, mark{14, 3}, false)
	if !vote(3, 5, mark{14, 3}, true).Suspect {
		t.Fatal("the vote is strong")
	}
}

func TestBlankReplicaNeverVotes(t *testing.T) {
	c := planCluster(t, 3)
	c.founders = nil
	c.start(2)
	r := c.replica(2)
	_, err := r.preVote(member(1), call{Term: 1, Last: mark{5, 1}})
	wantError(t, err, errNoReplica)
	_, err = r.vote(member(1), call{Term: 2, Last: mark{5, 1}})
	wantError(t, err, errNoReplica)
	puppetShow{c}.send(appendRequest{term: 1, side: noop(1, 1)}, mismatched)
	if r.takeOver(call{}).Granted {
		t.Fatal("it would lead")
	}
}

func TestShortMessagesAreMalformed(t *testing.T) {
	request := appendRequest{group: testGroup, term: 300, prev: mark{7, 2}}.encode()
	for n := range request {
		_, err := decodeAppendRequest(request[:n])
		wantError(t, err, errMalformed)
	}
	reply := appendReply{verdict: mismatched, ends: []mark{{7, 2}}}.encode()
	for n := range reply {
		_, err := decodeAppendReply(reply[:n])
		wantError(t, err, errMalformed)
	}
}

func TestVoteCountsTheBatchesThatTheLibraryHasNotHeardOf(t *testing.T) {
	c := puppet(t)
	c.send(appendRequest{term: 1, prev: mark{1, 0}, side: noop(2, 1)}, accepted)
	c.send(appendRequest{term: 1, prev: mark{2, 1}}, accepted, "a", "b")
	r := c.replica(2)
	if got := locked(r, func() *engine { return r.mu.engine }).LastIndex(); got != 2 {
		t.Fatalf("the library has heard of entry %d", got)
	}
	if a, err := r.vote(member(3), call{Term: 2, Last: mark{3, 1}}); err != nil || a.Granted {
		t.Fatalf("a candidate that lacks a batch got %+v, %v", a, err)
	}
	c.send(appendRequest{term: 1, prev: mark{4, 1}}, overruled, "c")
}

func TestVoteThatWaitsOutAnInstallIsJudgedAfterIt(t *testing.T) {
	c := puppet(t)
	c.send(appendRequest{term: 1, prev: mark{1, 0}, side: noop(2, 1)}, accepted)
	c.send(appendRequest{term: 1, prev: mark{2, 1}}, accepted, "a")
	r, answered := c.replica(2), make(chan answer)
	r.lifeMu.Lock()
	go func() {
		a, _ := r.vote(member(3), call{Term: 2, Last: mark{3, 1}})
		answered <- a
	}()
	eventually(t, "the request has come", func() bool { return locked(r, func() bool { return r.mu.candidacy.favourite == member(3) }) })
	r.stopEngine()
	err := errors.Join(r.save(func() { r.mu.Era = lostEra }), r.startEngine()) // as an install leaves a stale replica
	r.lifeMu.Unlock()
	if a := <-answered; err != nil || a.Granted && !a.Suspect {
		t.Fatalf("a replica that has given up entries answers %+v, %v", a, err)
	}
}
