package replication

import (
	"testing"
	"time"
)

// The tests of package controller need a cluster. That package imports this one, so they are in replication_test, and
// this file lends them the harness.

type Cluster = cluster

var (
	Must       = must
	WantError  = wantError
	Bounded    = bounded
	Eventually = eventually
	Numbered   = numbered
)

// StartControllers starts three nodes without partitions, and calls open at each start of one.
func StartControllers(t *testing.T, open func(NodeID, *Node, Origin)) *Cluster {
	c := planCluster(t, 3)
	c.groups = nil
	c.opened = func(n *Node) { open(n.self.Node, n, Origin{Cluster: "test", InitialNodes: c.initial}) }
	c.start(c.ids...)
	return c
}

func (c *cluster) Start(ids ...NodeID)            { c.start(ids...) }
func (c *cluster) Crash(ids ...NodeID)            { c.crash(ids...) }
func (c *cluster) CutPower(ids ...NodeID)         { c.cutPower(ids...) }
func (c *cluster) Others(id NodeID) []NodeID      { return c.others(id) }
func (c *cluster) LeaderOf(group string) *Replica { return c.leaderOf(group) }

// AppendUnsynced writes a batch behind the replica's back, as if it had crashed before the sync.
func AppendUnsynced(r *Replica, value string) error {
	report := r.Report()
	return r.store.Log().Append(stamped(report.End, report.LastTerm, value), time.Now().UnixMilli())
}
