package broker

import (
	"context"
	"sync"
	"time"

	"millrace/broker/config"
	"millrace/broker/metadata"
	"millrace/internal/vfs"
)

const (
	// peerLimitAge is how long the other nodes' limits are used before they are asked for again.
	peerLimitAge = 10 * time.Second
	// peerLimitTimeout keeps a node that has just gone silent from holding up new topics.
	peerLimitTimeout = time.Second
)

// partitionLimit is max.partitions in force. A number that is set holds as it is. By default the limit is the lowest
// of any node, since each holds every partition's metadata, and may be given a replica of each.
type partitionLimit struct {
	own   int
	isSet bool
	ask   func(metadata.NodeID) (limit int, err error)

	mu struct {
		sync.Mutex
		heard   map[metadata.NodeID]int // a node that is down keeps its last answer
		askedAt time.Time
	}
}

func newPartitionLimit(b *Broker) *partitionLimit {
	return &partitionLimit{
		own: b.config.PartitionLimit(vfs.Memory()), isSet: b.config.MaxPartitions > 0,
		ask: func(node metadata.NodeID) (int, error) {
			ctx, cancel := context.WithTimeout(b.ctx, peerLimitTimeout)
			defer cancel()
			reply, err := b.askPeer(ctx, node, peerRequest{PartitionLimit: true})
			return reply.PartitionLimit, err
		},
	}
}

// forAdding is the limit under which so many more partitions are added to a state.
func (l *partitionLimit) forAdding(state *metadata.State, more int, now time.Time) int {
	switch {
	case l.isSet:
		return l.own
	case state.Version < metadata.DurableVersion: // an older release needs several times the memory
		return config.LeastDefaultPartitions
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if state.PartitionCount()+more > config.LeastDefaultPartitions && now.Sub(l.mu.askedAt) > peerLimitAge {
		l.askAllLocked(state.NodeIDs())
		l.mu.askedAt = now
	}
	limit := l.own
	for node := range state.Nodes {
		if heard, ok := l.mu.heard[node]; ok {
			limit = min(limit, max(heard, config.LeastDefaultPartitions))
		}
	}
	return limit
}

func (l *partitionLimit) askAllLocked(nodes []metadata.NodeID) {
	limits, failures := make([]int, len(nodes)), make([]error, len(nodes))
	var all sync.WaitGroup
	for i, node := range nodes {
		all.Go(func() { limits[i], failures[i] = l.ask(node) })
	}
	all.Wait()
	if l.mu.heard == nil {
		l.mu.heard = map[metadata.NodeID]int{}
	}
	for i, node := range nodes {
		if failures[i] == nil {
			l.mu.heard[node] = limits[i]
		}
	}
}
