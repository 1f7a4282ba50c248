package replication

import (
	"fmt"
	"time"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
)

var errMajorityFull = fmt.Errorf("%w: %w on most of the partition's replicas; delete records or topics, or add space", ErrStorage, ErrFull)

// leadingLocked says why the replica cannot act as leader. Until its no-op is committed, a new
// leader's high watermark may be behind what clients have seen.
func (r *Replica) leadingLocked() error {
	switch {
	case r.mu.storageErr != nil:
		return r.mu.storageErr
	case r.mu.leader == nil || !r.mu.leader.Serving():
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
	if r.node.fullPeers.Load() > 0 && !essential && !r.membersLocked().Quorum(r.node.peers.HasRoom) {
		return errMajorityFull
	}
	return r.mu.refusal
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
	if leaderEpoch != AnyEpoch && uint64(leaderEpoch) != r.mu.leader.Term {
		r.mu.Unlock()
		return Receipt{}, ErrNotLeader
	}
	original, repeat, err := admit(r.options.Machine, h, r.mu.uncommitted)
	if err != nil || repeat {
		receipt := Receipt{Header: original, Repeat: true, leader: r.mu.leader}
		receipt.index = r.mu.applied.Index
		if original.BaseOffset >= r.mu.applied.End.Offset {
			receipt.index = r.viewLocked().LastIndex()
		}
		r.mu.Unlock()
		return receipt, err
	}
	return r.appendAndUnlock(data, h)
}

// admit refuses a batch for which the disk has no room or no answer, and holds one back while the disk is behind.
func (r *Replica) admit(size int64, essential bool) error {
	if disk := r.volume.Monitor.State(); disk.AppendsHang && disk.Withdrawn { // until then no client could go elsewhere
		return ErrHung
	}
	if essential {
		return r.volume.space.AdmitCopy(size)
	}
	err := r.volume.space.Admit(size)
	if err == nil {
		r.volume.disk.Pace(r.ctx.Done())
	}
	return err
}

// Trim moves the start of the log up to an offset, or to the high watermark if that is -1.
func (r *Replica) Trim(start batch.Offset) (Receipt, error) {
	r.mu.Lock()
	l, applied, err := r.mu.leader, r.mu.applied, r.leadingLocked()
	r.mu.Unlock()
	if start == -1 {
		start = applied.End.Offset
	}
	if err == nil && (start < 0 || start > applied.End.Offset) {
		err = log.ErrOutOfRange
	}
	if err != nil || start <= applied.Start {
		return Receipt{leader: l}, err
	}
	return l.appendMeta(raftlog.MetaEntry{Trim: start})
}

// appendMeta sets the entry's index and term.
func (l *leaderState) appendMeta(entry raftlog.MetaEntry) (Receipt, error) {
	return l.appendMetaIf(entry, func(raftlog.View) bool { return true })
}

func (l *leaderState) appendMetaIf(entry raftlog.MetaEntry, stillWanted func(raftlog.View) bool) (Receipt, error) {
	r := l.r
	r.beginProposal()
	defer r.endProposal()
	r.mu.Lock()
	leading := r.mu.leader == l && stillWanted(r.viewLocked())
	entry.Index, entry.Term = r.viewLocked().LastIndex()+1, l.Term
	r.mu.Unlock()
	if !leading {
		return Receipt{}, ErrNotLeader
	}
	return Receipt{leader: l, index: entry.Index}, l.stored(entry.Index, r.storeMeta(entry))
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

// appendAndUnlock writes on the caller's goroutine. If the leadership ends meanwhile, the batch is one more
// uncommitted entry of its term, and is there before the next vote or append is looked at.
func (r *Replica) appendAndUnlock(data batch.Batch, h batch.Header) (Receipt, error) {
	h.BaseOffset, h.LeaderEpoch = r.endLocked().Offset, int32(r.mu.leader.Term)
	c := Receipt{Header: h, leader: r.mu.leader, index: r.viewLocked().LastIndex() + 1}
	r.mu.Unlock()
	data.Stamp(h.BaseOffset, h.LeaderEpoch)
	return c, c.leader.stored(c.index, r.storeBatches(data, time.Now().UnixMilli(), h))
}
