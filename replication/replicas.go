package replication

import (
	"errors"
	"iter"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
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
	s.byGroup[r.options.Group], s.ordered = r, append(s.ordered, r)
}

func (s *replicaSet) remove(r *Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byGroup, r.options.Group)
	s.removed = true
}

// shared gives a slice that the caller must not change.
func (s *replicaSet) shared() []*Replica {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		s.ordered = slices.DeleteFunc(slices.Clone(s.ordered), func(r *Replica) bool { return s.byGroup[r.options.Group] != r })
		s.removed = false
	}
	return slices.Clip(s.ordered)
}

// replica returns nil for a group that does not run here.
func (n *Node) replica(group string) *Replica {
	n.running.mu.RLock()
	defer n.running.mu.RUnlock()
	return n.running.byGroup[group]
}

func (n *Node) replicas() []*Replica { return slices.Clone(n.running.shared()) }

// activeReplicas leaves out those for which nothing has happened since a sync pass found nothing to do. Work on a
// timer looks at no others, so that an idle replica costs no processor time.
func (n *Node) activeReplicas() iter.Seq[*Replica] {
	return func(yield func(*Replica) bool) {
		for _, r := range n.running.shared() {
			if r.active.Load() && !yield(r) {
				return
			}
		}
	}
}

// markActive needs the replica's mu, under which a sync pass clears the mark.
func (r *Replica) markActive() {
	if !r.active.Load() {
		r.active.Store(true)
	}
}

func (n *Node) forget(r *Replica) {
	n.running.remove(r)
	r.volume.replicas.Add(-1)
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
