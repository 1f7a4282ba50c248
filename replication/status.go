package replication

import (
	"context"
	"errors"
	"slices"

	"millrace/log"
	"millrace/protocol/batch"
)

// Status is a replica at one moment.
type Status struct {
	Err           error // nil if the replica leads
	Following     bool  // its log has matched that of the leader of Epoch
	Epoch         int32
	Start         batch.Offset
	Stable        batch.Offset // below it, every transaction has ended
	HighWatermark batch.Offset
	End           batch.Offset // of the log, committed or not
	// LossEpoch is the latest leader epoch that began with a log that may lack committed records, or zero.
	LossEpoch int32
}

// Status describes the replica.
func (r *Replica) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.statusLocked()
}

func (r *Replica) statusLocked() Status {
	follows := r.mu.follower.Follows(r.mu.Term) && r.mu.storageErr == nil && !r.mu.closed
	start, committed := r.mu.applied.Start, r.mu.applied.End.Offset
	stable := committed
	if r.transactions != nil {
		stable = max(start, r.transactions.Stable(committed))
	}
	return Status{r.leadingLocked(), follows, int32(r.mu.Term), start, stable, committed, r.endLocked().Offset, int32(r.mu.applied.LossTerm)}
}

// Inspect shows the state machine, and the batches that it has yet to apply, as they are at the Status
// that it returns. look runs under the replica's lock, so it must be quick, and keep neither.
func (r *Replica) Inspect(look func(machine StateMachine, uncommitted []batch.Header)) Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	look(r.options.Machine, r.mu.uncommitted)
	return r.statusLocked()
}

// AwaitLeader waits until the replica leads, or has failed. For a group's only voter it also ends, with ErrNotLeader,
// on the news that the operator has forced another replica to go on without it.
func (r *Replica) AwaitLeader(ctx context.Context) error {
	alone := r.Alone()
	return r.await(ctx, func() (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		err := r.leadingLocked()
		leader, announced := r.node.mesh.Leader(r.options.Group)
		rival := announced.Term > 0 && announced.Term >= r.mu.Term && leader != r.node.self.Node
		replaced := alone && (rival || r.supersededLocked() || !r.membersLocked().OnlyVoter(r.node.self))
		return r.mu.closed || replaced || !errors.Is(err, ErrNotLeader), err
	})
}

// Alone reports whether the replica is its group's only voter, and so will lead without any help.
func (r *Replica) Alone() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.membersLocked().OnlyVoter(r.node.self)
}

// CaughtUp reports whether the group could now do without another of its members as well as it ever can.
func (r *Replica) CaughtUp() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	self, target := r.node.self, r.targetLocked()
	_, announced := r.node.mesh.Leader(r.options.Group)
	if r.mu.applied.Members.HasWitness() && slices.Contains(target.Learners, self) {
		return announced.Serving // such a group announces only the replicas that could take over
	}
	return announced.Serving && slices.Contains(announced.InSync, self.Node) && (r.mu.applied.Members.IsVoter(self) || !target.IsVoter(self))
}

// Reader is the part of a log that reads. Only offsets within a Status are committed. Span does not check
// the batches: see [Replica.Read].
type Reader interface {
	Span(from batch.Offset, bounds log.Bounds) (log.Span, error)
	FindTime(timestamp int64, from, limit batch.Offset) (log.Match, error)
	Newest(from, limit batch.Offset) (log.Match, error)
	Size() int64
	Segments() []log.Extent
}

// Log gives access to the replica's records.
func (r *Replica) Log() Reader { return r.log() }

// EpochAt is the leader epoch in which a committed offset was written, or the high watermark will be.
func (r *Replica) EpochAt(offset batch.Offset) int32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.applied.Epochs.At(offset)
}

// EpochEnd returns the last leader epoch up to the given one, and the offset at which it ended. Both
// are -1 for an epoch that has not begun.
func (r *Replica) EpochEnd(leaderEpoch int32) (int32, batch.Offset) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.applied.Epochs.End(leaderEpoch, r.mu.applied.Start, r.endLocked().Offset)
}
