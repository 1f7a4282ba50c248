//go:build linux

package cluster

import (
	"slices"
	"testing"
)

func TestRetentionChecksDoNotSync(t *testing.T) {
	t.Parallel()
	c := start(t, unsynced(1, nil, "log.retention.check.interval.ms=20", skipUnreplicatedSync))
	kept, brief := c.create("kept", 1, nil), c.create("brief", 1, settings{"retention.ms": "1"})
	kept.store(plain(make([]byte, 1000)))
	for offset := range int64(3) { // each deletion shows that retention has been checked again
		brief.store(plain(nil))
		eventually(t, "the record has expired", func() error {
			_, err := brief.fetch(1, offset, "")
			return unless(err != nil, "it has not")
		})
	}
	if bytes := c.metric(1, "unsynced_bytes"); bytes < 1000 {
		t.Errorf("%v bytes are unsynced, so a retention check has synced the other topic", bytes)
	}
	c.awaitOutput(1, "deleting records that are past their retention")
}

func TestAStuckFollowerLeavesTheISRWithoutASync(t *testing.T) {
	t.Parallel()
	c := start(t, unsynced(3, nil, "replica.lag.time.max.ms=300", "peer.timeout.ms=600000"))
	three, two := c.createOn("three", nil, []int32{1, 2, 3}), c.createOn("two", nil, []int32{1, 3})
	three.awaitPreferredLeaders()
	two.awaitPreferredLeaders()
	c.Node(3).Pause()
	defer c.Node(3).Resume()
	for _, tp := range []*topic{three, two} {
		_, _ = tp.produce(1, plain(nil)) // with two replicas it cannot commit
		tp.await("node 3 is out of sync", []int{1}, func(p described) bool { return p.Leader == 1 && !slices.Contains(p.ISR, 3) })
	}
}
