package metadata

import (
	"slices"

	"millrace/replication/membership"
)

// HasWitness reports whether a node has been chosen as the partition's witness.
func (p Partition) HasWitness() bool { return p.Witness != Member{} }

// NeedsWitness reports whether the partition is to have two replicas.
func (p Partition) NeedsWitness() bool { return len(p.Replicas) == 2 }

// WitnessedBy reports whether a member runs a witness of the partition.
func (p Partition) WitnessedBy(m Member) bool {
	return p.HasWitness() && p.Witness == m || slices.Contains(p.FormerWitnesses, m)
}

// Witnesses returns the members that run a witness of the partition, the current one last.
func (p Partition) Witnesses() []Member {
	if !p.HasWitness() {
		return p.FormerWitnesses
	}
	return append(slices.Clip(p.FormerWitnesses), p.Witness)
}

func asWitnesses(hosts []Member) []Member {
	witnesses := make([]Member, len(hosts))
	for i, m := range hosts {
		witnesses[i] = m.AsWitness()
	}
	return witnesses
}

// setWitness replaces the witness, or with the zero Member removes it. The old one runs until it has left the Raft
// group.
func (p *Partition) setWitness(m Member) {
	p.FormerWitnesses, p.Witness = without(p.Witnesses(), m), m
	p.WitnessJoining = p.HasWitness()
	p.Version++
}

// replaceWitness is the part of State.replaceMember that concerns a witness.
func (p *Partition) replaceWitness(old, replacement Member) {
	if p.Witness == old {
		p.setWitness(replacement)
	}
	p.FormerWitnesses = without(p.FormerWitnesses, old)
}

// MayWitness reports whether a node can become a partition's witness. It may be one that a replica is leaving.
func (s *State) MayWitness(t *Topic, number int32, id NodeID) bool {
	n, known := s.Nodes[id]
	p := &t.Partitions[number]
	return known && !n.Draining && p.NeedsWitness() && !slices.Contains(p.Replicas, n.Member) &&
		!s.mustDelete(t, number, n.Member.AsWitness())
}

// WitnessChoice makes one node the witness of some of a topic's partitions.
type WitnessChoice struct {
	Topic      TopicID `json:"topic"`
	Partitions []int32 `json:"partitions"`
	Node       NodeID  `json:"node"` // membership.NoNode leaves them without one
}

// chooseWitnesses applies the choices, and skips those that other commands have made invalid. Those will be planned
// again.
func (s *State) chooseWitnesses(choices []WitnessChoice) error {
	if err := s.Needs(DurableVersion, "witnesses"); err != nil {
		return err
	}
	e := s.edit()
	for _, c := range choices {
		witness := s.Nodes[c.Node].Member
		for _, number := range c.Partitions {
			t, p := e.partition(c.Topic, number)
			if p != nil && p.Witness != witness && (c.Node == membership.NoNode || s.MayWitness(t, number, c.Node)) {
				p.setWitness(witness)
			}
		}
	}
	return nil
}

// Witnessed counts the partitions of which a member runs a witness.
func (s *State) Witnessed(m Member) (count int) {
	for _, t := range s.Topics {
		for i := range t.Partitions {
			if t.Partitions[i].WitnessedBy(m) {
				count++
			}
		}
	}
	return count
}
