package replication

import (
	"testing"

	"millrace/replication/transport"
)

// stopAll stops the nodes cleanly, with no election between one stop and the next.
func (c *cluster) stopAll() {
	c.t.Helper()
	for _, n := range c.running() {
		n.mesh.SetFlag(transport.Stopping, true)
	}
	for _, n := range c.unplug(c.ids) {
		must(c.t, n.Close())
	}
}

// startLeaderFirst keeps the others from campaigning until node 1 serves.
func (c *cluster) startLeaderFirst() {
	c.t.Helper()
	c.opened = func(n *Node) { n.mesh.SetFlag(transport.Stopping, n.self.Node != 1) }
	c.start(c.ids...)
	must(c.t, c.replica(1).AwaitLeader(bounded(c.t)))
}

func TestLeaderKeepsItsTermThroughACleanStopAndNotThroughACrash(t *testing.T) {
	c := newCluster(t, 3)
	write(t, c.replica(1), "a")
	term := c.replica(1).Report().Term
	c.stopAll()
	c.startLeaderFirst()
	if status := c.replica(1).Status(); uint64(status.Epoch) != term || status.HighWatermark != 1 {
		t.Fatalf("it led term %d, and now is %+v", term, status)
	}
	write(t, c.replica(1), "b")
	c.converge([]string{"a", "b"})
	c.cutPower(1) // which takes a batch that the others have
	c.startLeaderLast()
	write(t, c.leader(), "c")
	if got := c.leader().Report().Term; got == term {
		t.Fatalf("term %d goes on after a crash of its leader", got)
	}
	c.converge([]string{"a", "b", "c"})
}

// startLeaderLast lets the others campaign only once node 1 has had its chance to resume.
func (c *cluster) startLeaderLast() {
	c.t.Helper()
	c.start(1)
	if r := c.replica(1); locked(r, func() uint64 { return r.mu.suspendedTerm }) != 0 {
		c.t.Fatal("it would resume")
	}
	for _, n := range c.running() {
		n.mesh.SetFlag(transport.Stopping, false)
	}
}

func TestIsolatedLeaderResumesUnlessAnotherHasBeenElected(t *testing.T) {
	c := newCluster(t, 3)
	r := c.replica(1)
	write(t, r, "a")
	term := r.Report().Term
	isolate := func(othersCampaign bool) {
		c.node(2).mesh.SetFlag(transport.Stopping, !othersCampaign)
		c.node(3).mesh.SetFlag(transport.Stopping, !othersCampaign)
		c.isolate(1)
		eventually(t, "it steps down", func() bool { return r.Status().Err != nil })
	}
	isolate(false)
	c.heal()
	must(t, r.AwaitLeader(bounded(t)))
	write(t, r, "b")
	if got := r.Report().Term; got != term {
		t.Fatalf("it went from term %d to %d", term, got)
	}
	isolate(true)
	write(t, c.leader(2, 3), "c")
	c.heal()
	c.converge([]string{"a", "b", "c"})
}

func TestFirstFounderLeadsWithNoElectionAndFollowersStoreTheirRecordsFirst(t *testing.T) {
	c := planCluster(t, 3)
	c.firstLeads = true
	c.startLeaderFirst()
	write(t, c.replica(1), "a")
	c.converge([]string{"a"})
	if report := c.replica(1).Report(); report.Term != 1 || report.LastIndex != 3 {
		t.Fatalf("got %+v", report)
	}
	c.cutPower(1, 2, 3)
	for _, id := range c.ids {
		c.start(id)
		r := c.replica(id)
		if id != 3 && (!r.Report().Suspect || locked(r, func() uint64 { return r.mu.suspendedTerm }) != 0) {
			t.Fatalf("after a power cut, node %d takes itself for new: %+v", id, r.Report())
		}
	}
}

func TestOthersGoOnWithoutAFirstFounderThatIsDown(t *testing.T) {
	c := planCluster(t, 3)
	c.firstLeads = true
	c.start(2, 3)
	write(t, c.leader(2, 3), "a")
	c.start(1)
	c.converge([]string{"a"})
}
