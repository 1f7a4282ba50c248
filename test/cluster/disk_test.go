//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/test/rig"
)

const smallDiskBytes = 32 << 20

// smallDisks returns a directory on a disk of its own for each node.
func smallDisks(t *testing.T, nodes ...int) map[int]string {
	t.Helper()
	dirs := map[int]string{}
	for _, node := range nodes {
		disk, err := rig.MountMemory(t.TempDir(), smallDiskBytes)
		if err != nil {
			fmt.Fprintf(os.Stderr, "SKIPPING %s: %v\n", t.Name(), err)
			t.Skip(err)
		}
		t.Cleanup(func() { must(t, disk.Unmount()) })
		dirs[node] = disk.Path
	}
	return dirs
}

// squat takes every free byte of a node's disk, as another program might, until free is called.
func (c *cluster) squat(node int) (free func()) {
	c.t.Helper()
	path := filepath.Join(c.Node(node).DataDir, ".filler")
	if err := os.WriteFile(path, make([]byte, smallDiskBytes), 0o600); !errors.Is(err, syscall.ENOSPC) {
		c.t.Fatalf("filling the disk gave %v", err)
	}
	return func() { must(c.t, os.Remove(path)) }
}

// fill writes until the partition refuses for lack of space, from a sequence number on.
func (tp *topic) fill(sequence int32) (next int32) {
	tp.t.Helper()
	value := make([]byte, 256<<10)
	eventually(tp.t, "produces are refused", func() error {
		for leader := tp.leader(0); ; sequence++ {
			if _, err := tp.produce(leader, sequenced(sequence, value)); err != nil {
				return unless(errors.Is(err, kerr.KafkaStorageError), "the answer is %v", err)
			}
		}
	})
	return sequence
}

func (tp *topic) expectReadable(offset int64) {
	tp.t.Helper()
	eventually(tp.t, "a fetch returns records", func() error {
		p, err := tp.fetch(tp.leader(0), offset, "")
		return errors.Join(err, unless(len(p.RecordBatches) > 0, "it has none"))
	})
}

func TestEveryDiskFull(t *testing.T) {
	t.Parallel()
	for name, toTheLastByte := range map[string]bool{"to the floor": false, "to the last byte": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, rig.ClusterOptions{DataDirs: smallDisks(t, 1, 2, 3)})
			l, hog := c.create("events", 2, nil).load(), c.create("hog", 1, settings{"segment.bytes": "1048576"})
			written := hog.fill(0)
			if toTheLastByte {
				for _, node := range c.running() {
					c.squat(node)
				}
			}
			c.stop(1, 2)
			c.Node(3).Kill()
			c.run(1, 2, 3)
			hog.expectReadable(0)
			hog.expectReadable(int64(written) - 1)
			hog.trim(0, 4)
			hog.expectReadable(4)
			hog.delete()
			hog.awaitNoFiles()
			l.finish()
		})
	}
}

func TestOneDiskFull(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{DataDirs: smallDisks(t, 1)})
	l := c.create("events", 3, nil).loadOf(1000)
	l.awaitPreferredLeaders()
	free := c.squat(1)
	l.await("the full node leads nothing", c.running(), func(p described) bool { return p.Leader > 1 })
	l.advance()
	later := c.create("later", 3, nil).load()
	free()
	l.awaitPreferredLeaders()
	later.awaitPreferredLeaders()
	if !c.Node(1).Running() {
		t.Fatal("the node has exited")
	}
	l.finish()
	later.finish()
}

// The leader's tail must reach a follower before the partition can serve again.
func TestDisksFillWithWritesInFlight(t *testing.T) {
	t.Parallel()
	options := with(settings{"peer.timeout.ms": "30000"})
	options.DataDirs = smallDisks(t, 1, 2, 3)
	c := start(t, options)
	tp := c.createOn("events", nil, []int32{1, 2, 3})
	tp.awaitPreferredLeaders()
	tp.expectStored(0)
	c.Node(2).Pause()
	c.Node(3).Pause()
	if _, err := tp.produce(1, sequenced(1, make([]byte, 512<<10))); !errors.Is(err, kerr.RequestTimedOut) {
		t.Fatalf("a write that no follower took gave %v", err)
	}
	c.Close()
	for _, b := range c.Nodes {
		c.squat(b.ID)
	}
	c.run(1, 2, 3)
	tp.expectReadable(0)
	tp.trim(0, 1)
}
