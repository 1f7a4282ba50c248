// Package base holds what all the parts of one replica share: its identity, its locks, its lifetime, and the callers
// that wait for it to change.
//
// In every part, a method whose name ends in Locked needs Replica.Mu.
package base

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/replication/internal/remote"
	"millrace/replication/membership"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

var (
	// ErrNotLeader reports that this replica does not lead, or stopped leading before the outcome was known.
	ErrNotLeader = errors.New("this broker does not lead the partition")
	// ErrTimeout reports that an entry was not committed in time. It may still be.
	ErrTimeout = errors.New("not committed in time")
)

// Replica is the shared state of one replica. The fields above the locks do not change.
type Replica struct {
	Group      string
	Internal   bool // it belongs to the controller or to an internal topic
	Controller bool // it syncs each entry as it stores it
	Remote     *remote.Client
	Logger     zerolog.Logger
	Sampler    *zerolog.BurstSampler // the node's, for Sampled
	Ctx        context.Context       // ends when the replica is closed
	Cancel     context.CancelFunc
	Background sync.WaitGroup // the goroutines for which closing waits

	// The locks, in the order in which they are taken. All but Mu are held across I/O, and guard a sequence of steps.
	SwapMu    sync.Mutex // no snapshot begins while compaction replaces segments
	ProposeMu sync.Mutex // a leadership transfer holds proposals back
	DecideMu  sync.Mutex // one proposal, received append, vote or install at a time
	LifeMu    sync.Mutex // joining and leaving the group, and checkpoints
	TailMu    sync.Mutex // from choosing an entry's index to storing it
	SyncMu    sync.Mutex // from reading the synced point to putting it in the record

	// Mu guards the fields below and the state of every part, so that a role, a term and a log change in one step.
	Mu       sync.Mutex
	Joined   bool // the replica takes part in its group
	Closed   bool
	active   atomic.Bool // is written under Mu, and read without
	watchers []chan<- struct{}
}

// Self is the member that this replica is.
func (r *Replica) Self() membership.Member { return r.Remote.Self }

// Sampled is the logger for what every replica of a node may report at once, again and again.
func (r *Replica) Sampled() *zerolog.Logger { return new(r.Logger.Sample(r.Sampler)) }

// BeginProposal keeps the end of the log to the caller, until EndProposal.
func (r *Replica) BeginProposal() {
	r.ProposeMu.Lock()
	r.DecideMu.Lock()
	r.TailMu.Lock()
}

// EndProposal undoes BeginProposal.
func (r *Replica) EndProposal() {
	r.TailMu.Unlock()
	r.DecideMu.Unlock()
	r.ProposeMu.Unlock()
}

// Active reports whether anything has happened since a sync pass last found nothing to do. Periodic work skips the
// other replicas, so that an idle one costs no processor time.
func (r *Replica) Active() bool { return r.active.Load() }

// SetActiveLocked sets Active. Only a sync pass clears it.
func (r *Replica) SetActiveLocked(active bool) {
	if r.active.Load() != active {
		r.active.Store(active)
	}
}

// Leader is the node that announces the latest term of the group, or NoNode.
func (r *Replica) Leader() (membership.NodeID, transport.Announcement) {
	return r.Remote.Mesh.Leader(r.Group)
}

// Call sends another member of the group any request but an append, and waits until it answers or cancel is closed.
func (r *Replica) Call(cancel <-chan struct{}, to membership.Member, kind transport.Kind, c wire.Call) (a wire.Answer, err error) {
	c.Group = r.Group
	data, err := json.Marshal(c)
	if err == nil {
		data, err = r.Remote.Call(cancel, to, transport.Control, kind, data, vfs.Range{})
	}
	if err == nil {
		err = json.Unmarshal(data, &a)
	}
	return a, err
}

// WatchLocked has NotifyLocked signal a channel, which needs a buffer of one.
func (r *Replica) WatchLocked(wake chan<- struct{}) { r.watchers = append(r.watchers, wake) }

// Unwatch undoes one WatchLocked.
func (r *Replica) Unwatch(wake chan<- struct{}) {
	r.Mu.Lock()
	defer r.Mu.Unlock()
	if i := slices.Index(r.watchers, wake); i >= 0 {
		r.watchers = slices.Delete(r.watchers, i, i+1)
	}
}

// WatchedLocked reports whether anyone waits for the replica to change.
func (r *Replica) WatchedLocked() bool { return len(r.watchers) > 0 }

// NotifyLocked wakes the watchers, after a commit or a change of role.
func (r *Replica) NotifyLocked() {
	r.SetActiveLocked(true)
	for _, wake := range r.watchers {
		Signal(wake)
	}
}

// Await calls check after each NotifyLocked, and returns its error once it is done, or ErrTimeout when ctx ends.
func (r *Replica) Await(ctx context.Context, check func() (done bool, err error)) error {
	if done, err := check(); done {
		return err
	}
	return r.await(ctx, make(chan struct{}, 1), nil, check)
}

// waiter is what AwaitUntil reuses, since every produce may call that. A signal that is left over costs one more check.
type waiter struct {
	wake  chan struct{}
	timer *time.Timer
}

var waiters = sync.Pool{New: func() any { return &waiter{make(chan struct{}, 1), time.NewTimer(time.Hour)} }}

// AwaitUntil is Await, and gives ErrTimeout at a deadline too.
func (r *Replica) AwaitUntil(ctx context.Context, deadline time.Time, check func() (done bool, err error)) error {
	w := waiters.Get().(*waiter)
	defer waiters.Put(w)
	w.timer.Reset(time.Until(deadline))
	defer w.timer.Stop()
	return r.await(ctx, w.wake, w.timer.C, check)
}

func (r *Replica) await(ctx context.Context, wake chan struct{}, timeout <-chan time.Time, check func() (done bool, err error)) error {
	r.Mu.Lock()
	r.WatchLocked(wake)
	r.Mu.Unlock()
	defer r.Unwatch(wake)
	for {
		if done, err := check(); done {
			return err
		}
		select {
		case <-wake:
		case <-timeout:
			return ErrTimeout
		case <-ctx.Done():
			return ErrTimeout
		}
	}
}

// Signal wakes whoever waits on a channel with a buffer of one, which may be nil. It never blocks.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Sleep waits for a time, and reports false if ctx ends first.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
