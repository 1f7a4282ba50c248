//go:build linux

package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"millrace/test/rig"
)

func (c *cluster) copyDisk(node int) string {
	c.t.Helper()
	copied := c.t.TempDir()
	must(c.t, os.CopyFS(copied, os.DirFS(c.Node(node).DataDir)))
	return copied
}

func (c *cluster) putBack(node int, copied string) {
	c.t.Helper()
	must(c.t, c.Node(node).Wipe())
	must(c.t, os.CopyFS(c.Node(node).DataDir, os.DirFS(copied)))
}

// expectRejoin runs a node that must find its directory to be old, for the nth time.
func (c *cluster) expectRejoin(node, nth int) {
	c.t.Helper()
	c.run(node)
	if said := strings.Count(c.Node(node).Output(), "is an old copy"); said != nth {
		c.t.Fatalf("node %d has set its data aside %d times, want %d", node, said, nth)
	}
	kept, _ := filepath.Glob(filepath.Join(c.Node(node).DataDir, "set-aside-*", "partitions", "events-0.*", "*.log"))
	if len(kept) == 0 {
		c.t.Errorf("node %d kept no segment aside", node)
	}
}

func TestNodeFromAnOldCopyIsTakenForWiped(t *testing.T) {
	t.Parallel()
	c := start(t, with(fixedLeaders))
	l := c.create("events", 2, nil).load()
	l.awaitInSync()
	c.Node(3).Pause()
	running := c.copyDisk(3)
	c.Node(3).Resume()
	c.stop(3)
	c.run(3)
	l.advance()
	c.putBack(3, running)
	c.expectRejoin(3, 1)
	c.awaitOutput(3, "the page cache may not have survived")
	l.awaitInSync()

	c.stop(2)
	stopped := c.copyDisk(2)
	c.run(2)
	l.advance()
	for nth := 1; nth <= 2; nth++ { // the second time, another directory has already taken its place
		c.putBack(2, stopped)
		c.expectRejoin(2, nth)
		l.awaitInSync()
	}
	l.finish()
}

func TestCopiesOfAWholeStoppedClusterStart(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.create("events", 1, nil).load()
	l.drain()
	l.awaitInSync()
	c.stop(1, 2, 3)
	copies := []string{c.copyDisk(1), c.copyDisk(2), c.copyDisk(3)}
	c.run(1, 2, 3)
	l.store(plain([]byte("after the copies")))
	c.Close()
	for i, copied := range copies {
		c.putBack(i+1, copied)
	}
	c.run(1, 2, 3)
	l.verify()

	// What peers remember outlasts their own restart, and runs out of their sight do not make up for it.
	c.stop(1, 2, 3)
	c.putBack(1, copies[0])
	for range 2 {
		c.launch(1)
		c.expectAliveAndUnready(1)
		c.stop(1)
	}
	c.run(2, 3)
	c.expectRejoin(1, 1)
	l.verify()
}
