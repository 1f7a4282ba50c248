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

const waitingForA = "waiting for node 1: a replica may have lost unsynced records"

// loseTail leaves B and C running without records that A and B have acknowledged, and A stopped.
func loseTail(t *testing.T) *load {
	t.Helper()
	options := with(settings{"log.sync.interval.ms": "3600000"})
	disk, err := rig.MountImage(t.TempDir(), 128<<20)
	if err == nil {
		t.Cleanup(func() { must(t, disk.Unmount()) })
		options.DataDirs = map[int]string{nodeB: disk.Path}
	} else {
		fmt.Fprintf(os.Stderr, "IMITATING the power cut in %s: %v\n", t.Name(), err)
	}
	mounted := err == nil
	options.Settings["peer.timeout.ms"] = "30000" // a false alarm would sync the tail
	c := start(t, options)
	l := c.createOn("events", nil, []int32{nodeA, nodeB, nodeC}).load()
	l.awaitPreferredLeaders()
	c.stop(nodeC)
	c.awaitOutput(nodeB, "a node has stopped")
	l.advance()
	l.advance()
	l.drain()

	if mounted {
		must(t, disk.CutPower(c.Node(nodeB)))
	} else {
		l.imitatePowerCut()
	}
	c.stop(nodeA)
	if left, _ := l.stored(nodeB, 0); left.end >= l.lane(0).acknowledged { // the last batch may be torn
		t.Fatalf("node B has lost nothing: it ends at offset %d", left.end)
	}
	c.launch(nodeB, nodeC)
	return l
}

// imitatePowerCut takes B's last batch, and what tells it that the page cache has survived.
func (l *load) imitatePowerCut() {
	l.Node(nodeB).Kill()
	files, err := l.stored(nodeB, 0)
	must(l.t, err)
	last := 0
	for _, position := range files.positions {
		last = max(last, position)
	}
	must(l.t, os.Truncate(l.glob(nodeB, 0, "*.log")[0], int64(last)))
	must(l.t, os.Remove(filepath.Join(l.Node(nodeB).DataDir, "status")))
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
	l := loseTail(t)
	l.expectWaitForA()
	l.run(nodeA)
	must(t, l.AwaitReady())
	l.verify()
}

func TestLostTailIsGivenUpByRecover(t *testing.T) {
	t.Parallel()
	l := loseTail(t)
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
	history := l.lane(0)
	eventually(t, "a consumer can tell what it has lost", func() error {
		_, end, err := l.epochEnd(l.leader(0), -1, history.epochs[history.consumed()-1])
		return errors.Join(err, unless(end == kept, "its epoch ends at offset %d", end))
	})
	l.create("later", 1, nil).expectStored(0)

	l.run(nodeA) // with committed records that it must now drop
	l.awaitInSync()
	l.awaitSameReplicas(0, kept+1)
}
