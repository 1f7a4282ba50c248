// Package schedule decides when each replica's role is checked. A check starts an election, ends a leadership or
// changes the members.
//
// When a node fails, 100,000 replicas may need a check at once. So they wait for a bounded number of slots, and those
// with traffic have slots of their own. An idle replica has no check due, and no timer.
package schedule

import (
	"context"
	"sync/atomic"
	"time"

	"millrace/replication/internal/remote"
	"millrace/replication/transport"
	"millrace/replication/workqueue"
)

const (
	// slots is how many replicas of one queue are checked at once. They share their transactions in state.db and their
	// writes to each peer, so fewer would cost more in all.
	slots = 512
	// LargeBacklog is the number of waiting checks, or of replicas opened in a second, at which peers are told. They
	// then leave this node the idle groups that prefer it as their leader.
	LargeBacklog = 1024
)

// Queues are where a node's replicas wait for their checks.
type Queues struct {
	Ctx           context.Context // ends when no more checks are to start
	Stop          context.CancelFunc
	Traffic, Idle *workqueue.Queue[*Schedule]

	remote *remote.Client
	opened atomic.Int64 // replicas, since UpdateBacklogged
}

// NewQueues starts no goroutine until a check is due.
func NewQueues(client *remote.Client) *Queues {
	options := workqueue.Options{Slots: slots, LongestJob: 2 * time.Second, FailurePause: 100 * time.Millisecond}
	q := &Queues{remote: client}
	q.Ctx, q.Stop = context.WithCancel(context.Background())
	q.Traffic, q.Idle = workqueue.New(q.Ctx, options, (*Schedule).Run), workqueue.New(q.Ctx, options, (*Schedule).Run)
	return q
}

// Wait follows Stop, and returns once no check runs.
func (q *Queues) Wait() {
	q.Traffic.Wait()
	q.Idle.Wait()
}

// ReplicaOpened counts a replica towards the node's backlog.
func (q *Queues) ReplicaOpened() { q.noteBacklog(int(q.opened.Add(1))) }

func (q *Queues) noteBacklog(size int) {
	if size == LargeBacklog {
		q.remote.Mesh.SetFlag(transport.Backlogged, true)
	}
}

// UpdateBacklogged tells the peers whether the node has a backlog. Call it once a second.
func (q *Queues) UpdateBacklogged() {
	opened, waiting := q.opened.Swap(0), q.Idle.Backlog()
	if waiting >= LargeBacklog {
		q.remote.Mesh.SetFlag(transport.Backlogged, true)
	} else if waiting == 0 && opened < LargeBacklog {
		q.remote.Mesh.SetFlag(transport.Backlogged, false)
	}
}
