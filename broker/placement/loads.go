package placement

import (
	"sync"
	"weak"

	"millrace/broker/metadata"
)

// Loads remembers what each topic puts on the nodes, so that creating a thousand topics does not count every partition
// a thousand times. Its zero value is ready, and it is safe for concurrent use.
type Loads struct {
	mu sync.Mutex
	// A state's topics never change, so a pointer stands for its placement. A weak one keeps no deleted topic alive.
	byTopic map[weak.Pointer[metadata.Topic]]load
	total   load
}

// NewPlanner is [NewPlanner], and counts only the topics that have changed since the last call.
func (l *Loads) NewPlanner(s *metadata.State, existing []metadata.Partition, up func(NodeID) bool) *Planner {
	p := &Planner{state: s, up: up, nodes: eligible(s), topic: loadOf(existing), cluster: newLoad()}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byTopic == nil {
		l.total = newLoad()
	}
	gone := l.byTopic
	l.byTopic = make(map[weak.Pointer[metadata.Topic]]load, len(s.Topics))
	for _, t := range s.Topics {
		key := weak.Make(t)
		counted, known := gone[key]
		if !known {
			counted = loadOf(t.Partitions)
			l.total.merge(counted, 1)
		}
		l.byTopic[key] = counted
		delete(gone, key)
	}
	for _, counted := range gone {
		l.total.merge(counted, -1)
	}
	p.cluster.merge(l.total, 1)
	return p
}

func loadOf(partitions []metadata.Partition) load {
	l := newLoad()
	for _, p := range partitions {
		l.add(p.Replicas)
	}
	return l
}

// merge adds another load, or with a sign of -1 takes it away.
func (l load) merge(other load, sign int) {
	mergeCounts(l.leaders, other.leaders, sign)
	mergeCounts(l.replicas, other.replicas, sign)
	mergeCounts(l.successors, other.successors, sign)
}

func mergeCounts[Key comparable](into, from map[Key]int, sign int) {
	for key, n := range from {
		into[key] += sign * n
		if into[key] == 0 {
			delete(into, key)
		}
	}
}
