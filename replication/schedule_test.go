package replication

import (
	"slices"
	"testing"

	"millrace/replication/workqueue"
)

// atRest reports whether a replica has no check due, no instance of hashicorp/raft, and no sender with a goroutine.
func atRest(r *Replica) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.mu.leader; l != nil {
		for _, s := range l.senders {
			if s.wake != nil {
				return false
			}
		}
	}
	s := r.mu.schedule
	return s.timer == nil && s.wake == nil && !s.pending && r.mu.raft == nil
}

// settle returns once every replica is at rest and no pass looks at it.
func (c *cluster) settle() {
	c.t.Helper()
	for _, n := range c.running() {
		eventually(c.t, "the node is idle", func() bool {
			syncAll(n)
			for _, r := range n.replicas() {
				if !atRest(r) || !r.CaughtUp() {
					return false
				}
			}
			return len(slices.Collect(n.activeReplicas())) == 0
		})
	}
}

func TestElectionsOfPartitionsWithTrafficDoNotWaitForThoseOfIdleOnes(t *testing.T) {
	c := planCluster(t, 3)
	c.groups = []string{testGroup, "idle"}
	c.found()
	write(t, c.replica(1), "a")
	c.converge([]string{"a"})
	eventually(t, "node 1 leads both", func() bool {
		idle := c.leaderOf("idle")
		if idle != nil && idle.node.self != member(1) {
			_ = idle.HandOverTo(bounded(t), member(1)) // tried again
		}
		return idle != nil && idle.node.self == member(1)
	})
	c.settle()
	for _, id := range []NodeID{2, 3} {
		n := c.node(id)
		idle := n.replica("idle")
		idle.mu.Lock()
		n.checks.idle = workqueue.New(n.checks.ctx, workqueue.Options{}, (*Replica).runChecks) // it has no slot
		idle.mu.Unlock()
	}
	c.crash(1)
	write(t, c.leader(2, 3), "b")
	if c.leaderOf("idle") != nil {
		t.Fatal("an idle group was elected without a slot")
	}
	c.node(3).replica("idle").Expedite()
	must(t, c.node(3).replica("idle").AwaitLeader(bounded(t)))
}

func TestReplicasComeToRestAfterAChangeOfMembersAndAFailover(t *testing.T) {
	c := newCluster(t, 4)
	for _, n := range c.running() {
		n.replica(testGroup).Aim(Membership{Voters: members(1, 2, 3, 4), Version: 1})
	}
	term := c.replica(1).Report().Term
	eventually(t, "node 4 has a vote", func() bool { return c.replica(1).Reached(1) })
	if got := c.replica(1).Report().Term; got != term {
		t.Fatalf("the change took the group from term %d to %d", term, got)
	}
	c.settle()
	c.crash(1)
	write(t, c.leader(2, 3, 4), "a")
	c.settle()
}
