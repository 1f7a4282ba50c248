//go:build linux

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"millrace/test/rig"
)

// prepareKafkaStyle makes nodes that get no cluster flags, but only the files that configure writes.
func prepareKafkaStyle(t *testing.T, nodes int) *cluster {
	wrapper := []string{"sh", "-c", `exec "$0" serve --data-dir "$3" --http "$7" --config "$3.properties"`}
	return prepare(t, rig.ClusterOptions{Nodes: nodes, Options: rig.Options{Wrapper: wrapper}})
}

func (c *cluster) configure(node int, lines ...string) {
	b := c.Node(node)
	text := fmt.Sprintf("process.roles=broker,controller\nnode.id=%d\ncontroller.listener.names=CONTROLLER\n"+
		"listeners=PLAINTEXT://%s,CONTROLLER://%s\n%s\n", node, b.Addr, b.PeerAddr, strings.Join(lines, "\n"))
	must(c.t, os.WriteFile(b.DataDir+".properties", []byte(text), 0o600))
}

func (c *cluster) voters() string {
	return "controller.quorum.voters=" + strings.TrimPrefix(c.peersFlag(), "--peers=")
}

func (c *cluster) bootstrapServers() string {
	return fmt.Sprintf("controller.quorum.bootstrap.servers=%s,%s,%s", c.Node(1).PeerAddr, c.Node(2).PeerAddr, c.Node(3).PeerAddr)
}

func (c *cluster) expectOneCluster() {
	c.t.Helper()
	for _, node := range c.running() {
		if first, id := c.clusterID(1), c.clusterID(node); id != first {
			c.t.Fatalf("node 1 is in cluster %s, and node %d in %s", first, node, id)
		}
	}
}

func TestKafkasQuorumFormsOneCluster(t *testing.T) {
	t.Parallel()
	for name, quorum := range map[string]func(*cluster) string{"voters": (*cluster).voters, "servers": (*cluster).bootstrapServers} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := prepareKafkaStyle(t, 4)
			for node := 1; node <= 3; node++ {
				c.configure(node, quorum(c))
			}
			c.configure(4, quorum(c), "process.roles=broker", "listeners="+c.Node(4).Addr, "peer.listener="+c.Node(4).PeerAddr)
			must(t, c.Run())
			c.expectOneCluster()
			c.createOn("events", nil, []int32{2, 3, 4}).expectStored(0)

			c.Close()
			must(t, c.Node(1).Wipe())
			c.launch(1)
			c.awaitOutput(1, "waiting to found or join a cluster")
			must(t, c.Run())
			c.expectOneCluster()
		})
	}
}

func TestLoneDirectoriesOfAQuorumAreNeitherServedNorLost(t *testing.T) {
	t.Parallel()
	c := prepareKafkaStyle(t, 3)
	for node := 1; node <= 3; node++ {
		c.configure(node, fmt.Sprintf("controller.quorum.voters=%d@%s", node, c.Node(node).PeerAddr))
	}
	must(t, c.Run())
	c.stop(2, 3)
	tp, id := c.create("events", 1, nil), c.clusterID(1)
	tp.expectStored(0)
	c.stop(1)
	for node := 1; node <= 3; node++ {
		c.configure(node, c.voters())
	}
	c.launch(1, 2)
	for node := 1; node <= 2; node++ {
		c.awaitOutput(node, "holds a cluster of one node")
		c.expectAliveAndUnready(node)
	}
	must(t, c.Node(2).Wipe())
	c.run(2)
	must(t, c.Node(1).AwaitReady())
	if now := c.clusterID(2); now != id {
		t.Fatalf("node 2 is in cluster %s, want %s", now, id)
	}
	tp.expectReadable(0)
	expectRefusal(t, "holds a cluster of one node", "--config", c.Node(3).DataDir+".properties", "--data-dir", c.Node(3).DataDir,
		"--node-id=3", impatient)
}

func TestASignOfOthersKeepsANodeFromFoundingAlone(t *testing.T) {
	t.Parallel()
	c := prepareKafkaStyle(t, 2)
	c.configure(1, "zookeeper.connect=127.0.0.1:1")
	c.configure(2, "peer.listener="+c.Node(2).PeerAddr)
	must(t, os.MkdirAll(filepath.Join(c.Node(2).DataDir, "set-aside-1"), 0o700))
	c.launch(1, 2)
	c.awaitOutput(1, "zookeeper.connect is set")
	if err := c.Node(1).Wait(); err == nil {
		t.Error("node 1 ended without an error")
	}
	c.awaitOutput(2, "has been in a cluster")
	c.expectAliveAndUnready(2)
}

// grownAndStopped is a cluster that node 1 founded alone and two others joined, with no node running.
func grownAndStopped(t *testing.T) *cluster {
	t.Helper()
	c := start(t, rig.ClusterOptions{Nodes: 1})
	c.join()
	c.join()
	c.awaitStatus("none needs attention")
	c.Close()
	return c
}

func TestEmptiedInitialVoterStopsWhenItsClusterCalls(t *testing.T) {
	t.Parallel()
	c := grownAndStopped(t)
	must(t, c.Node(1).Wipe())
	c.run(1) // nothing tells this from a first start
	c.create("misplaced", 1, nil).expectStored(0)

	expectExit := func() {
		t.Helper()
		if err := c.Node(1).Wait(); err == nil || c.Node(1).Running() {
			t.Fatalf("the emptied founder gave %v", err)
		}
	}
	c.launch(2)
	expectExit()
	c.awaitOutput(1, "counts it as a member of cluster")
	c.Node(2).Kill()
	c.launch(1)
	expectExit()
	if kept, _ := filepath.Glob(filepath.Join(c.Node(1).DataDir, "partitions", "misplaced-0.*", "*.log")); len(kept) == 0 {
		t.Error("what was written meanwhile is gone")
	}
}

func TestANodeOfAnAbandonedClusterDoesNotStopItsSuccessor(t *testing.T) {
	t.Parallel()
	c := grownAndStopped(t)
	must(t, c.Node(1).Wipe())
	must(t, c.Node(2).Wipe())
	c.run(1, 2)
	c.launch(3)
	c.awaitOutput(1, "the data directory of node 3 belongs to cluster")
	c.Node(3).Kill()
	c.createOn("events", nil, []int32{1, 2}).expectStored(0)
}

func TestAnotherClustersNodeAtARemovedNodesAddressDoesNotStopTheLastNode(t *testing.T) {
	t.Parallel()
	c := prepareKafkaStyle(t, 2)
	peers := fmt.Sprintf("cluster.peers=1@%s,2@%s", c.Node(1).PeerAddr, c.Node(2).PeerAddr)
	c.configure(1, peers)
	c.configure(2, peers)
	must(t, c.Run())
	c.operate("remove", "2")
	c.Close()
	must(t, c.Node(2).Wipe())
	c.configure(2, "peer.listener="+c.Node(2).PeerAddr)
	c.run(2)
	c.configure(1, peers, "peer.timeout.ms=300")
	c.run(1)

	// A single broker's directory does stop at such a refusal, and this one waits longer than node 1.
	lone, err := rig.Start(rig.Options{Dir: t.TempDir(), Settings: settings{"node.id": "3"}})
	must(t, err)
	must(t, lone.Stop())
	expectRefusal(t, "belongs to cluster", "--node-id=3", "--data-dir", lone.DataDir, "--join", c.Node(2).PeerAddr)
	if !c.Node(1).Running() {
		t.Error("node 1 has stopped")
	}
}
