//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

func (c *cluster) clusterID(node int) (id string) {
	c.t.Helper()
	eventually(c.t, "the node names its cluster", func() error {
		reply, err := new(kmsg.MetadataRequest).RequestWith(c.t.Context(), c.at(node))
		if err == nil {
			id = *reply.ClusterID
		}
		return err
	})
	return id
}

func TestEmptyNodeFoundsNoSecondCluster(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l, id := c.create("events", 2, nil).load(), c.clusterID(1)
	l.awaitInSync()
	c.stop(2, 3)
	must(t, c.Node(1).Wipe())
	c.launch(1)
	c.awaitOutput(1, "waiting to found or join a cluster")
	c.expectAliveAndUnready(1)
	c.launch(2) // which is no majority, even with the empty node
	c.expectAliveAndUnready(2)
	c.run(3)
	must(t, c.AwaitReady())
	if now := c.clusterID(1); now != id {
		t.Errorf("node 1 went from cluster %s to %s", id, now)
	}
	l.finish()
}

func TestFoundingWaitsForEveryPeer(t *testing.T) {
	t.Parallel()
	c := prepare(t, rig.ClusterOptions{})
	c.launch(1, 2)
	for node := 1; node <= 2; node++ {
		c.awaitOutput(node, c.Node(3).PeerAddr)
		c.expectAliveAndUnready(node)
	}
	c.stop(2)
	must(t, c.Run())
	c.create("events", 1, nil).awaitInSync()
}

func TestPeerNameThatDoesNotResolve(t *testing.T) {
	t.Parallel()
	name := strings.Repeat("x", 64) // too long for a DNS label, so no server is asked
	c := prepare(t, rig.ClusterOptions{Nodes: 2, Route: func(_, to int, addr string) string {
		if to == 2 {
			return name + ":9093"
		}
		return addr
	}})
	c.launch(1)
	c.awaitOutput(1, name+": no such host")
	c.expectAliveAndUnready(1)
	c.stop(1)
}

// impatient has a node give up soon on peers that keep refusing it.
const impatient = "--set=peer.timeout.ms=300"

// expectRefusal runs a node with ports of its own, which must exit and give the reason last.
func expectRefusal(t *testing.T, reason string, flags ...string) {
	t.Helper()
	addrs, err := rig.FreeAddrs(3)
	must(t, err)
	output, err := millrace(t, append([]string{"serve", "--listen", addrs[0], "--http", addrs[1], "--peer-listen", addrs[2]}, flags...)...)
	lines := strings.Split(strings.TrimSpace(output), "\n")
	if exit, _ := errors.AsType[*exec.ExitError](err); exit == nil || exit.ExitCode() <= 0 || !strings.Contains(lines[len(lines)-1], reason) {
		t.Errorf("want an exit that says %q, got %v", reason, err)
	}
}

func (c *cluster) peersFlag() string {
	return fmt.Sprintf("--peers=1@%s,2@%s,3@%s", c.Node(1).PeerAddr, c.Node(2).PeerAddr, c.Node(3).PeerAddr)
}

func TestDuplicateNodeIDIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, with(settings{"peer.timeout.ms": "30000"})) // a node that seems dead may be replaced
	l := c.create("events", 2, nil).load()
	l.awaitInSync()
	for _, flag := range []string{c.peersFlag(), "--join=" + c.Node(1).PeerAddr, "--join=" + c.Node(2).PeerAddr} {
		expectRefusal(t, "node id 2 is in use", "--node-id=2", "--data-dir", t.TempDir(), flag, impatient)
	}
	clone := t.TempDir()
	c.stop(2)
	must(t, os.CopyFS(clone, os.DirFS(c.Node(2).DataDir)))
	c.run(2)
	l.awaitInSync()
	expectRefusal(t, "node id 2 is in use", "--node-id=2", "--data-dir", clone, c.peersFlag(), impatient)
	l.finish()
}

func TestForeignDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	c, other := start(t, rig.ClusterOptions{}), start(t, rig.ClusterOptions{})
	l, foreign := c.create("events", 2, nil).load(), other.clusterID(3)
	other.Close()
	c.stop(3)
	expectRefusal(t, "belongs to node 3, not node 2", "--node-id=2", "--data-dir", c.Node(3).DataDir, c.peersFlag())
	expectRefusal(t, "belongs to cluster "+foreign, "--node-id=3", "--data-dir", other.Node(3).DataDir, c.peersFlag(), impatient)
	c.run(3)
	l.finish()
}

func TestLoneBrokersDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	lone, err := rig.Start(rig.Options{Dir: t.TempDir(), Settings: settings{"node.id": "4"}})
	must(t, err)
	must(t, lone.Stop())
	expectRefusal(t, "the data directory of node 4 belongs to cluster", "--node-id=4", "--data-dir", lone.DataDir, "--join",
		c.Node(1).PeerAddr, impatient)
}
