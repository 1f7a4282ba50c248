package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"millrace/broker/metadata"
	"millrace/replication/membership"
)

// choicesPerCommand keeps a command below the size of the controller's segments, even with a topic for each partition.
const choicesPerCommand = 10_000

// HasRoomForWitnesses reports whether the cluster can give a partition of two replicas a witness.
func HasRoomForWitnesses(s *metadata.State) bool {
	return s.Version >= metadata.DurableVersion && len(eligible(s)) >= 3
}

// Witnesses chooses a witness for each partition of two replicas that lacks one, or has one on a draining node.
// It prefers a rack that has neither replica, and then the node with the fewest witnesses. Only a fit node is chosen.
// A plan may be only the first part: apply it, and ask again.
//
// A witness that has its vote stays on a node that is down, as a replica does, so that a restart moves nothing.
// One that is yet to join goes to another node if there is one. A moving partition does without rather than wait.
func Witnesses(s *metadata.State, fit func(NodeID) bool) []metadata.WitnessChoice {
	return planWitnesses(s, fit, func(*metadata.Topic) bool { return false })
}

// RebalanceWitnesses is Witnesses, but also moves those of a topic, or of all, to better racks and emptier nodes.
func RebalanceWitnesses(s *metadata.State, topic string, fit func(NodeID) bool) []metadata.WitnessChoice {
	return planWitnesses(s, fit, func(t *metadata.Topic) bool { return topic == "" || topic == t.Name })
}

// MayBeChosen reports whether Witnesses could choose the node for a partition that has no witness, or one that cannot
// join. The node may first have to delete an earlier witness of the partition.
func MayBeChosen(s *metadata.State, p metadata.Partition, id NodeID, fit func(NodeID) bool) bool {
	n, known := s.Nodes[id]
	vacant := p.NeedsWitness() && (!p.HasWitness() || p.WitnessJoining && !fit(p.Witness.Node))
	return vacant && s.Version >= metadata.DurableVersion && known && !n.Draining && !slices.Contains(p.Replicas, n.Member) && fit(id)
}

// witnessPlan is a choice of witnesses that is being made.
type witnessPlan struct {
	state   *metadata.State
	targets []NodeID       // the fit nodes that are not draining
	counts  map[NodeID]int // of witnesses; nil until it is needed, since most plans are empty
}

func planWitnesses(s *metadata.State, fit func(NodeID) bool, evenOut func(*metadata.Topic) bool) []metadata.WitnessChoice {
	if s.Version < metadata.DurableVersion {
		return nil
	}
	plan := witnessPlan{state: s, targets: slices.DeleteFunc(eligible(s), func(id NodeID) bool { return !fit(id) })}
	var choices []metadata.WitnessChoice
	room := choicesPerCommand
	for _, t := range topicsNeedingWitnesses(s) {
		chosen := map[NodeID][]int32{}
		for i := 0; i < len(t.Partitions) && room > 0; i++ {
			node, changed := plan.choose(t, int32(i), evenOut(t))
			if changed {
				chosen[node] = append(chosen[node], int32(i))
				room--
			}
		}
		for _, node := range slices.Sorted(maps.Keys(chosen)) {
			choices = append(choices, metadata.WitnessChoice{Topic: t.ID, Partitions: chosen[node], Node: node})
		}
	}
	return choices
}

func topicsNeedingWitnesses(s *metadata.State) (topics []*metadata.Topic) {
	for _, t := range s.Topics {
		if slices.ContainsFunc(t.Partitions, metadata.Partition.NeedsWitness) {
			topics = append(topics, t)
		}
	}
	slices.SortFunc(topics, func(a, b *metadata.Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics
}

// choose returns NoNode for a partition that is to have no witness.
func (w *witnessPlan) choose(t *metadata.Topic, number int32, evenOut bool) (node NodeID, changed bool) {
	p, current := &t.Partitions[number], membership.NoNode
	if p.HasWitness() {
		current = p.Witness.Node
	}
	allowed := p.HasWitness() && !w.state.Nodes[current].Draining
	mayStay := allowed && (slices.Contains(w.targets, current) || !p.WitnessJoining && !p.Moving())
	if !p.NeedsWitness() || mayStay && !evenOut && !p.Moving() {
		return current, false
	}
	best := w.best(t, number)
	betterThanNone := allowed && best == membership.NoNode && !p.Moving()
	if best == current || betterThanNone || mayStay && !w.improves(p, best, evenOut) {
		return current, false
	}
	w.count()[current]--
	w.count()[best]++
	return best, true
}

func (w *witnessPlan) best(t *metadata.Topic, number int32) NodeID {
	p, best := &t.Partitions[number], membership.NoNode
	for _, id := range w.targets {
		if !w.state.MayWitness(t, number, id) {
			continue
		}
		if best == membership.NoNode || cmp.Or(w.inSameRack(p, id)-w.inSameRack(p, best), w.count()[id]-w.count()[best]) < 0 {
			best = id
		}
	}
	return best
}

// improves reports whether a witness that could stay should go to another node.
func (w *witnessPlan) improves(p *metadata.Partition, other NodeID, evenOut bool) bool {
	if other == membership.NoNode {
		return false
	}
	current := p.Witness.Node
	gain := w.inSameRack(p, current) - w.inSameRack(p, other)
	return gain > 0 || gain == 0 && evenOut && w.count()[current]-w.count()[other] >= 2
}

// inSameRack counts the replicas that plannedTopic a node's rack.
func (w *witnessPlan) inSameRack(p *metadata.Partition, id NodeID) (n int) {
	rack := w.state.Nodes[id].Rack
	for _, m := range p.Replicas {
		if rack != "" && w.state.Nodes[m.Node].Rack == rack {
			n++
		}
	}
	return n
}

func (w *witnessPlan) count() map[NodeID]int {
	if w.counts != nil {
		return w.counts
	}
	w.counts = map[NodeID]int{}
	for _, t := range w.state.Topics {
		for i := range t.Partitions {
			if p := &t.Partitions[i]; p.HasWitness() {
				w.counts[p.Witness.Node]++
			}
		}
	}
	return w.counts
}

// NeedsUpgrade is why no partition has a witness before metadata.DurableVersion.
const NeedsUpgrade = "witnesses need every node upgraded"

// WhyNoWitness explains why a partition of two replicas has no voting witness. The cause is lasting if no node's return
// will fix it.
func WhyNoWitness(s *metadata.State, p metadata.Partition, up func(metadata.Member) bool) (why string, lasting bool) {
	switch {
	case s.Version < metadata.DurableVersion:
		return NeedsUpgrade, true
	case !p.NeedsWitness():
		return "the reassignment to another number of replicas has yet to end", false
	case p.HasWitness() && !up(p.Witness):
		return fmt.Sprintf("the witness, node %d, is down", p.Witness.Node), false
	case p.HasWitness():
		return fmt.Sprintf("the witness, node %d, is not in place yet", p.Witness.Node), false
	}
	var others, down []NodeID
	for _, id := range eligible(s) {
		m := s.Nodes[id].Member
		if slices.Contains(p.Replicas, m) {
			continue
		}
		others = append(others, id)
		if !up(m) {
			down = append(down, id)
		}
	}
	switch {
	case len(others) == 0:
		return "there is no third node to be the witness", true
	case len(down) == len(others):
		return fmt.Sprintf("node %d, which would be the witness, is down", down[0]), false
	}
	return "the witness is not in place yet", false
}
