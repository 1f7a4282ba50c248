package partition

import (
	"maps"
	"slices"

	"millrace/broker/metadata"
)

// removals carries out the controller's orders to one member: a node's replicas, or its witnesses.
type removals struct {
	member metadata.Member
	remove func(groups []string) error
	done   map[string]bool // groups that are deleted here, and whose orders still stand
}

// follow forgets the orders that no longer stand.
func (r *removals) follow(state *metadata.State) {
	maps.DeleteFunc(r.done, func(group string, _ bool) bool { return !slices.Contains(state.Removals[group], r.member) })
}

func (r *removals) carryOut(state *metadata.State) error {
	var groups []string
	for group, members := range state.Removals {
		if slices.Contains(members, r.member) && !r.done[group] {
			groups = append(groups, group)
		}
	}
	if len(groups) == 0 {
		return nil
	}
	if err := r.remove(groups); err != nil {
		return err
	}
	for _, group := range groups {
		r.done[group] = true
	}
	return nil
}

// Purge deletes the replicas and witnesses that the current view orders this node to. It returns all such orders
// that have been carried out.
func (s *Set) Purge() (reports []metadata.Removed) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.removals {
		if err := r.carryOut(s.View().State); err != nil {
			s.noisy.Error().Err(err).Msg("cannot delete a replica or a witness yet")
		}
		reports = append(reports, metadata.Removed{Member: r.member, Groups: slices.Sorted(maps.Keys(r.done))})
	}
	return reports
}
