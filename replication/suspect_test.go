package replication

import (
	"slices"
	"testing"

	"millrace/replication/transport"
	"millrace/replication/wire"
)

// loseTail stops all three nodes of a cluster at version 2: 3 before 1 and 2 commit "x", and 2 by a power cut that takes it.
func loseTail(t *testing.T) *cluster {
	c := planCluster(t, 3)
	c.version2 = true
	c.bootstrap()
	c.crash(3)
	write(t, c.replica(1), "x")
	c.cutPower(2)
	c.crash(1)
	return c
}

func TestLostTailWaitsForTheLastCopy(t *testing.T) {
	c := loseTail(t)
	c.start(2, 3)
	c.awaits(2, 1)
	c.awaits(3, 1)
	// Nor does a candidate win that skips the pre-vote.
	r := c.replica(3)
	r.elector.Campaign(r.Report().Term)
	eventually(t, "it gives up", func() bool { return locked(r, func() bool { return !r.elector.Candidacy.IsCandidate() }) })
	if report := c.replica(2).Report(); !report.Suspect || report.End != 0 || report.LastTerm != r.Report().LastTerm ||
		c.leaderOf(testGroup) != nil {
		t.Fatalf("got %+v", report)
	}
	c.start(1)
	c.converge([]string{"x"})
}

func TestLostTailIsLostWithoutTheRule(t *testing.T) {
	c := loseTail(t)
	c.options[2].CacheEpoch = ""
	c.start(2, 3)
	write(t, c.leader(), "y")
	c.start(1)
	c.converge([]string{"y"})
}

func TestAfterAPowerCutOfAllTheBestLogWins(t *testing.T) {
	c := newCluster(t, 3)
	values := numbered("v", 10)
	write(t, c.replica(1), values[:4]...)
	c.converge(values[:4])
	syncAll(c.node(2))
	write(t, c.replica(1), values[4:]...)
	c.converge(values)
	syncAll(c.node(3))
	c.cutPower(1, 2, 3)
	c.start(1, 2)
	c.awaits(1, 3)
	c.awaits(2, 3)
	c.start(3)
	c.converge(values)
	for _, id := range c.ids {
		eventually(t, "no suspicion is left", func() bool { return !c.replica(id).Report().Suspect })
	}
	if status := c.leader().Status(); status.LossEpoch < 2 {
		t.Fatalf("nothing says that records may be lost: %+v", status)
	}
}

func TestOnePowerCutAtATimeLosesNothing(t *testing.T) {
	c := newCluster(t, 3)
	values := numbered("v", 3)
	for i, id := range c.ids {
		write(t, c.elect(1), values[i])
		c.converge(values[:i+1])
		c.cutPower(id)
		c.leader()
		c.start(id)
	}
	c.converge(values)
}

func TestSuspicionClearsOnlyAtTheLeadersLastIndex(t *testing.T) {
	c := newSoleFollower(t)
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(1, 0), Meta: noop(2, 1)}, wire.Accepted)
	c.cutPower(2)
	c.start(2)
	if reply := c.send(wire.AppendRequest{Term: 1, Prev: entryID(2, 1), Commit: 3, Last: 4}, wire.Accepted, "a"); !reply.Suspect {
		t.Fatal("the commit index cleared it")
	}
	must(t, c.take(2).Close())
	c.start(2)
	if !c.replica(2).Report().Suspect {
		t.Fatal("a clean restart cleared it")
	}
	c.send(wire.AppendRequest{Term: 1, Prev: entryID(3, 1), Last: 4}, wire.Accepted)
	if reply := c.send(wire.AppendRequest{Term: 1, Prev: entryID(3, 1), Last: 9}, wire.Accepted, "b"); reply.Suspect {
		t.Fatal("it chases the leader's end")
	}
	c.crash(2)
	c.start(2)
	if c.replica(2).Report().Suspect {
		t.Fatal("it is suspect again")
	}
}

func TestForceGoesOnAloneAndGrowsBack(t *testing.T) {
	c := newCluster(t, 3)
	if c.node(3).Force(testGroup, 0) == nil {
		t.Fatal("a group that has a leader was forced")
	}
	write(t, c.replica(1), "kept")
	c.converge([]string{"kept"})
	// Node 3 hears that the log starts at 9, but gets none of the records.
	c.cut(1, 3, transport.Live, transport.Bulk, streamLane)
	write(t, c.replica(1), numbered("lost", 8)...)
	trim(t, c.replica(1))
	term := c.replica(1).Report().Term
	c.crash(1, 2)
	c.replica(3).role.receive(member(1), wire.AppendRequest{Term: term, Prev: entryID(99, term), Start: 9}, nil)
	eventually(t, "it is forced", func() bool { return c.node(3).Force(testGroup, term) == nil })
	write(t, c.leader(), "new")
	syncAll(c.node(3))
	if got := committed(t, c.replica(3)); !slices.Contains(got, "new") {
		t.Fatalf("the replica holds %q", got)
	}
	c.heal()
	c.start(1, 2)
	c.moveToVoters(1, 1, 2, 3)
	c.converge([]string{"kept", "new"})
}
