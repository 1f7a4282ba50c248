package topicadmin

import (
	"errors"
	"testing"
	"time"

	"millrace/broker/metadata"
)

func TestDefaultPartitionLimitIsThatOfTheSmallestNode(t *testing.T) {
	t.Parallel()
	limits := map[metadata.NodeID]int{1: 100_000, 2: 30_000, 3: 50_000}
	l := &partitionLimit{own: 100_000, ask: func(node metadata.NodeID) (int, error) {
		if limits[node] == 0 {
			return 0, errors.New("it is down")
		}
		return limits[node], nil
	}}
	state := &metadata.State{Version: metadata.DurableVersion, Nodes: map[metadata.NodeID]metadata.Node{1: {}, 2: {}, 3: {}}}
	now := time.Now()
	for _, step := range []struct {
		name   string
		change func()
		want   int
	}{
		{"all nodes are up", func() {}, 30_000},
		{"the smallest is down", func() { limits[2] = 0 }, 30_000},
		{"it is back with more memory", func() { limits[2] = 40_000 }, 40_000},
		{"it has a very low setting", func() { limits[2] = 5 }, 10_000},
		{"it has been removed", func() { delete(state.Nodes, 2) }, 50_000},
		{"a node runs an older release", func() { state.Version = metadata.DurableVersion - 1 }, 10_000},
		{"the limit is set", func() { l.isSet = true }, 100_000},
	} {
		step.change()
		now = now.Add(2 * peerLimitAge)
		if got := l.forAdding(state, 20_000, now); got != step.want {
			t.Errorf("when %s the limit is %d, want %d", step.name, got, step.want)
		}
	}
}
