package replication

import (
	"slices"
	"sync/atomic"
	"testing"

	"millrace/replication/offline"
	"millrace/replication/volume"
)

// witnessCluster is three nodes that each run a replica and a witness of the group, whether those are members or not.
type witnessCluster struct {
	*cluster
	target atomic.Pointer[Membership]
}

// newWitnessCluster returns once node 1 leads, node 2 is in sync, and the witness on node 3 votes.
func newWitnessCluster(t *testing.T) *witnessCluster {
	c := &witnessCluster{cluster: planCluster(t, 3)}
	c.initial, c.maintained = members(1, 2), true
	c.target.Store(&Membership{})
	c.opened = func(n *Node) {
		must(t, n.OpenWitness(testGroup))
		n.replicas.get(testGroup).SetTarget(*c.target.Load())
	}
	c.bootstrap()
	c.moveTo(member(1), member(2), member(3).AsWitness())
	return c
}

func (c *witnessCluster) moveTo(voters ...Member) {
	c.t.Helper()
	target := Membership{Voters: voters, Version: c.target.Load().Version + 1}
	c.target.Store(&target)
	for _, n := range c.running() {
		n.replicas.get(testGroup).SetTarget(target)
	}
	c.awaitTarget()
}

// awaitTarget waits until the target is reached, and each of its replicas could take over.
func (c *witnessCluster) awaitTarget() {
	c.t.Helper()
	target := c.target.Load()
	eventually(c.t, "the target is reached", func() bool {
		leader := c.leader()
		return leader.Reached(target.Version) &&
			!slices.ContainsFunc(leader.Report().Followers, func(f FollowerReport) bool { return !f.InSync }) &&
			!slices.ContainsFunc(target.Replicas(), func(m Member) bool { return !c.replica(m.Node).CaughtUp() })
	})
}

// writeToBoth awaits the target afterwards, because on a busy machine a replica may have seemed stuck.
func (c *witnessCluster) writeToBoth(value string) {
	c.t.Helper()
	write(c.t, c.leader(), value)
	c.awaitTarget()
}

func wantNoLoss(t *testing.T, r *Replica, values ...string) {
	t.Helper()
	wantValues(t, r, values...)
	if epoch := r.Status().LossEpoch; epoch != 0 {
		t.Fatalf("epoch %d reports a possible loss", epoch)
	}
}

func TestWitnessIsNoCopy(t *testing.T) {
	c := newWitnessCluster(t)
	r := c.replica(1)
	before, _ := c.node(1).Commits()
	eventually(t, "a write commits without a sync", func() bool {
		c.writeToBoth("a")
		inMemory, _ := c.node(1).Commits()
		return inMemory > before
	})
	_, announced := c.node(1).mesh.Leader(testGroup)
	if r.InSync() != 2 || !slices.Equal(announced.InSync, []NodeID{1, 2}) || c.replica(3).Status().End != 0 {
		t.Errorf("%d are in sync, %v are announced, and node 3 has %+v", r.InSync(), announced.InSync, c.replica(3).Status())
	}
	c.crash(2)
	receipt, err := r.Append(newBatch("c"))
	must(t, err)
	wantError(t, receipt.Needing(2).Wait(bounded(t)), ErrTooFewCopies)
}

func TestEitherOfTwoReplicasIsLostAndTheOtherLosesPower(t *testing.T) {
	for gone, survivor := range map[NodeID]NodeID{1: 2, 2: 1} {
		t.Run("", func(t *testing.T) {
			c := newWitnessCluster(t)
			c.writeToBoth("a")
			c.cutPower(gone)
			write(t, c.leader(survivor), "b")
			eventually(t, "the survivor is sync-only", func() bool { return isSyncOnly(c.replica(survivor)) })
			write(t, c.replica(survivor), "c")
			c.cutPower(survivor)
			c.start(survivor)
			write(t, c.leader(survivor), "d")
			c.start(gone)
			c.awaitTarget()
			c.crash(survivor)
			write(t, c.leader(gone), "e")
			wantNoLoss(t, c.replica(gone), "a", "b", "c", "d", "e")
		})
	}
}

func TestRestartedWitnessRefusesTheReplicaThatIsBehind(t *testing.T) {
	c := newWitnessCluster(t)
	c.crash(2)
	write(t, c.replica(1), "a")
	ahead := c.replica(1).Report()
	c.cutPower(1, 3)
	c.start(2, 3)
	c.awaits(2, 1)
	behind, witnesses := c.replica(2).Report(), c.node(3).WitnessReports()
	if behind.WouldWin(append(witnesses, behind)) || !ahead.WouldWin(append(witnesses, ahead)) || ahead.WouldWin([]Report{ahead}) {
		t.Errorf("WouldWin misjudges %+v and %+v, given %+v", behind, ahead, witnesses)
	}
	c.start(1)
	c.awaitTarget()
	c.converge([]string{"a"}, 1, 2)
}

func TestForcedReplicaGetsItsWitnessBack(t *testing.T) {
	c := newWitnessCluster(t)
	c.writeToBoth("a")
	c.crash(2)
	write(t, c.replica(1), "lost")
	c.crash(1)
	c.start(2)
	c.awaits(2, 1)
	must(t, c.node(2).Force(testGroup, c.node(3).WitnessReports()[0].Term))
	write(t, c.leader(2), "b")
	c.start(1)
	c.awaitTarget()
	c.crash(2)
	wantValues(t, c.leader(1), "a", "b")
}

func TestStuckReplicaIsLeftBehind(t *testing.T) {
	c := newWitnessCluster(t)
	r := c.replica(2)
	r.base.DecideMu.Lock()
	write(t, c.replica(1), "a")
	r.base.DecideMu.Unlock()
	if flushed(c.replica(1)) != 1 {
		t.Error("the only copy is not on disk")
	}
	c.awaitTarget()
	c.converge([]string{"a"}, 1, 2)
}

func TestIdleGroupKeepsItsMembersThroughRestarts(t *testing.T) {
	c := newWitnessCluster(t)
	c.writeToBoth("a")
	last := c.replica(1).Report().LastIndex
	for _, id := range []NodeID{2, 3} {
		c.crash(id)
		eventually(t, "the leader has noticed", func() bool { return !c.node(1).remote.Peers.Up(member(id)) })
		c.start(id)
		c.awaitTarget()
	}
	if got := c.leader().Report().LastIndex; got != last {
		t.Errorf("the log has grown from index %d to %d", last, got)
	}
}

func TestLastReplicaOutlivesTheWitness(t *testing.T) {
	c := newWitnessCluster(t)
	c.crash(2)
	write(t, c.replica(1), "a")
	c.crash(3)
	eventually(t, "the witness is demoted", func() bool {
		r := c.replica(1)
		return locked(r, func() bool { return r.store.Applied.Members.OnlyVoter(member(1)) })
	})
	write(t, c.replica(1), "b")
	c.crash(1)
	c.start(1)
	write(t, c.leader(), "c")
	c.start(2, 3)
	c.awaitTarget()
	c.crash(1)
	wantNoLoss(t, c.leader(2), "a", "b", "c")
}

func TestWitnessAndReplicaReplaceEachOther(t *testing.T) {
	c := newWitnessCluster(t)
	write(t, c.replica(1), "a")
	c.moveTo(members(1, 2, 3)...)
	must(t, c.node(3).RemoveWitnesses([]string{testGroup}))
	c.moveTo(member(2), member(3), member(1).AsWitness())
	c.writeToBoth("b")
	c.crash(3)
	write(t, c.leader(2), "c")
	c.moveTo(member(2))
	wantNoLoss(t, c.replica(2), "a", "b", "c")
	c.start(3)
	if reports := c.node(3).WitnessReports(); len(reports) > 0 {
		t.Errorf("a removed witness is back: %+v", reports)
	}
}

func TestWitnessConfirmsOffsets(t *testing.T) {
	c := newWitnessCluster(t)
	groups := []string{testGroup}
	confirms := func(h PartitionOffsets, own Terms) bool {
		return h.Confirmed(testGroup, []Terms{own, c.node(3).Terms(groups)})
	}
	h, own := c.node(1).Offsets(groups)[testGroup], c.node(1).Terms(groups)
	if !confirms(h, own) {
		t.Error("the leader and the witness do not confirm")
	}
	c.isolate(1)
	c.leader(2)
	if confirms(h, own) {
		t.Error("the witness confirms a deposed leader")
	}
}

func TestOfflineToolsSeeNoWitness(t *testing.T) {
	c := newWitnessCluster(t)
	must(t, c.node(3).RemoveReplicas([]string{testGroup}))
	must(t, c.take(3).Close())
	must(t, c.take(1).Close())
	read := func(id NodeID) []*offline.Stored {
		all, err := offline.ReadStored(member(id), []volume.Directory{{Path: c.options[id].Dir}})
		must(t, err)
		return all
	}
	if all := read(3); len(all) > 0 {
		t.Errorf("the witness's node lists %+v", all[0])
	}
	if others := read(1)[0].Others(); !slices.Equal(others, []NodeID{2}) {
		t.Errorf("the other replicas are on %v", others)
	}
}

func TestWitnessHoldsUpNoBackgroundWork(t *testing.T) {
	c := newWitnessCluster(t)
	r := c.replica(1)
	write(t, r, numbered("v", 20)...)
	eventually(t, "the leader is idle", func() bool { return !r.base.Active() })
	if limit := locked(r, r.compactableLocked); limit == 0 {
		t.Error("nothing may be compacted")
	}
}

func TestLearnerBesideAWitnessDoesNotHoldUpReadiness(t *testing.T) {
	c := newWitnessCluster(t)
	target := *c.target.Load()
	target.Learners = members(3)
	for _, n := range c.running() {
		n.replicas.get(testGroup).SetTarget(target) // at the same version
	}
	eventually(t, "the learner has caught up", func() bool { return c.replica(3).Status().Following && c.replica(3).CaughtUp() })
}
