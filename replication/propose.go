package replication

import (
	"context"
	"time"

	"millrace/log"
	"millrace/protocol/batch"
)

// leadingLocked says why the replica cannot act as leader. Until its no-op is committed, a new
// leader's high watermark may be behind what clients have seen.
func (r *Replica) leadingLocked() error {
	switch {
	case r.mu.trouble != nil:
		return r.mu.trouble
	case r.mu.reign == nil || r.mu.engine == nil || r.mu.reign.committed < r.mu.reign.first:
		return ErrNotLeader
	}
	return nil
}

// writableLocked also spares a disk that has just refused a write.
func (r *Replica) writableLocked(essential bool) error {
	if err := r.leadingLocked(); err != nil {
		return err
	}
	if r.mu.refusal != nil && time.Since(r.mu.refusedAt) >= retryInterval {
		r.mu.refusal = nil
	}
	if r.node.fullPeers.Load() > 0 && !essential && !r.membersLocked().quorum(r.node.hasRoom) {
		return errMajorityFull
	}
	return r.mu.refusal
}

// Receipt stands for an entry that the leader has stored.
type Receipt struct {
	Header batch.Header // as stored; the original's, for a repeat
	Repeat bool

	r      *Replica
	reign  *reign
	index  uint64
	copies int
}

// Append stamps a checked batch in place and writes it to the leader's log, unless it repeats an
// earlier one. The caller may reuse data as soon as Append returns.
func (r *Replica) Append(data batch.Batch, h batch.Header) (Receipt, error) {
	return r.AppendIn(AnyEpoch, data, h, StateMachine.Admit)
}

// AnyEpoch lets AppendIn write in whichever leader epoch is current.
const AnyEpoch = -1

// Admission stands in for [StateMachine.Admit], where the decision needs more than the header.
type Admission func(machine StateMachine, h batch.Header, uncommitted []batch.Header) (original batch.Header, repeat bool, err error)

// AppendIn is Append for a batch that was decided on in one leader epoch, and must not be stored in another.
func (r *Replica) AppendIn(leaderEpoch int32, data batch.Batch, h batch.Header, admit Admission) (Receipt, error) {
	essential := r.options.Essential || h.Control() // an open transaction holds back readers and compaction
	if err := r.admit(h.Size, essential); err != nil {
		return Receipt{}, err
	}
	r.beginProposal()
	defer r.endProposal()
	r.mu.Lock()
	if err := r.writableLocked(essential); err != nil {
		r.mu.Unlock()
		return Receipt{}, err
	}
	if leaderEpoch != AnyEpoch && uint64(leaderEpoch) != r.mu.reign.term {
		r.mu.Unlock()
		return Receipt{}, ErrNotLeader
	}
	original, repeat, err := admit(r.options.Machine, h, r.mu.uncommitted)
	if err != nil || repeat {
		receipt := Receipt{Header: original, Repeat: true, r: r, reign: r.mu.reign}
		if receipt.index = r.mu.applied.Index; original.BaseOffset >= r.mu.applied.End.Offset {
			receipt.index = r.lastIndexLocked()
		}
		r.mu.Unlock()
		return receipt, err
	}
	return r.appendAndUnlock(data, h)
}

// admit refuses a batch for which the disk has no room, and holds one back while the disk is behind.
func (r *Replica) admit(size int64, essential bool) error {
	if essential {
		return r.volume.space.admitCopy(size)
	}
	err := r.volume.space.admit(size)
	if err == nil {
		r.volume.disk.Pace(r.ctx.Done())
	}
	return err
}

// Trim moves the start of the log up to an offset, or to the high watermark if that is -1.
func (r *Replica) Trim(start batch.Offset) (Receipt, error) {
	r.beginProposal()
	defer r.endProposal()
	r.mu.Lock()
	err := r.leadingLocked()
	if start == -1 {
		start = r.mu.applied.End.Offset
	}
	if err == nil && (start < 0 || start > r.mu.applied.End.Offset) {
		err = log.ErrOutOfRange
	}
	if err != nil || start <= r.mu.applied.Start {
		defer r.mu.Unlock()
		return Receipt{r: r, reign: r.mu.reign}, err
	}
	c := Receipt{r: r, reign: r.mu.reign, index: r.lastIndexLocked() + 1}
	r.mu.Unlock()
	return c, r.stored(c.reign, c.index, r.storeSide(side{Index: c.index, Term: c.reign.term, Trim: start}))
}

// beginProposal keeps the end of the log to the caller, until endProposal.
func (r *Replica) beginProposal() {
	r.proposeMu.Lock()
	r.decideMu.Lock()
	r.tailMu.Lock()
}

func (r *Replica) endProposal() {
	r.tailMu.Unlock()
	r.decideMu.Unlock()
	r.proposeMu.Unlock()
}

// appendAndUnlock writes on the caller's goroutine. If the reign ends meanwhile, the batch is one more
// uncommitted entry of its term, and is there before the next vote or append is looked at.
func (r *Replica) appendAndUnlock(data batch.Batch, h batch.Header) (Receipt, error) {
	h.BaseOffset, h.LeaderEpoch = r.endLocked().Offset, int32(r.mu.reign.term)
	c := Receipt{Header: h, r: r, reign: r.mu.reign, index: r.lastIndexLocked() + 1}
	r.mu.Unlock()
	data.Stamp(h.BaseOffset, h.LeaderEpoch)
	return c, r.stored(c.reign, c.index, r.storeBatches(data, time.Now().UnixMilli(), h))
}

// Needing makes the receipt wait until so many replicas hold the entry, if that is more than a majority.
func (c Receipt) Needing(copies int) Receipt {
	c.copies = copies
	return c
}

// Outcome reports whether the entry's fate is settled, and with what result, without waiting.
func (c Receipt) Outcome() (settled bool, err error) {
	c.r.mu.Lock()
	defer c.r.mu.Unlock()
	g := c.reign
	switch {
	case g.committed >= c.index && (c.copies <= 1 || g.holding(c.index) >= c.copies):
		return true, nil
	case g != c.r.mu.reign:
		return true, ErrNotLeader
	case g.committed < c.index:
		return false, nil
	case g.inSync() < c.copies:
		return true, ErrTooFewCopies
	}
	g.counting = true
	return false, nil
}

// Wait returns nil once the entry is committed. After an error it may or may not be.
func (c Receipt) Wait(ctx context.Context) error {
	return c.r.await(ctx, c.Outcome)
}

func (r *Replica) await(ctx context.Context, check func() (bool, error)) error {
	if settled, err := check(); settled {
		return err
	}
	wake := make(chan struct{}, 1)
	r.Watch(wake, r.Status())
	defer r.Unwatch(wake)
	for {
		if settled, err := check(); settled {
			return err
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return ErrTimeout
		}
	}
}
