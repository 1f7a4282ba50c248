package partition

import "millrace/broker/metadata"

// openWitness starts this node's witness of a partition if it should have one.
func (s *Set) openWitness(p *Partition, placement metadata.Partition) {
	if !placement.WitnessedBy(s.self) {
		p.WitnessErr = nil // Purge stops a witness that has moved away
		return
	}
	if s.witnessRemovals.running[p.Group] != nil {
		p.WitnessErr = errRemoving
		return
	}
	p.WitnessErr = s.node.OpenWitness(p.Group)
	if p.WitnessErr != nil {
		s.sampled.Error().Err(p.WitnessErr).Str("group", p.Group).Msg("cannot open a witness yet")
	}
}
