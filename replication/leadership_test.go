package replication

import (
	"slices"
	"testing"
	"time"

	"millrace/replication/internal/leader"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

func TestLeaderThatIsCutOffAcknowledgesNothing(t *testing.T) {
	c := newCluster(t, 3)
	old := c.replica(1)
	write(t, old, "a")
	c.cut(1, 2, transport.Live)
	c.cut(1, 3, transport.Live)
	receipt, err := old.Append(newBatch("stale"))
	must(t, err)
	c.isolate(1)
	wantError(t, receipt.Wait(bounded(t)), ErrNotLeader)
	write(t, c.leader(2, 3), "b")
	if term := old.Report().Term; term != uint64(receipt.Header.LeaderEpoch) {
		t.Fatalf("alone, it went on to term %d", term)
	}
	c.heal()
	c.converge([]string{"a", "b"})
}

func TestFollowerThatLosesOnlyTheLeaderDisturbsNobody(t *testing.T) {
	c := newCluster(t, 3)
	epoch := c.replica(1).Status().Epoch
	c.cut(1, 3)
	c.awaits(3, 1)
	write(t, c.replica(1), "a")
	c.heal()
	c.converge([]string{"a"})
	if status := c.replica(1).Status(); status.Err != nil || status.Epoch != epoch {
		t.Fatalf("got %+v", status)
	}
}

func TestIdleGroupHearsOfALaterTerm(t *testing.T) {
	c := newCluster(t, 3)
	_, err := c.replica(3).elector.AnswerVote(member(2), wire.Call{Term: 50})
	must(t, err)
	eventually(t, "it is led in a later term", func() bool { return c.leader().Status().Epoch > 50 })
	write(t, c.elect(1), "a")
	c.converge([]string{"a"})
}

func TestLeadershipTransfer(t *testing.T) {
	c := newCluster(t, 3)
	values := numbered("v", 6)
	for i, value := range values { // against the order of preference
		r, transferee := c.leader(), NodeID(3-i%3)
		c.elect(r.node.self.Node)
		epoch := r.Status().Epoch
		receipt, err := r.Append(newBatch(value))
		must(t, err)
		must(t, r.TransferLeadership(bounded(t), member(transferee)))
		must(t, receipt.Wait(bounded(t)))
		if status := c.replica(transferee).Status(); status.Err != nil || status.Epoch <= epoch {
			t.Fatalf("after epoch %d the new leader has %+v", epoch, status)
		}
	}
	c.converge(values)
	c.crash(3)
	eventually(t, "node 3 is out of sync", func() bool { return c.replica(1).InSync() == 2 })
	wantError(t, c.replica(1).TransferLeadership(bounded(t), member(3)), leader.ErrNoTransferee)
}

func TestTransferAllAndBalance(t *testing.T) {
	c := newCluster(t, 3)
	c.moveToVoters(1, 1, 2, 3)
	if given := c.node(1).TransferAll(bounded(t)); given != 1 || c.leader() != c.replica(2) {
		t.Fatalf("it gave away %d", given)
	}
	must(t, c.take(1).Close())
	c.start(1)
	c.node(1).mesh.SetFlag(transport.Ready, true)
	eventually(t, "node 1 leads again", func() bool {
		c.node(2).Balance(bounded(t))
		return c.replica(1).Status().Err == nil
	})
}

// hashicorp/raft shows its candidacy before it takes up the new term.
func TestTransfereeIgnoresTheAnnouncementThatItReplaces(t *testing.T) {
	c := newCluster(t, 3)
	r := c.replica(2)
	r.elector.RoleChanged(raftlib.Candidate)
	if locked(r, r.role.CheckLocked) != nil {
		t.Fatal("it steps down")
	}
}

func TestFollowerThatRestartsDuringAnAppendGetsAnother(t *testing.T) {
	c := newCluster(t, 3)
	r := c.replica(1)
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	l, view := r.role.leader, r.store.ViewLocked()
	p := l.Follower(member(2))
	p.Probe()
	first := l.Plan(time.Now(), p, view, r.node.remote.Peers)
	l.Unreachable(p) // it has restarted since it replied
	l.HandleReply(p, view, first, first.Request.Last, wire.AppendReply{})
	if l.Plan(time.Now(), p, view, r.node.remote.Peers).Request == nil {
		t.Fatal("the sender sleeps")
	}
}

func TestIdleClusterSendsNoAppends(t *testing.T) {
	c := newCluster(t, 3)
	write(t, c.replica(1), "a")
	c.converge([]string{"a"})
	sent := func(lane transport.Lane) (n int64) {
		for _, p := range c.proxies {
			n += p.writes[lane].Load()
		}
		return n
	}
	// Each change of a flag is a round trip of the poll, and wakes every sender.
	stir := func() {
		for i := range 50 {
			c.node(2).mesh.SetFlag(transport.Ready, i%2 == 0)
			eventually(t, "the flag is seen", func() bool { return (c.node(1).mesh.Peer(2).Flags&transport.Ready != 0) == (i%2 == 0) })
		}
	}
	stir()
	before := sent(transport.Live)
	stir()
	if more := sent(transport.Live) - before + sent(transport.Bulk); more != 0 {
		t.Fatalf("%d appends", more)
	}
	for _, id := range c.ids {
		r := c.replica(id)
		eventually(t, "no check is due", func() bool {
			return atRest(r)
		})
	}
}

func TestReceiptCanNeedEveryCopy(t *testing.T) {
	c := newCluster(t, 3)
	receipt, err := c.replica(1).Append(newBatch("a"))
	must(t, err)
	must(t, receipt.Needing(3).Wait(bounded(t)))
	if end := min(c.replica(2).Status().End, c.replica(3).Status().End); end != 1 {
		t.Fatal("a copy is missing")
	}
	c.crash(3)
	receipt, err = c.replica(1).Append(newBatch("b"))
	must(t, err)
	wantError(t, receipt.Needing(3).Wait(bounded(t)), ErrTooFewCopies)
}

func TestGrowingShrinkingAndReplacing(t *testing.T) {
	c := planCluster(t, 4)
	c.initial = members(1)
	c.bootstrap()
	var values []string
	for version, voters := range [][]NodeID{{1, 2, 3}, {1, 2, 4}, {3, 2, 4}, {4}, {1, 2, 3, 4}} {
		more := numbered(string(rune('a'+version)), 5)
		write(t, c.leader(), more...)
		values = append(values, more...)
		c.moveToVoters(uint64(version+1), voters...)
		c.converge(values, voters...)
		if got := c.leader().Report().Members; len(got.All()) != len(voters) || !got.IsVoter(c.leader().node.self) {
			t.Fatalf("aiming at %v gave %+v", voters, got)
		}
	}
}

func TestWipedNodeIsANewMember(t *testing.T) {
	c := newCluster(t, 3)
	write(t, c.replica(1), "a")
	c.crash(3)
	wiped := Member{Node: 3, Directory: "b"}
	c.options[3].Dir, c.options[3].Self = t.TempDir(), wiped
	c.start(3)
	eventually(t, "it is up", func() bool { return c.node(1).remote.Peers.Up(wiped) })
	write(t, c.replica(1), "b")
	if report := c.replica(3).Report(); report.LastIndex != 0 || report.Term != 0 {
		t.Fatalf("it took its predecessor's place: %+v", report)
	}
	c.replica(1).SetTarget(Membership{Voters: append(members(1, 2), wiped), Version: 1})
	eventually(t, "it has replaced the old one", func() bool { return c.replica(1).Reached(1) })
	c.crash(1)
	write(t, c.leader(), "c")
	c.converge([]string{"a", "b", "c"})
}

func TestStaleTargetCannotUndoANewerMembership(t *testing.T) {
	c := newCluster(t, 4)
	c.moveToVoters(2, 1, 2, 4)
	r := c.replica(2)
	r.SetTarget(Membership{Voters: members(1, 2, 3), Version: 1})
	write(t, c.elect(2), "a")
	if got := r.Report().Members; locked(r, r.role.CheckLocked) != nil || got.Version != 2 || !slices.Equal(got.All(), members(1, 2, 4)) {
		t.Fatalf("got %+v", got)
	}
}

func TestChangeDecidedUnderAnOlderMembershipIsDropped(t *testing.T) {
	c := newCluster(t, 4)
	r := c.replica(1)
	late := locked(r, func() func() {
		defer func() { r.role.goal.Final = Membership{} }()
		r.role.goal.Final = Membership{Voters: members(1, 2), Version: 1}
		return r.role.checkLeaderLocked()
	})
	c.moveToVoters(2, 1, 3)
	write(t, r, "a")
	last := r.Report().LastIndex
	late()
	write(t, r, "b")
	if report := r.Report(); report.LastIndex != last+1 {
		t.Fatalf("got %+v", report)
	}
}

func TestLeaderVotesByTheBatchesThatItWroteItself(t *testing.T) {
	c := newCluster(t, 3)
	r := c.replica(1)
	before := locked(r, func() raftlog.EntryID { return r.store.ViewLocked().Last() })
	write(t, r, "a")
	if a, err := r.elector.AnswerVote(member(3), wire.Call{Term: before.Term, Last: before}); err != nil || a.Granted ||
		r.Status().Err != nil {
		t.Fatalf("a late request got %+v, %v, and left %+v", a, err, r.Status())
	}
	if a, err := r.elector.AnswerVote(member(3), wire.Call{Term: before.Term + 1, Last: before}); err != nil || a.Granted ||
		a.Term != before.Term+1 {
		t.Fatalf("a candidate that lacks a batch got %+v, %v", a, err)
	}
	c.converge([]string{"a"})
}
