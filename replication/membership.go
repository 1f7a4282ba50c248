package replication

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// Aim says who should belong to the group, and in which order the voters are preferred as leaders.
// Whoever leads gets there one member at a time, adding before it removes.
func (r *Replica) Aim(target Membership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.mu.target; old.Version != target.Version || !slices.Equal(old.all(), target.all()) {
		r.mu.target = target
		r.attendLocked(0)
	}
}

// Reached reports whether this replica leads, and the target of that version is committed.
func (r *Replica) Reached(version uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	members, target := r.mu.applied.Members, r.mu.target
	return r.leadingLocked() == nil && !r.changingLocked() && members.Version == version && target.Version == version &&
		len(members.all()) == len(target.all()) && !slices.ContainsFunc(target.Voters, func(m Member) bool { return !members.votes(m) })
}

func (r *Replica) changingLocked() bool {
	pending := r.mu.Sides[r.mu.Sides.governing(r.mu.applied.Index)+1:]
	return slices.ContainsFunc(pending, func(s side) bool { return s.Members != nil })
}

// changeTimeout bounds the wait for the library to take a change. Nothing waits on its future.
const changeTimeout = time.Second

type change func(raft.ServerID, raft.ServerAddress, uint64, time.Duration) raft.IndexFuture

func (r *Replica) stepTowardsTargetLocked() (act func()) {
	members, target := r.mu.applied.Members, r.mu.target
	if len(target.Voters) == 0 || target.Version < members.Version || r.changingLocked() {
		return nil
	}
	apply, member := r.nextChangeLocked(members, target)
	if apply == nil {
		return nil
	}
	if member == r.node.self && !target.has(member) {
		return r.abdicateLocked()
	}
	// The library forgets what it was told of a member before that had a vote, and takes no change
	// until it has itself seen the last one committed.
	for _, f := range r.mu.reign.followers {
		f.reported = 0
	}
	r.mu.reign.wakeSenders()
	r.attendLocked(changeTimeout)
	// The library drops the change if another has come first, such as one that it took and had yet to store.
	server, after := serverOf(member, raft.Voter), r.mu.reign.libraryIndex(r.mu.applied.MembersIndex)
	return func() { apply(server.ID, server.Address, after, changeTimeout) }
}

func (r *Replica) nextChangeLocked(members, target Membership) (change, Member) {
	e := r.mu.engine
	remove := func(id raft.ServerID, _ raft.ServerAddress, after uint64, timeout time.Duration) raft.IndexFuture {
		return e.RemoveServer(id, after, timeout)
	}
	for _, member := range target.all() {
		if !members.has(member) {
			return e.AddNonvoter, member
		}
	}
	for _, member := range members.Learners {
		if !target.has(member) {
			return remove, member
		}
		if target.votes(member) && r.inSyncLocked(member) {
			return e.AddVoter, member
		}
	}
	if slices.ContainsFunc(target.Voters, func(m Member) bool { return !members.votes(m) }) {
		return nil, Member{}
	}
	leaving := slices.DeleteFunc(slices.Clone(members.Voters), target.has)
	for _, member := range leaving {
		rest := Membership{Voters: slices.DeleteFunc(slices.Clone(members.Voters), func(m Member) bool { return m == member })}
		if rest.quorum(r.inSyncLocked) {
			return remove, member
		}
	}
	if len(leaving) == 0 && members.Version < target.Version {
		return e.AddVoter, r.node.self // which changes nothing but the version
	}
	return nil, Member{}
}

// forceTerms puts a forced leader far ahead of any election that the missing replicas may have held.
const forceTerms = 1000

// Force makes this node's replica the only voter of its group, with the log that it has. Whatever only
// the others held is lost. The group then grows back to its target. Pass the highest term known.
func (n *Node) Force(group string, term uint64) error {
	r := n.replica(group)
	if r == nil {
		return errNoReplica
	}
	r.receiveMu.Lock()
	defer r.receiveMu.Unlock()
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	err := r.mu.trouble
	if r.mu.health.shelved != nil {
		err = fmt.Errorf("%w; see millrace log repair", r.mu.health.shelved)
	}
	if r.mu.closed || r.ledLocked() {
		err = errors.New("the group has a leader, or has been deleted")
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	r.stopEngine()
	r.mu.Lock()
	alone := Membership{Voters: []Member{n.self}, Version: r.membersLocked().Version}
	r.mu.Term = max(r.mu.Term, term) + forceTerms
	if r.blankLocked() {
		stored, saved := genesis(alone, r.volume.Era)
		r.mu.Sides, r.mu.applied = stored.Sides, saved.progress
	}
	s := side{Index: r.lastIndexLocked() + 1, Term: r.mu.Term, Members: &alone}
	r.mu.Unlock()
	if err := r.storeSide(s); err != nil {
		return err
	}
	r.logger.Warn().Msg("going on without the other replicas, as the operator has ordered")
	return r.fail(r.startEngine())
}
