package replication

import "testing"

func TestOnlyTheLatestLeadersOffsetsAreConfirmed(t *testing.T) {
	c, groups := newCluster(t, 3), []string{testGroup}
	termsOf := func(ids ...NodeID) (all []Terms) {
		for _, id := range ids {
			all = append(all, c.node(id).Terms(groups))
		}
		return all
	}
	first := c.leader(1, 2, 3)
	write(t, first, "a")
	deposed, others := first.node.self.Node, c.others(first.node.self.Node)
	stale := first.node.Offsets(groups)[testGroup]
	if !stale.Confirmed(testGroup, termsOf(deposed, others[0])) {
		t.Fatal("a majority does not confirm its leader")
	}
	wiped := Terms{Of: Member{Node: others[0], Directory: "new"}, Groups: map[string]uint64{testGroup: 0}}
	if stale.Confirmed(testGroup, append(termsOf(deposed), wiped, Terms{Of: member(others[1])})) {
		t.Fatal("a wiped node, or one without the replica, counts")
	}

	c.isolate(deposed)
	second := c.leader(others...)
	write(t, second, "b")
	if stale.Confirmed(testGroup, termsOf(1, 2, 3)) {
		t.Fatal("an end is confirmed that a later leader has passed")
	}
	if h := second.node.Offsets(groups)[testGroup]; h.End != 2 || !h.Confirmed(testGroup, termsOf(others...)) {
		t.Fatalf("the new leader's %+v is not confirmed", h)
	}
}
