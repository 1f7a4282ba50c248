package replication

import (
	"slices"
	"testing"

	"millrace/replication/internal/schedule"
	"millrace/replication/workqueue"
)

// atRest reports whether a replica has no check due, no instance of hashicorp/raft, and no sender with a goroutine.
func atRest(r *Replica) bool {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return (r.role.leader == nil || !r.role.leader.SendingLocked()) && r.checks.IdleLocked() && r.elector.Raft == nil
}

// awaitIdle returns once every replica is at rest and no pass looks at it.
func (c *cluster) awaitIdle() {
	c.t.Helper()
	for _, n := range c.running() {
		eventually(c.t, "the node is idle", func() bool {
			syncAll(n)
			for _, r := range n.replicas.all() {
				if !atRest(r) || !r.CaughtUp() {
					return false
				}
			}
			return len(slices.Collect(n.replicas.active())) == 0
		})
	}
}

func TestElectionsOfPartitionsWithTrafficDoNotWaitForThoseOfIdleOnes(t *testing.T) {
	c := planCluster(t, 3)
	c.groups = []string{testGroup, "idle"}
	c.bootstrap()
	write(t, c.replica(1), "a")
	c.converge([]string{"a"})
	eventually(t, "node 1 leads both", func() bool {
		idle := c.leaderOf("idle")
		if idle != nil && idle.node.self != member(1) {
			_ = idle.TransferLeadership(bounded(t), member(1)) // tried again
		}
		return idle != nil && idle.node.self == member(1)
	})
	c.awaitIdle()
	for _, id := range []NodeID{2, 3} {
		n := c.node(id)
		idle := n.replicas.get("idle")
		idle.base.Mu.Lock()
		n.checks.Idle = workqueue.New(n.checks.Ctx, workqueue.Options{}, (*schedule.Schedule).Run) // it has no slot
		idle.base.Mu.Unlock()
	}
	c.crash(1)
	write(t, c.leader(2, 3), "b")
	if c.leaderOf("idle") != nil {
		t.Fatal("an idle group was elected without a slot")
	}
	c.node(3).replicas.get("idle").Expedite()
	must(t, c.node(3).replicas.get("idle").AwaitLeader(bounded(t)))
}

func TestReplicasComeToRestAfterAChangeOfMembersAndAFailover(t *testing.T) {
	c := newCluster(t, 4)
	for _, n := range c.running() {
		n.replicas.get(testGroup).SetTarget(Membership{Voters: members(1, 2, 3, 4), Version: 1})
	}
	term := c.replica(1).Report().Term
	eventually(t, "node 4 has a vote", func() bool { return c.replica(1).Reached(1) })
	if got := c.replica(1).Report().Term; got != term {
		t.Fatalf("the change took the group from term %d to %d", term, got)
	}
	c.awaitIdle()
	c.crash(1)
	write(t, c.leader(2, 3, 4), "a")
	c.awaitIdle()
}
