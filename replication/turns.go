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
	// longestTurn keeps groups that wait for a slow voter from holding up the rest.
	longestTurn = 2 * time.Second
)

// needsTurnLocked reports whether a review may start an election or end a reign. The controller and the
// coordinators' partitions never wait.
func (r *Replica) needsTurnLocked() bool {
	members := r.membersLocked()
	switch {
	case r.options.durable || r.options.Essential || r.mu.engine == nil || members.onlyVoter(r.node.self):
		return false
	case r.mu.reign != nil:
		return !members.quorum(r.node.isUp)
	}
	return r.mu.candidacy.standing.IsZero() && !r.ledLocked()
}

// takeTurn waits for one of the node's turns. end gives it back once any election has been settled.
func (r *Replica) takeTurn() (end func()) {
	select {
	case r.node.turns <- struct{}{}:
	case <-r.ctx.Done():
		return func() {}
	}
	ctx, cancel := context.WithTimeout(r.ctx, longestTurn)
	release := sync.OnceFunc(func() { <-r.node.turns })
	stop := context.AfterFunc(ctx, release)
	return func() {
		_ = r.await(ctx, r.electionSettled) // the turn ends either way
		stop()
		cancel()
		release()
	}
}

func (r *Replica) electionSettled() (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.candidacy.standing.IsZero() && (r.mu.reign == nil || !errors.Is(r.leadingLocked(), ErrNotLeader)), nil
}
