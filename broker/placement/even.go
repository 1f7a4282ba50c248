package placement

import (
	"cmp"
	"slices"
)

// A shift moves one replica or leadership towards even counts within a scope, and reports whether it found one to move.
// No shift leaves a topic less even, so repeating one terminates.
type shift func(scope) bool

// scope is a topic's partitions with its counts, or all of them with the cluster's.
type scope struct {
	load
	partitions []*plannedPartition
	whole      bool // it is the cluster
}

// evenOut goes over each topic and then the cluster, and reports whether it changed anything.
func (l *layout) evenOut(step shift) (changed bool) {
	for _, t := range l.topics {
		for step(scope{t.load, t.partitions, false}) {
			changed = true
		}
	}
	for step(scope{l.cluster, l.partitions, true}) {
		changed = true
	}
	return changed
}

// leastLoadedFirst sorts nodes by counts, and breaks ties by the cluster's counts.
func leastLoadedFirst(nodes []NodeID, counts, cluster map[NodeID]int) []NodeID {
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b NodeID) int {
		return cmp.Or(counts[a]-counts[b], cluster[a]-cluster[b])
	})
}

func (l *layout) shiftReplica(in scope) bool {
	targets := leastLoadedFirst(l.targets, in.replicas, l.cluster.replicas)
	for _, from := range slices.Backward(leastLoadedFirst(l.nodes, in.replicas, l.cluster.replicas)) {
		for _, to := range targets {
			if in.replicas[from]-in.replicas[to] < 2 {
				break
			}
			if p := l.cheapest(in.partitions, from, to); p != nil {
				l.replace(p, slices.Index(p.nodes, from), to)
				return true
			}
		}
	}
	return false
}

// cheapest finds a partition whose replica can move from one node to another. It prefers a move that costs no extra
// copy: the plan has itself put the replica on from, or to holds it now.
func (l *layout) cheapest(partitions []*plannedPartition, from, to NodeID) (best *plannedPartition) {
	for _, p := range partitions {
		i := slices.Index(p.nodes, from)
		if i < 0 || slices.Contains(p.nodes, to) {
			continue
		}
		free := !slices.Contains(p.was, from) || slices.Contains(p.was, to)
		if best != nil && !free || p.topic.replicas[from] <= p.topic.replicas[to] ||
			l.inSameRack(p, i, to) > l.inSameRack(p, i, from) {
			continue
		}
		best = p
		if free {
			break
		}
	}
	return best
}

func (l *layout) shiftLeader(in scope) bool {
	order := leastLoadedFirst(l.nodes, in.leaders, l.cluster.leaders)
	for _, from := range slices.Backward(order) {
		if in.leaders[from]-in.leaders[order[0]] < 2 {
			break
		}
		if l.passLeadership(in, from) {
			return true
		}
	}
	return false
}

// passLeadership moves one preferred leadership from first to a node that has at least two fewer. The two may share no
// partition, so it searches breadth first for the shortest chain of nodes that each take one and give one.
func (l *layout) passLeadership(in scope, first NodeID) bool {
	via := map[NodeID]*plannedPartition{first: nil}
	for queue := []NodeID{first}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		for _, p := range in.partitions {
			for i := 1; p.nodes[0] == from && i < len(p.nodes); i++ {
				to := p.nodes[i]
				if _, seen := via[to]; seen || !slices.Contains(l.targets, to) || in.whole && p.topic.leaders[from] <= p.topic.leaders[to] {
					continue
				}
				via[to], queue = p, append(queue, to)
				if in.leaders[first]-in.leaders[to] >= 2 {
					l.promote(via, to)
					return true
				}
			}
		}
	}
	return false
}

// promote changes the preferred leaders along the chain that ends at to.
func (l *layout) promote(via map[NodeID]*plannedPartition, to NodeID) {
	for p := via[to]; p != nil; p = via[to] {
		i, from := slices.Index(p.nodes, to), p.nodes[0]
		l.change(p, func() { p.nodes[0], p.nodes[i] = to, from })
		to = from
	}
}
