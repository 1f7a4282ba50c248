//go:build linux

package cluster

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestMinInSyncReplicasFollowsAReassignmentOnlyWhenItEnds(t *testing.T) {
	t.Parallel()
	c := start(t, with(fixedLeaders))
	growing := c.createOn("growing", settings{"min.insync.replicas": "3"}, []int32{1})
	shrinking := c.createOn("shrinking", settings{"min.insync.replicas": "3"}, []int32{1, 2, 3})
	growing.expectStored(0)
	shrinking.expectStored(0)
	refuses := func(tp *topic) error {
		_, err := tp.produce(1, plain(nil))
		return unless(errors.Is(err, kerr.NotEnoughReplicas), "the answer is %v", err)
	}

	c.stop(3) // so that neither move can end
	growing.beginReassignment(map[int32][]int32{0: {1, 2, 3}})
	shrinking.beginReassignment(map[int32][]int32{0: {1, 3}})
	growing.expectStored(1)
	eventually(t, "the shrinking partition refuses writes", func() error { return refuses(shrinking) })

	c.run(3)
	growing.reassign(map[int32][]int32{0: {1, 2, 3}})
	shrinking.reassign(map[int32][]int32{0: {1, 3}})
	shrinking.store(plain(nil))
	c.stop(2)
	eventually(t, "the grown partition needs all three", func() error { return refuses(growing) })
}
