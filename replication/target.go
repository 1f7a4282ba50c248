package replication

import (
	"errors"
	"fmt"

	"millrace/replication/internal/remote"
	"millrace/replication/membership"
)

// SetTarget says who should belong to the group, and in which order the voters are preferred as leaders.
// Whoever leads gets there one member at a time, adding before it removes.
func (r *Replica) SetTarget(target Membership) { r.SetGoal(membership.Goal{Final: target}) }

// SetGoal is SetTarget for a move that may have to wait for a node.
func (r *Replica) SetGoal(goal membership.Goal) {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	if !r.role.goal.Equal(goal) {
		r.role.goal = goal
		r.checks.NowLocked()
	}
}

// Reached reports whether this replica leads, and the whole goal of that version is committed.
// The group then takes no other member at that version.
func (r *Replica) Reached(version uint64) bool {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return r.role.servingLocked() == nil && !r.store.ViewLocked().ChangingMembers() &&
		r.role.goal.Final.Version == version && r.role.goal.ReachedBy(r.store.Applied.Members)
}

// Force makes this node's replica the only voter of its group, with the log that it has. Whatever only
// the others held is lost. The group then grows back to its target. Pass the highest term known.
func (n *Node) Force(group string, term uint64) error {
	r := n.replicas.get(group)
	if r == nil {
		return remote.ErrNoReplica
	}
	r.base.DecideMu.Lock()
	defer r.base.DecideMu.Unlock()
	r.base.LifeMu.Lock()
	defer r.base.LifeMu.Unlock()
	r.base.Mu.Lock()
	err := r.store.Err
	if r.store.Quarantined != nil {
		err = fmt.Errorf("%w; see millrace log repair", r.store.Quarantined)
	}
	_, announced := n.mesh.Leader(group)
	if r.base.Closed || announced.Serving && announced.Term >= r.store.Term { // a leader that has resumed its term may never get to serve
		err = errors.New("the group has a leader, or has been deleted")
	}
	r.base.Mu.Unlock()
	if err != nil {
		return err
	}
	r.role.leaveGroup()
	if err := r.store.ForceMembers(term); err != nil {
		return err
	}
	r.base.Logger.Warn().Msg("going on without the other replicas, as the operator has ordered")
	r.role.joinGroup()
	return nil
}
