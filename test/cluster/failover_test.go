//go:build linux

package cluster

import (
	"errors"
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/test/rig"
)

func TestKilledLeaders(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.create("events", 3, nil).load()
	for partition := range 3 {
		leader := l.leader(partition)
		c.Node(leader).Kill()
		l.advance()
		c.run(leader)
	}
	l.finish()
}

func TestAllNodesKilledAtOnce(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.create("events", 3, nil).load()
	c.Close()
	c.run(1, 2, 3)
	l.finish()
}

func TestRollingRestart(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.create("events", 6, nil).load()
	for node := 1; node <= 3; node++ {
		c.stop(node)
		l.advance()
		c.run(node)
	}
	led := map[int32]int{}
	for _, p := range l.awaitPreferredLeaders() {
		led[p.Leader]++
	}
	if led[1] != 2 || led[2] != 2 || led[3] != 2 {
		t.Errorf("the nodes lead %v partitions", led)
	}
	l.finish()
}

// Each node is wiped as soon as the one before is ready, so no first copy of anything is left.
func TestWipedNodes(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	l := c.create("events", 3, nil).load()
	for node := 1; node <= 3; node++ {
		must(t, c.Node(node).Wipe())
		l.advance()
		c.run(node)
	}
	c.create("later", 1, nil).awaitInSync()
	l.finish()
}

func TestPausedLeader(t *testing.T) {
	t.Parallel()
	c := start(t, with(fixedLeaders))
	l, probe := c.create("events", 3, nil).load(), c.create("probe", 1, nil)
	probe.awaitInSync()
	old := probe.leader(0)
	c.Node(old).Pause()
	probe.leader(0, old)
	l.advance()

	// With the others frozen in turn, nothing can tell the old leader that it has been replaced.
	others := c.running(old)
	for _, node := range others {
		c.Node(node).Pause()
	}
	c.Node(old).Resume()
	probe.expectDeposed(old)
	for _, node := range others {
		c.Node(node).Resume()
	}
	l.finish()
}

func TestCutOffLeader(t *testing.T) {
	t.Parallel()
	var network rig.Network
	t.Cleanup(network.Close)
	options := with(fixedLeaders)
	options.Route = network.Route
	c := start(t, options)
	l, probe := c.create("events", 3, nil).load(), c.create("probe", 1, nil)
	probe.awaitInSync()
	old := probe.leader(0)
	network.Cut(old)
	probe.expectDeposed(old)
	must(t, c.probe(old, "/healthz", http.StatusOK))
	var offset int64
	eventually(t, "the majority takes a write", func() (err error) {
		offset, err = probe.produce(probe.leader(0, old), plain([]byte("kept")))
		return err
	})
	l.advance() // clients still reach the old leader, and must not be kept there
	network.Heal()
	probe.awaitInSync()
	probe.awaitSameReplicas(0, offset+1)
	l.finish()
}

// expectDeposed writes to a leader that has lost its majority, until it has stepped down.
func (tp *topic) expectDeposed(node int) {
	tp.t.Helper()
	eventually(tp.t, "the leader steps down", func() error {
		offset, err := tp.produce(node, plain([]byte("deleted")))
		if err == nil {
			tp.t.Fatalf("node %d acknowledged offset %d on its own", node, offset)
		}
		return unless(errors.Is(err, kerr.NotLeaderForPartition), "it answers %v", err)
	})
	tp.await("it no longer names itself", []int{node}, func(p described) bool { return int(p.Leader) != node })
}

// Three of the five voters of the controller are lost, while each partition keeps two replicas of three.
func TestPartitionsOutliveTheController(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 5})
	tp := c.createOn("events", nil, []int32{3, 4, 5}, []int32{4, 5, 1})
	l := tp.load()
	tp.awaitInSync()
	c.stop(1, 2, 3)
	l.advance()
	c.stop(4)
	c.launch(4)
	l.advance()
	for _, node := range c.running() {
		must(t, c.probe(node, "/healthz", http.StatusOK))
	}
	c.run(1, 2, 3)
	l.finish()
}

func TestFollowerBehindTheLog(t *testing.T) {
	t.Parallel()
	const recordBytes, perSegment = 8 << 10, 128
	for name, s := range map[string]settings{
		"retention":     {"segment.bytes": "1048576", "retention.bytes": "1048576"},
		"DeleteRecords": {"segment.bytes": "1048576"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, with(settings{"log.retention.check.interval.ms": "200"}))
			l := c.createOn("events", s, []int32{1, 2, 3}).loadOf(recordBytes)
			c.stop(3)
			missed := l.historyOf(0).sent
			l.reach(0, missed+3*perSegment)
			if name == "DeleteRecords" {
				l.trim(0, missed+2*perSegment)
			}
			for node := 1; node <= 2; node++ {
				eventually(t, "what the follower needs next is deleted", func() error {
					files, err := l.stored(node, 0)
					return errors.Join(err, unless(files.first > missed, "node %d starts at offset %d", node, files.first))
				})
			}
			c.run(3)
			c.awaitOutput(3, "received the log from its leader")
			c.Node(1).Kill() // so that every commit needs the follower
			l.advance()
			l.drain()
			l.change(0, func(history *partitionHistory) {
				history.start = missed + 2*perSegment
				if name == "retention" {
					history.start = history.sent - perSegment/2
				}
			})
			c.run(1)
			l.verify()
		})
	}
}
