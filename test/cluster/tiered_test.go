//go:build linux

package cluster

import (
	"fmt"
	"maps"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/rig/s3server"
)

func TestTieredTopicThroughFailoversAndABackup(t *testing.T) {
	t.Parallel()
	server := s3server.Start(t)
	store, err := server.Open("prefix")
	must(t, err)
	defer store.Close()
	tiered := server.Settings("prefix")
	maps.Copy(tiered, settings{
		"remote.log.manager.task.interval.ms": "50",
		"log.segment.bytes":                   "4096", "log.sync.interval.ms": "100", "transaction.state.log.num.partitions": "1",
		"auto.leader.rebalance.enable": "false",
	})
	c := start(t, with(tiered))
	tp := c.createOn("events", settings{"remote.storage.enable": "true", "local.retention.bytes": "1"}, []int32{1, 2, 3})
	fill := func(count int) {
		for i := range count {
			tp.put(fmt.Sprint("key", i), make([]byte, 1000))
		}
	}
	awaitOnlyTail := func(nodes ...int) {
		t.Helper()
		for _, node := range nodes {
			eventually(t, "the replica has only its last segments", func() error {
				segments := tp.glob(node, 0, "*.log")
				return unless(len(segments) > 0 && len(segments) <= 2, "node %d has %q", node, segments)
			})
		}
	}
	writer := tp.transactor("writer")
	tp.transact(writer, kgo.TryAbort, "aborted")
	tp.transact(writer, kgo.TryCommit, "committed")
	fill(60)
	want := tp.contents(0)
	awaitOnlyTail(1, 2, 3)

	// A new replica copies only the local part. It then rolls its segments in other places than the leader did, which in
	// Kafka made uploads overlap (KAFKA-16511, KAFKA-16890).
	first := tp.leader(0)
	must(t, c.Node(first).Wipe())
	// With another directory the node has moved, and no object is deleted until the others have confirmed that.
	must(t, os.RemoveAll(c.Node(first).DataDir))
	tp.leader(0, first)
	fill(10)
	c.run(first)
	tp.awaitInSync()
	awaitOnlyTail(1, 2, 3)
	tp.reassign(map[int32][]int32{0: {int32(first)}})
	fill(10)
	awaitOnlyTail(first)
	all := tp.contents(0)
	if len(all) != len(want)+20 || fmt.Sprint(all[:len(want)]) != fmt.Sprint(want) {
		t.Fatalf("the new replica serves %q, which should begin with %q", all, want)
	}
	if got := tp.committedUpTo("committed"); got[0] != "committed" {
		t.Fatalf("read_committed begins with %q", got[0])
	}

	dir := t.TempDir()
	c.cli("backup", dir)
	copied, _ := restored(t, dir, nil)
	tp.on(copied).expectContents(0, all)

	tp.delete()
	eventually(t, "the topic's objects are deleted", func() error {
		var left []string
		for name, err := range store.List(t.Context(), "") {
			if err != nil {
				return err
			}
			left = append(left, name)
		}
		return unless(len(left) == 1+len(c.Nodes), "besides the marker and a claim of each node, the store has %q", left)
	})
}
