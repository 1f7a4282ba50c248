//go:build linux

package cluster

import (
	"testing"

	"millrace/test/rig"
)

// onImages is a cluster in which some nodes have an ext4 image of their own.
type onImages struct {
	*cluster
	disks map[int]*rig.Disk
}

func startOnImages(t *testing.T, options rig.ClusterOptions, nodes ...int) onImages {
	t.Helper()
	disks := map[int]*rig.Disk{}
	options.DataDirs = map[int]string{}
	for _, node := range nodes {
		disks[node] = ownImage(t)
		options.DataDirs[node] = disks[node].Path
	}
	return onImages{start(t, options), disks}
}

func (c onImages) cutPower(nodes ...int) {
	c.t.Helper()
	must(c.t, c.CutPower(c.disks, nodes...))
}

// awaitWhole waits until every replica has caught up, and none is suspect.
func (c onImages) awaitWhole() {
	c.t.Helper()
	must(c.t, c.AwaitReady())
	c.operate("status", "--wait", waitTimeout.String())
}

// advanceBy waits until partition 0 has acknowledged and served that many records that are not yet sent.
func (l *load) advanceBy(records int64) {
	l.t.Helper()
	l.reach(0, l.historyOf(0).sent+records)
}

func TestLoneBrokerLosesPowerAndNoRecord(t *testing.T) {
	t.Parallel()
	c := startOnImages(t, rig.ClusterOptions{Nodes: 1}, 1)
	l := c.create("events", 1, nil).load()
	l.advanceBy(200)
	c.cutPower(1)
	c.run(1)
	l.finish()
}

func TestTwoNodesGoOnWhileTheThirdStaysDown(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(onImages, *topic){
		"both lose power": func(c onImages, _ *topic) {
			c.cutPower(1, 2)
			c.launch(1, 2)
		},
		"the leader's container is killed": func(c onImages, tp *topic) {
			leader := tp.leader(0)
			must(c.t, c.disks[leader].KillContainer(c.Node(leader)))
			c.launch(leader)
			c.awaitOutput(leader, "the page cache may not have survived") // or the new mount has proved nothing
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startOnImages(t, rig.ClusterOptions{}, 1, 2)
			l := c.createOn("events", nil, []int32{1, 2, 3}).load()
			// This one commits in memory, and has no write between the two faults.
			idle := c.createOn("idle", nil, []int32{2, 3, 1})
			idle.awaitPreferredLeaders()
			idle.expectStored(0)

			c.Node(3).Kill()
			c.awaitOutput(1, "a node is down")
			c.awaitOutput(2, "a node is down")
			l.advanceBy(200)
			fault(c, l.topic)
			l.advance()
			if offset := idle.store(plain(nil)); offset == 0 {
				t.Error("the idle partition has lost its record")
			}
			c.run(3)
			l.finish()
		})
	}
}

func TestAnyTwoNodesLosePowerAtOnce(t *testing.T) {
	t.Parallel()
	c := startOnImages(t, rig.ClusterOptions{}, 1, 2, 3)
	l := c.create("events", 3, nil).load() // so that each node leads a partition
	for _, pair := range [][]int{{1, 2}, {2, 3}, {3, 1}} {
		c.awaitWhole()
		l.advance()
		c.cutPower(pair...)
		c.launch(pair[0])
		l.advance() // a majority that includes the node that kept its power is enough
		c.launch(pair[1])
	}
	l.finish()
}

func TestTwoNodesLosePowerWhileTheThirdIsBehind(t *testing.T) {
	t.Parallel()
	var network rig.Network
	t.Cleanup(network.Close)
	c := startOnImages(t, rig.ClusterOptions{Route: network.Route}, 1, 2)
	l := c.createOn("events", nil, []int32{1, 2, 3}).load()
	l.awaitPreferredLeaders()
	network.Cut(3)
	l.advance() // sooner than the others take node 3 to be down
	c.cutPower(1, 2)
	c.Node(3).Kill() // so that it never gets what the network has held back
	network.Heal()
	c.launch(1, 2, 3)
	l.finish()
}
