package topicadmin

import (
	"sync"
	"time"

	"millrace/broker/config"
	"millrace/broker/metadata"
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
		answers map[metadata.NodeID]int // a node that is down keeps its last answer
		askedAt time.Time
	}
}

// forAdding is the limit that applies when more partitions are added to a state. It asks the other nodes only if the
// total would pass the lowest default that any could have.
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
		if answer, ok := l.mu.answers[node]; ok {
			limit = min(limit, max(answer, config.LeastDefaultPartitions))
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
	if l.mu.answers == nil {
		l.mu.answers = map[metadata.NodeID]int{}
	}
	for i, node := range nodes {
		if failures[i] == nil {
			l.mu.answers[node] = limits[i]
		}
	}
}
