package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"millrace/broker/metadata"
)

// Goal is what Rebalance aims for.
type Goal struct {
	Topic  string // empty for all
	Factor int    // zero keeps each partition's
}

// Rebalance empties the draining nodes, spreads each partition over racks, and then evens out replicas
// and preferred leaders: within each topic, and then over the cluster. It places nothing on a node for which
// fit is false. Moves in progress count as finished, so a second plan is empty.
func Rebalance(s *metadata.State, goal Goal, fit func(NodeID) bool) ([]metadata.Move, error) {
	l := newLayout(s, goal.Topic, fit)
	for _, p := range l.partitions {
		factor := cmp.Or(goal.Factor, len(p.nodes))
		if metadata.IsInternal(p.topic.Name) { // or RaiseInternal would undo it
			factor = min(max(factor, DefaultFactor(s)), len(l.nodes))
		}
		if err := l.resize(p, factor); err != nil {
			return nil, err
		}
		l.spreadOverRacks(p)
	}
	for l.evenOut(l.shiftReplica) {
	}
	for l.evenOut(l.shiftLeader) {
	}
	return l.moves(), nil
}

// Evacuate moves the replicas of draining nodes, and touches no other partition. It redirects a move that is to
// bring a replica to a draining node, or to take one from there to a node that is down.
func Evacuate(s *metadata.State, fit, up func(NodeID) bool) ([]metadata.Move, error) {
	l := newLayout(s, "", fit)
	for _, p := range l.partitions {
		placed := p.topic.Partitions[p.number]
		waits := slices.ContainsFunc(placed.Adding(), func(m metadata.Member) bool { return !up(m.Node) }) &&
			slices.ContainsFunc(metadata.NodesOf(placed.Leaving), l.draining)
		if !waits && !slices.ContainsFunc(p.nodes, l.draining) {
			continue
		}
		factor := len(p.nodes)
		if metadata.IsInternal(p.topic.Name) {
			l.dropDead(p, FactorUpTo(s, factor), up)
			factor = min(len(p.nodes), len(l.nodes))
		} else if placed.Moving() { // replicas that were still to be added are given up if they have nowhere to go
			factor = min(factor, max(len(l.nodes), len(placed.Previous)))
		}
		if err := l.resize(p, factor); err != nil {
			return nil, err
		}
		// A move ends when all of its replicas vote, which one on a dead node may never do again.
		for i, id := range p.nodes {
			if replacement, found := l.bestFor(p, i); found && !up(id) {
				l.replace(p, i, replacement)
			}
		}
	}
	return l.moves(), nil
}

// dropDead takes a partition off nodes that are down, the draining ones first, until it has the least replicas allowed.
// Otherwise the removal of one dead node would wait for another. It does nothing if a running replica is to leave too,
// since the partition is then better off waiting for the node that is down.
func (l *layout) dropDead(p *plannedPartition, least int, up func(NodeID) bool) {
	if slices.ContainsFunc(p.nodes, func(id NodeID) bool { return up(id) && l.draining(id) }) {
		return
	}
	for _, draining := range []bool{true, false} {
		for i := len(p.nodes) - 1; i >= 0 && len(p.nodes) > least; i-- {
			if id := p.nodes[i]; !up(id) && l.draining(id) == draining {
				l.change(p, func() { p.nodes = slices.Delete(p.nodes, i, i+1) })
			}
		}
	}
}

type plannedPartition struct {
	topic  *plannedTopic
	number int32
	was    []NodeID // its replicas before the plan
	nodes  []NodeID
}

type plannedTopic struct {
	*metadata.Topic
	load
	partitions []*plannedPartition
}

// layout is a placement that is being changed.
type layout struct {
	state      *metadata.State
	nodes      []NodeID // that are not draining
	targets    []NodeID // those of them that are fit
	cluster    load     // counts the topics outside the plan too
	topics     []*plannedTopic
	partitions []*plannedPartition
}

func newLayout(s *metadata.State, only string, fit func(NodeID) bool) *layout {
	l := &layout{state: s, nodes: eligible(s), cluster: newLoad()}
	l.targets = slices.DeleteFunc(slices.Clone(l.nodes), func(id NodeID) bool { return !fit(id) })
	for _, name := range slices.Sorted(maps.Keys(s.Topics)) {
		t := &plannedTopic{Topic: s.Topics[name], load: newLoad()}
		for i, placed := range t.Partitions {
			p := &plannedPartition{t, int32(i), metadata.NodesOf(placed.Replicas), metadata.NodesOf(placed.Replicas)}
			t.partitions = append(t.partitions, p)
			l.count(p, 1)
		}
		if only == "" || only == name {
			l.topics, l.partitions = append(l.topics, t), append(l.partitions, t.partitions...)
		}
	}
	return l
}

func (l *layout) count(p *plannedPartition, sign int) {
	for _, counts := range []load{l.cluster, p.topic.load} {
		for i, id := range p.nodes {
			counts.replicas[id] += sign
			if i == 0 {
				counts.leaders[id] += sign
			}
		}
	}
}

func (l *layout) change(p *plannedPartition, edit func()) {
	l.count(p, -1)
	edit()
	l.count(p, 1)
}

func (l *layout) replace(p *plannedPartition, i int, replacement NodeID) {
	l.change(p, func() { p.nodes[i] = replacement })
}

func (l *layout) draining(id NodeID) bool { return l.state.Nodes[id].Draining }

// inSameRack counts the partition's replicas in a node's rack, other than the one at index skip.
func (l *layout) inSameRack(p *plannedPartition, skip int, id NodeID) (n int) {
	rack := l.state.Nodes[id].Rack
	for i := 0; rack != "" && i < len(p.nodes); i++ {
		if i != skip && l.state.Nodes[p.nodes[i]].Rack == rack {
			n++
		}
	}
	return n
}

// cost ranks a node as the partition's replica at index i. Costs compare element by element, and the lowest wins.
func (l *layout) cost(p *plannedPartition, i int, id NodeID) []int {
	unwanted := 0
	if l.draining(id) {
		unwanted = 2
	} else if !slices.Contains(l.targets, id) {
		unwanted = 1
	}
	copies := 1 // a replica that a move has yet to give up needs no copy
	if slices.Contains(p.topic.Partitions[p.number].Previous, l.state.Nodes[id].Member) {
		copies = 0
	}
	return []int{unwanted, l.inSameRack(p, i, id), copies, p.topic.replicas[id], l.cluster.replicas[id]}
}

// bestFor chooses a new node for the replica at index i, which may be one past the last.
func (l *layout) bestFor(p *plannedPartition, i int) (best NodeID, found bool) {
	for _, id := range l.targets {
		if !slices.Contains(p.nodes, id) && (!found || slices.Compare(l.cost(p, i, id), l.cost(p, i, best)) < 0) {
			best, found = id, true
		}
	}
	return best, found
}

// resize gives a partition factor replicas, none of them on a draining node.
func (l *layout) resize(p *plannedPartition, factor int) error {
	if factor > len(l.nodes) || factor < 1 {
		return fmt.Errorf("topic %q needs %d nodes for its replicas, and would have %d; "+
			"add a node, or lower that with 'millrace cluster rebalance --replicas N'",
			p.topic.Name, max(factor, 1), len(l.nodes))
	}
	for len(p.nodes) > factor {
		worst := 0
		for i, id := range p.nodes {
			if slices.Compare(l.cost(p, i, id), l.cost(p, worst, p.nodes[worst])) >= 0 {
				worst = i
			}
		}
		l.change(p, func() { p.nodes = slices.Delete(p.nodes, worst, worst+1) })
	}
	for i := range factor {
		if i < len(p.nodes) && !l.draining(p.nodes[i]) {
			continue
		}
		replacement, found := l.bestFor(p, i)
		switch {
		case !found:
			unfit := slices.IndexFunc(l.nodes, func(id NodeID) bool { return !slices.Contains(p.nodes, id) })
			return fmt.Errorf("partition %s-%d needs a replica on node %d, which is down, stopping or out of disk space; "+
				"put that right, or add a node",
				p.topic.Name, p.number, l.nodes[unfit])
		case i < len(p.nodes):
			l.replace(p, i, replacement)
		default:
			l.change(p, func() { p.nodes = append(p.nodes, replacement) })
		}
	}
	return nil
}

func (l *layout) spreadOverRacks(p *plannedPartition) {
	for i := len(p.nodes) - 1; i >= 0; i-- {
		if replacement, found := l.bestFor(p, i); found && l.inSameRack(p, i, replacement) < l.inSameRack(p, i, p.nodes[i]) {
			l.replace(p, i, replacement)
			i = len(p.nodes)
		}
	}
}

func (l *layout) moves() (moves []metadata.Move) {
	for _, p := range l.partitions {
		if !slices.Equal(p.nodes, p.was) {
			moves = append(moves, metadata.Move{Topic: p.topic.ID, Partition: p.number, Nodes: p.nodes})
		}
	}
	return moves
}
