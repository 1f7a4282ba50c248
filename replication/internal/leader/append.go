package leader

import (
	"context"
	"errors"
	"time"

	"millrace/protocol/batch"
	"millrace/replication/internal/base"
	"millrace/replication/membership"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
)

// ErrTooFewCopies reports that an entry is committed, on fewer replicas than were asked for.
var ErrTooFewCopies = errors.New("too few replicas are in sync")

// AppendAndUnlock gives a batch its offset and epoch, releases Mu, and writes it on the caller's goroutine. It needs
// BeginProposal. If the leadership ends meanwhile, the batch is one more uncommitted entry of its term, and is in the
// log before the next vote or append is looked at.
func (l *Leader) AppendAndUnlock(data batch.Batch, h batch.Header) (Receipt, error) {
	h.BaseOffset, h.LeaderEpoch = l.Store.EndLocked().Offset, int32(l.Term)
	receipt := Receipt{Header: h, leader: l, index: l.Store.ViewLocked().LastIndex() + 1}
	l.Base.Mu.Unlock()
	data.Stamp(h.BaseOffset, h.LeaderEpoch)
	if err := l.Store.AppendBatches(data, time.Now().UnixMilli(), h); err != nil { // which wakes the senders
		return receipt, err
	}
	l.CountOwnCopy(receipt.index)
	return receipt, nil
}

// AppendMeta gives a meta entry its index and term, and stores it. A failure to store it ends the leadership.
func (l *Leader) AppendMeta(entry raftlog.MetaEntry) (Receipt, error) {
	return l.AppendMetaIf(entry, func(raftlog.View) bool { return true })
}

// AppendMetaIf is AppendMeta, but gives ErrNotLeader unless the log, as it is at the append, still calls for the entry.
func (l *Leader) AppendMetaIf(entry raftlog.MetaEntry, stillWanted func(raftlog.View) bool) (Receipt, error) {
	l.Base.BeginProposal()
	defer l.Base.EndProposal()
	l.Base.Mu.Lock()
	wanted := !l.stopped && stillWanted(l.Store.ViewLocked())
	entry.Index, entry.Term = l.Store.ViewLocked().LastIndex()+1, l.Term
	l.Base.Mu.Unlock()
	if !wanted {
		return Receipt{}, base.ErrNotLeader
	}
	return l.Receipt(entry.Index), l.storeMeta(entry)
}

func (l *Leader) storeMeta(entry raftlog.MetaEntry) error {
	err := l.Store.AppendMeta(entry)
	if err == nil {
		l.CountOwnCopy(entry.Index)
	}
	return err
}

// AppendNoOpAndUnlock releases Mu, and stores the entry that opens the term. It needs TailMu.
func (l *Leader) AppendNoOpAndUnlock() error {
	changeRule := l.Node.DurableRule.Load() && !l.Store.ViewLocked().DurableRule()
	entry := raftlog.MetaEntry{Index: l.First, Term: l.Term, PossibleLoss: l.PossibleLoss, DurableRule: changeRule}
	l.Base.Mu.Unlock()
	return l.storeMeta(entry)
}

// ChangeMembers appends the membership that follows from a change to the one at membersIndex, unless another has come first.
func (l *Leader) ChangeMembers(members membership.Membership, membersIndex uint64, change membership.Change, version uint64) {
	next, err := raftlib.ChangeMembers(l.Self, members, change)
	if err != nil {
		l.Base.Sampled().Error().Err(err).Stringer("member", change.Member).Msg("cannot change the partition's replicas")
		return
	}
	next.Version = version
	_, _ = l.AppendMetaIf(raftlog.MetaEntry{Members: &next}, func(view raftlog.View) bool { // a failure ends the leadership
		_, latest := view.MembersAt()
		return latest == membersIndex
	})
}

// Receipt stands for an entry that a leader has stored.
type Receipt struct {
	Header batch.Header // as stored; the original's, for a repeat
	Repeat bool

	leader *Leader
	index  uint64
	copies int
	onDisk bool
}

// Receipt is for the entry at an index. l may be nil, if the receipt goes with an error.
func (l *Leader) Receipt(raftIndex uint64) Receipt { return Receipt{leader: l, index: raftIndex} }

// Needing makes the receipt wait, beyond the commit, until so many replicas have written the entry. That is
// min.insync.replicas. If fewer have it and fewer are in sync, the outcome is ErrTooFewCopies.
func (c Receipt) Needing(copies int) Receipt {
	c.copies = copies
	return c
}

// OnDisk makes the receipt wait until the entry is on a majority's disks, and asks for the syncs now. The followers
// must know cluster version 3. A single replica with SkipUnreplicatedSync does not sync.
func (c Receipt) OnDisk() Receipt {
	l := c.leader
	l.Base.Mu.Lock()
	defer l.Base.Mu.Unlock()
	l.WantOnDisk(c.index)
	l.AdvanceLocked()
	c.onDisk = true
	return c
}

// Outcome reports whether Wait would return now, and with what error.
func (c Receipt) Outcome() (done bool, err error) {
	l := c.leader
	l.Base.Mu.Lock()
	defer l.Base.Mu.Unlock()
	reached := l.Committed >= c.index && (!c.onDisk || l.OnDisk >= c.index)
	switch {
	case reached && (c.copies <= 1 || l.Holding(c.index) >= c.copies):
		return true, nil
	case l.stopped:
		return true, base.ErrNotLeader
	case !reached && l.syncErr != nil:
		return true, l.syncErr
	case !reached:
		return false, nil
	case l.InSyncCount() < c.copies:
		return true, ErrTooFewCopies
	}
	l.notifyOnReply = true
	return false, nil
}

// Wait returns nil once the entry is committed. After an error it may or may not be.
func (c Receipt) Wait(ctx context.Context) error { return c.leader.Base.Await(ctx, c.Outcome) }

// WaitUntil is Wait with a deadline, at less cost than a context for it.
func (c Receipt) WaitUntil(ctx context.Context, deadline time.Time) error {
	return c.leader.Base.AwaitUntil(ctx, deadline, c.Outcome)
}
