package replication

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// maxElections bounds the groups that change their leader at once on a node. With thousands runnable,
	// heartbeats would wait behind them until peers took the node for dead, which starts thousands more.
	maxElections = 256
	// longestElectionSlot keeps groups that wait for a slow voter from holding up the rest.
	longestElectionSlot = 2 * time.Second
)

// needsElectionSlotLocked reports whether a check may start an election or end a leadership. The controller and the
// coordinators' partitions never wait.
func (r *Replica) needsElectionSlotLocked() bool {
	members := r.membersLocked()
	switch {
	case r.options.controller || r.options.Essential || r.mu.raft == nil || members.OnlyVoter(r.node.self):
		return false
	case r.mu.leader != nil:
		return !members.Quorum(r.node.peers.Up)
	}
	return !r.mu.candidacy.IsCandidate() && !r.factsLocked().HasLeader()
}

// takeElectionSlot waits for one of the node's slots. end gives it back once any election has been settled.
func (r *Replica) takeElectionSlot() (end func()) {
	select {
	case r.node.electionSlots <- struct{}{}:
	case <-r.ctx.Done():
		return func() {}
	}
	ctx, cancel := context.WithTimeout(r.ctx, longestElectionSlot)
	release := sync.OnceFunc(func() { <-r.node.electionSlots })
	stop := context.AfterFunc(ctx, release)
	return func() {
		_ = r.await(ctx, r.electionSettled) // the slot is given back either way
		stop()
		cancel()
		release()
	}
}

func (r *Replica) electionSettled() (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.mu.candidacy.IsCandidate() && (r.mu.leader == nil || !errors.Is(r.leadingLocked(), ErrNotLeader)), nil
}
