package partition

import (
	"context"
	"math"
	"sync"

	"golang.org/x/time/rate"

	"millrace/broker/metadata"
)

// throttles apply the limits that kafka-reassign-partitions sets. The leader applies the followers' limits
// as well as its own, since it is the one that sends.
type throttles struct {
	mu       sync.Mutex
	limiters map[metadata.NodeID]*rate.Limiter // for each follower, and this node's own as a leader
}

// stepsPerSecond is how often a wait looks whether its limit has changed.
const stepsPerSecond = 10

func (t *throttles) limiter(node metadata.NodeID, bytesPerSec, step int64) *rate.Limiter {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limiters == nil {
		t.limiters = map[metadata.NodeID]*rate.Limiter{}
	}
	if t.limiters[node] == nil {
		t.limiters[node] = rate.NewLimiter(rate.Limit(bytesPerSec), int(step))
	}
	t.limiters[node].SetLimit(rate.Limit(bytesPerSec))
	t.limiters[node].SetBurst(int(step))
	return t.limiters[node]
}

// pacer returns what a partition's leader calls before it sends catch-up to a follower.
func (s *Set) pacer(id metadata.TopicID, number int) func(context.Context, metadata.NodeID, int64) error {
	return func(ctx context.Context, follower metadata.NodeID, size int64) error {
		for _, node := range []metadata.NodeID{s.self.Node, follower} {
			for left := size; left > 0 && ctx.Err() == nil; {
				limit := max(s.throttleOf(node, id, number), stepsPerSecond)
				if limit == math.MaxInt64 {
					break
				}
				step := min(limit/stepsPerSecond, math.MaxInt32)
				if s.throttles.limiter(node, limit, step).WaitN(ctx, int(min(left, step))) == nil { // else the limit has just fallen
					left -= step
				}
			}
		}
		return ctx.Err()
	}
}

// throttleOf is the limit on this node as a partition's leader, or on another as its follower.
func (s *Set) throttleOf(node metadata.NodeID, id metadata.TopicID, number int) (bytesPerSec int64) {
	view := s.View()
	switch t := view.TopicByID(id); {
	case t == nil:
	case node == s.self.Node && t.Config.ThrottledLeaders.Has(number, int32(node)):
		return view.Config.LeaderThrottleBytesPerSec
	case node != s.self.Node && t.Config.ThrottledFollowers.Has(number, int32(node)):
		return s.config.WithDynamic(view.State.Settings[metadata.AllNodes], view.State.Settings[node]).FollowerThrottleBytesPerSec
	}
	return math.MaxInt64
}
