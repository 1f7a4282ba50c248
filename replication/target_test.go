package replication

import (
	"testing"

	"millrace/replication/membership"
)

func TestGroupFallsBackOnlyUntilItHasArrived(t *testing.T) {
	c := newCluster(t, 3)
	fallBack := func(version uint64, whole, previous []Member) *Replica {
		for _, n := range c.running() {
			n.replicas.get(testGroup).SetGoal(membership.Goal{
				Final: Membership{Voters: whole, Version: version}, Fallback: &Membership{Voters: previous, Version: version},
			})
		}
		return c.leader()
	}
	c.moveToVoters(1, 1, 2)
	r := fallBack(1, members(1, 2), members(1, 2, 3))
	if target := locked(r, r.role.FactsLocked).Target; len(target.Voters) != 2 || !r.Reached(1) {
		t.Errorf("after its arrival, the group's target is %v, and reached is %v", target, r.Reached(1))
	}
	r = fallBack(2, members(1, 2, 4), members(1, 2, 3))
	eventually(t, "the group has fallen back", func() bool { return r.Report().Members.IsVoter(members(3)[0]) })
	if r.Reached(2) {
		t.Error("the fallback passes for an arrival")
	}
}
