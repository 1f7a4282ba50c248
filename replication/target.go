package replication

import (
	"errors"
	"fmt"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// Aim says who should belong to the group, and in which order the voters are preferred as leaders.
// Whoever leads gets there one member at a time, adding before it removes.
func (r *Replica) Aim(target Membership) { r.Pursue(membership.Goal{Whole: target}) }

// Pursue is Aim for a move that may have to wait for a node.
func (r *Replica) Pursue(goal membership.Goal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.mu.goal.Equal(goal) {
		r.mu.goal = goal
		r.scheduleCheckLocked(0)
	}
}

func (r *Replica) targetLocked() Membership { return r.mu.goal.Target(r.membersLocked()) }

// Reached reports whether this replica leads, and the whole goal of that version is committed.
// The group then takes no other member at that version.
func (r *Replica) Reached(version uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leadingLocked() == nil && !r.viewLocked().ChangingMembers() &&
		r.mu.goal.Whole.Version == version && r.mu.goal.ReachedBy(r.mu.applied.Members)
}

// Force makes this node's replica the only voter of its group, with the log that it has. Whatever only
// the others held is lost. The group then grows back to its target. Pass the highest term known.
func (n *Node) Force(group string, term uint64) error {
	r := n.replica(group)
	if r == nil {
		return errNoReplica
	}
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	err := r.mu.storageErr
	if r.mu.health.quarantined != nil {
		err = fmt.Errorf("%w; see millrace log repair", r.mu.health.quarantined)
	}
	_, announced := n.mesh.Leader(group)
	if r.mu.closed || announced.Serving && announced.Term >= r.mu.Term { // one that has resumed may never get to serve
		err = errors.New("the group has a leader, or has been deleted")
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	r.leaveGroup()
	r.mu.Lock()
	alone := Membership{Voters: []Member{n.self}, Version: r.membersLocked().Version}
	r.mu.Term = max(r.mu.Term, term) + raftlog.ForceTerms
	if r.uninitializedLocked() {
		stored, saved := raftlog.Bootstrap(alone, r.volume.CacheEpoch)
		r.mu.Meta, r.mu.applied = stored.Meta, saved.Applied
	}
	s := raftlog.MetaEntry{Index: r.viewLocked().LastIndex() + 1, Term: r.mu.Term, Members: &alone, PossibleLoss: true}
	r.mu.Unlock()
	if err := r.storeMeta(s); err != nil {
		return err
	}
	r.logger.Warn().Msg("going on without the other replicas, as the operator has ordered")
	r.joinGroup()
	return nil
}
