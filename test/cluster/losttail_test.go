//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/test/rig"
)

// The nodes of the lost-tail case.
const nodeA, nodeB, nodeC = 1, 2, 3

const waitingForA = "waiting for node 1: the replicas that run may have lost records"

// loseTail commits records in the memory of all three nodes. B and C then lose power at the moment that A is
// killed, so A has the only copy. It leaves B and C running, and also returns a topic with flush.messages=1.
func loseTail(t *testing.T) (l *load, flushed *topic) {
	t.Helper()
	var c *cluster
	var cutPower func(nodes ...int)
	if rig.CanMount() {
		images := startOnImages(t, unsynced(3, nil), nodeB, nodeC)
		c, cutPower = images.cluster, images.cutPower
	} else {
		fmt.Fprintf(os.Stderr, "IMITATING the power cut in %s: mounting needs root\n", t.Name())
		c = start(t, unsynced(3, nil))
		cutPower = c.imitatePowerCut
	}
	replicas := []int32{nodeA, nodeB, nodeC}
	flushed = c.createOn("flushed", settings{"flush.messages": "1"}, replicas)
	flushed.expectStored(0)
	l = c.createOn("events", nil, replicas).load()
	l.awaitPreferredLeaders()
	// On a busy machine the leader may ask for a sync because a follower is late.
	eventually(t, "B and C have records that are not synced", func() error {
		l.advance()
		return unless(c.metric(nodeB, "unsynced_bytes") > 0 && c.metric(nodeC, "unsynced_bytes") > 0, "they have none")
	})
	l.drain()

	c.Pause(nodeA, nodeB, nodeC)
	cutPower(nodeB, nodeC)
	c.Node(nodeA).Kill()
	c.launch(nodeB, nodeC)
	return l, flushed
}

// imitatePowerCut takes no records, but takes what tells each node that its page cache has survived.
func (c *cluster) imitatePowerCut(nodes ...int) {
	for _, node := range nodes {
		c.Node(node).Kill()
		must(c.t, os.Remove(filepath.Join(c.Node(node).DataDir, "status")))
	}
}

func (l *load) expectWaitForA() {
	l.t.Helper()
	for _, node := range []int{nodeB, nodeC} {
		l.awaitOutput(node, waitingForA)
		l.expectAliveAndUnready(node)
		l.await("there is no leader", []int{node}, func(p described) bool { return p.Leader < 0 })
		eventually(l.t, "a write is refused", func() error {
			_, err := l.produce(node, plain(nil))
			return unless(errors.Is(err, kerr.NotLeaderForPartition), "node %d answers %v", node, err)
		})
	}
	l.awaitStatus(waitingForA)
}

func TestLostTailWaitsForTheLastCopy(t *testing.T) {
	t.Parallel()
	l, flushed := loseTail(t)
	flushed.expectStored(1) // its replicas are never suspect, so it needs only a majority
	l.expectWaitForA()
	l.run(nodeA)
	must(t, l.AwaitReady())
	l.verify()
}

func TestLostTailIsGivenUpByRecover(t *testing.T) {
	t.Parallel()
	l, _ := loseTail(t)
	l.expectWaitForA()
	if output, err := l.command("recover"); err == nil || !strings.Contains(output, "any records from offset") {
		t.Fatalf("without --yes, want the loss shown and a failure; got %s", output)
	}
	l.expectWaitForA()
	var kept int64
	for _, node := range []int{nodeB, nodeC} {
		files, err := l.stored(node, 0)
		must(t, err)
		kept = max(kept, files.end)
	}
	l.operate("recover", "--yes")
	if offset := l.store(sequenced(0, []byte("after"))); offset != kept {
		t.Fatalf("the log goes on at offset %d, and the best replica ended at %d", offset, kept)
	}
	history := l.historyOf(0)
	eventually(t, "a consumer can tell what it has lost", func() error {
		_, end, err := l.epochEnd(l.leader(0), -1, history.epochs[history.consumed()-1])
		return errors.Join(err, unless(end == kept, "its epoch ends at offset %d", end))
	})
	l.create("later", 1, nil).expectStored(0)

	l.run(nodeA) // with committed records that it must now drop
	l.awaitInSync()
	l.awaitSameReplicas(0, kept+1)
}
