// Package placement chooses which nodes hold which partitions. It does no I/O, and the same input
// always gives the same plan.
package placement

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/metadata"
	"millrace/protocol"
)

// NodeID is a broker's id.
type NodeID = metadata.NodeID

// DefaultFactor returns the default replication factor: 3 if the cluster has three nodes, live or not, and otherwise 1.
// On two nodes, two replicas would have no witness, and would tolerate no more failures than one.
func DefaultFactor(s *metadata.State) int {
	if len(eligible(s)) >= 3 {
		return 3
	}
	return 1
}

func eligible(s *metadata.State) []NodeID {
	return slices.DeleteFunc(s.NodeIDs(), func(id NodeID) bool { return s.Nodes[id].Draining })
}

// load counts what nodes hold.
type load struct {
	leaders, replicas map[NodeID]int
	successors        map[[2]NodeID]int // partitions by their first two replicas: the leader, and who follows it
}

func newLoad() load { return load{map[NodeID]int{}, map[NodeID]int{}, map[[2]NodeID]int{}} }

func (l load) add(replicas []metadata.Member) {
	l.leaders[replicas[0].Node]++
	for _, m := range replicas {
		l.replicas[m.Node]++
	}
	if len(replicas) > 1 {
		l.successors[[2]NodeID{replicas[0].Node, replicas[1].Node}]++
	}
}

// Planner places the partitions of one topic. It spreads each over racks, and then the topic, and
// then the whole cluster's load, over nodes.
type Planner struct {
	state          *metadata.State
	up             func(NodeID) bool
	nodes          []NodeID
	topic, cluster load
}

// NewPlanner returns a planner for a topic that already has the existing partitions. It prefers nodes that are up.
func NewPlanner(s *metadata.State, existing []metadata.Partition, up func(NodeID) bool) *Planner {
	p := &Planner{state: s, up: up, nodes: eligible(s), topic: loadOf(existing), cluster: newLoad()}
	for _, t := range s.Topics {
		for _, placed := range t.Partitions {
			p.cluster.add(placed.Replicas)
		}
	}
	return p
}

// Place chooses the replicas of new partitions.
func (p *Planner) Place(count, factor int) ([]metadata.Partition, error) {
	if factor > len(p.nodes) {
		return nil, tooFewNodes(factor, len(p.nodes))
	}
	partitions := make([]metadata.Partition, count)
	for i := range partitions {
		replicas := p.Extend(nil, factor)
		if factor > 2 { // so that a failed node's leaderships are spread over the others
			slices.SortStableFunc(replicas[1:], func(a, b metadata.Member) int {
				return p.cluster.successors[[2]NodeID{replicas[0].Node, a.Node}] - p.cluster.successors[[2]NodeID{replicas[0].Node, b.Node}]
			})
		}
		p.topic.add(replicas)
		p.cluster.add(replicas)
		partitions[i].Replicas = replicas
	}
	return partitions, nil
}

func tooFewNodes(factor, nodes int) error {
	plural := "s"
	if nodes == 1 {
		plural = ""
	}
	return protocol.Errorf(kerr.InvalidReplicationFactor, "the replication factor is %d, and the cluster has %d node%s",
		factor, nodes, plural)
}

// Extend adds replicas up to a factor, as far as there are nodes.
func (p *Planner) Extend(replicas []metadata.Member, factor int) []metadata.Member {
	replicas = slices.Clone(replicas)
	for len(replicas) < factor {
		free := slices.DeleteFunc(slices.Clone(p.nodes), func(id NodeID) bool { return slices.Contains(replicas, p.state.Nodes[id].Member) })
		if len(free) == 0 {
			break
		}
		best := slices.MinFunc(free, func(a, b NodeID) int { return slices.Compare(p.cost(a, replicas), p.cost(b, replicas)) })
		replicas = append(replicas, p.state.Nodes[best].Member)
	}
	return replicas
}

// cost ranks a node as the next replica. Costs compare element by element, and the lowest wins.
func (p *Planner) cost(id NodeID, chosen []metadata.Member) []int {
	down, sameRack := 1, 0
	if p.up(id) {
		down = 0
	}
	if len(chosen) == 0 {
		return []int{down, p.topic.leaders[id], p.topic.replicas[id], p.cluster.leaders[id], p.cluster.replicas[id]}
	}
	for _, m := range chosen {
		if rack := p.state.Nodes[id].Rack; rack != "" && rack == p.state.Nodes[m.Node].Rack {
			sameRack++
		}
	}
	// Among equals, those that have led already come first, which leaves the others to lead next.
	return []int{down, sameRack, p.topic.replicas[id], -p.topic.leaders[id], p.cluster.replicas[id]}
}

// RaiseInternal plans the moves that raise an internal topic's replication factor, as far as the cluster has nodes.
func RaiseInternal(s *metadata.State, name string, wanted int, up func(NodeID) bool) (moves []metadata.Move) {
	t, factor := s.Topics[name], FactorUpTo(s, wanted)
	var planner *Planner
	for i := 0; t != nil && i < len(t.Partitions); i++ {
		if len(t.Partitions[i].Replicas) >= factor {
			continue
		}
		if planner == nil {
			planner = NewPlanner(s, nil, up)
		}
		replicas := planner.Extend(t.Partitions[i].Replicas, factor)
		first := i % len(replicas)
		replicas = slices.Concat(replicas[first:], replicas[:first])
		planner.topic.add(replicas)
		moves = append(moves, metadata.Move{Topic: t.ID, Partition: int32(i), Nodes: metadata.NodesOf(replicas)})
	}
	return moves
}

// FactorUpTo is the wanted number of replicas, or else the largest odd one that the cluster can hold.
func FactorUpTo(s *metadata.State, wanted int) int {
	if nodes := len(eligible(s)); nodes < wanted {
		return max(nodes-1, 0) | 1
	}
	return wanted
}
