package replication

import (
	"errors"
	"iter"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"millrace/replication/volume"
)

// replicaSet is the replicas that run on a node. It lists them in the order in which they were opened, which keeps
// the records that one transaction writes close together in state.db.
type replicaSet struct {
	mu      sync.RWMutex
	byGroup map[string]*Replica
	ordered []*Replica
	removed bool // ordered still has some that have left byGroup
}

func (s *replicaSet) add(r *Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byGroup == nil {
		s.byGroup = map[string]*Replica{}
	}
	s.byGroup[r.base.Group], s.ordered = r, append(s.ordered, r)
}

func (s *replicaSet) remove(r *Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byGroup, r.base.Group)
	s.removed = true
}

// shared gives a slice that the caller must not change.
func (s *replicaSet) shared() []*Replica {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		s.ordered = slices.DeleteFunc(slices.Clone(s.ordered), func(r *Replica) bool { return s.byGroup[r.base.Group] != r })
		s.removed = false
	}
	return slices.Clip(s.ordered)
}

// get returns nil for a group that does not run here.
func (s *replicaSet) get(group string) *Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byGroup[group]
}

func (s *replicaSet) all() []*Replica { return slices.Clone(s.shared()) }

// on lists the replicas whose segments are in a directory.
func (s *replicaSet) on(v *volume.Volume) []*Replica {
	return slices.DeleteFunc(s.all(), func(r *Replica) bool { return r.store.Dir != v })
}

// active gives the replicas that periodic work must look at: see base.Replica.Active.
func (s *replicaSet) active() iter.Seq[*Replica] {
	return func(yield func(*Replica) bool) {
		for _, r := range s.shared() {
			if r.base.Active() && !yield(r) {
				return
			}
		}
	}
}

// leaders lists the replicas that lead: those with traffic, and the rest.
func (s *replicaSet) leaders() (busy, idle []*Replica) {
	for _, r := range s.shared() {
		r.base.Mu.Lock()
		if r.role.leader != nil && r.checks.HasTrafficLocked() {
			busy = append(busy, r)
		} else if r.role.leader != nil {
			idle = append(idle, r)
		}
		r.base.Mu.Unlock()
	}
	return busy, idle
}

// checkAll has every replica's role checked.
func (s *replicaSet) checkAll() {
	for _, r := range s.shared() {
		r.checks.Now()
	}
}

// each runs do for some replicas, so many at a time.
func each(replicas []*Replica, parallel int, do func(*Replica) error) error {
	errs := make([]error, len(replicas))
	var all errgroup.Group
	all.SetLimit(parallel)
	for i, r := range replicas {
		all.Go(func() error {
			errs[i] = do(r)
			return nil
		})
	}
	return errors.Join(all.Wait(), errors.Join(errs...))
}
