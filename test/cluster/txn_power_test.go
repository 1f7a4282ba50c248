//go:build linux

package cluster

import (
	"fmt"
	"maps"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/rig"
)

// A coordinator that gave an epoch out twice would have the new producer's batches taken for repeats.
func TestProducerEpochSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	disk, err := rig.MountImage(t.TempDir(), 128<<20)
	if err != nil {
		fmt.Fprintf(os.Stderr, "SKIPPING %s: %v\n", t.Name(), err)
		t.Skip(err)
	}
	t.Cleanup(func() { must(t, disk.Unmount()) })
	options := with(settings{"log.sync.interval.ms": "3600000"})
	maps.Copy(options.Settings, oneCoordinator)
	options.Nodes, options.DataDirs = 1, map[int]string{1: disk.Path}
	c := start(t, options)
	events := c.create("events", 1, settings{"flush.messages": "1"})
	events.transact(events.transactor("a"), kgo.TryCommit, "first")
	id, epoch, err := events.transactor("a").ProducerID(t.Context())
	must(t, err)

	must(t, disk.CutPower(c.Node(1)))
	c.run(1)
	next := events.transactor("a")
	if nextID, nextEpoch, err := next.ProducerID(t.Context()); err != nil || nextID != id || nextEpoch <= epoch {
		t.Fatalf("producer %d at epoch %d was followed by %d at %d: %v", id, epoch, nextID, nextEpoch, err)
	}
	events.transact(next, kgo.TryCommit, "second")
	events.expectCommitted("first", "second")
}
