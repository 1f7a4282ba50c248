package placement

import (
	"cmp"
	"slices"
)

// A shift makes one step towards even counts among some partitions, and reports whether there was one
// to make. No step leaves a topic less even, which is why they come to an end.
type shift func(scope) bool

// scope is a topic's partitions with its counts, or all of them with the cluster's.
type scope struct {
	load
	slots []*slot
	whole bool
}

// evenOut goes over each topic and then the cluster, and reports whether it changed anything.
func (l *layout) evenOut(step shift) (changed bool) {
	for _, t := range l.topics {
		for step(scope{t.load, t.slots, false}) {
			changed = true
		}
	}
	for step(scope{l.cluster, l.slots, true}) {
		changed = true
	}
	return changed
}

// lightestFirst breaks ties by the cluster's counts.
func lightestFirst(nodes []NodeID, counts, cluster map[NodeID]int) []NodeID {
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b NodeID) int {
		return cmp.Or(counts[a]-counts[b], cluster[a]-cluster[b])
	})
}

func (l *layout) shiftReplica(in scope) bool {
	takers := lightestFirst(l.takers, in.replicas, l.cluster.replicas)
	for _, from := range slices.Backward(lightestFirst(l.nodes, in.replicas, l.cluster.replicas)) {
		for _, to := range takers {
			if in.replicas[from]-in.replicas[to] < 2 {
				break
			}
			if p := l.cheapest(in.slots, from, to); p != nil {
				l.replace(p, slices.Index(p.nodes, from), to)
				return true
			}
		}
	}
	return false
}

// cheapest finds a replica that can go from one node to another. One that the plan has put there
// itself, or that would go back to where it is now, costs no further copy.
func (l *layout) cheapest(slots []*slot, from, to NodeID) (best *slot) {
	for _, p := range slots {
		i := slices.Index(p.nodes, from)
		if i < 0 || slices.Contains(p.nodes, to) {
			continue
		}
		free := !slices.Contains(p.was, from) || slices.Contains(p.was, to)
		if best != nil && !free || p.topic.replicas[from] <= p.topic.replicas[to] || l.rackmates(p, i, to) > l.rackmates(p, i, from) {
			continue
		}
		if best = p; free {
			break
		}
	}
	return best
}

func (l *layout) shiftLeader(in scope) bool {
	order := lightestFirst(l.nodes, in.leaders, l.cluster.leaders)
	for _, from := range slices.Backward(order) {
		if in.leaders[from]-in.leaders[order[0]] < 2 {
			break
		}
		if l.relieve(in, from) {
			return true
		}
	}
	return false
}

// relieve passes a leadership on to a node that has at least two fewer. The two may share no partition,
// so it looks for the shortest chain of nodes that each take one and give one.
func (l *layout) relieve(in scope, first NodeID) bool {
	via := map[NodeID]*slot{first: nil}
	for queue := []NodeID{first}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		for _, p := range in.slots {
			for i := 1; p.nodes[0] == from && i < len(p.nodes); i++ {
				to := p.nodes[i]
				if _, seen := via[to]; seen || !slices.Contains(l.takers, to) || in.whole && p.topic.leaders[from] <= p.topic.leaders[to] {
					continue
				}
				if via[to], queue = p, append(queue, to); in.leaders[first]-in.leaders[to] >= 2 {
					l.promote(via, to)
					return true
				}
			}
		}
	}
	return false
}

// promote follows a chain back from its end.
func (l *layout) promote(via map[NodeID]*slot, to NodeID) {
	for p := via[to]; p != nil; p = via[to] {
		i, from := slices.Index(p.nodes, to), p.nodes[0]
		l.change(p, func() { p.nodes[0], p.nodes[i] = to, from })
		to = from
	}
}
