package replication

import (
	"context"

	"millrace/protocol/batch"
)

// Receipt stands for an entry that the leader has stored.
type Receipt struct {
	Header batch.Header // as stored; the original's, for a repeat
	Repeat bool

	leader *leaderState
	index  uint64
	copies int
	onDisk bool
}

// Tail is a receipt for all that the leader has appended so far.
func (r *Replica) Tail() (Receipt, error) {
	r.beginProposal() // an append that has been admitted may be under way
	defer r.endProposal()
	return r.Acknowledged()
}

// Acknowledged is Tail without the appends that are under way, and so waits for no disk.
func (r *Replica) Acknowledged() (Receipt, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Receipt{leader: r.mu.leader, index: r.viewLocked().LastIndex()}, r.leadingLocked()
}

// Needing makes the receipt wait until so many replicas hold the entry, if that is more than a majority.
func (c Receipt) Needing(copies int) Receipt {
	c.copies = copies
	return c
}

// OnDisk makes the receipt wait until the entry is on a majority's disks, and asks for the syncs now. The followers
// must know cluster version 3. A lone replica with SkipUnreplicatedSync does not sync.
func (c Receipt) OnDisk() Receipt {
	l := c.leader
	l.r.mu.Lock()
	defer l.r.mu.Unlock()
	l.WantOnDisk(c.index)
	l.advanceLocked()
	c.onDisk = true
	return c
}

// Outcome reports whether the entry's fate is settled, and with what result, without waiting.
func (c Receipt) Outcome() (settled bool, err error) {
	l := c.leader
	l.r.mu.Lock()
	defer l.r.mu.Unlock()
	reached := l.Committed >= c.index && (!c.onDisk || l.OnDisk >= c.index)
	switch {
	case reached && (c.copies <= 1 || l.Holding(c.index) >= c.copies):
		return true, nil
	case l != l.r.mu.leader:
		return true, ErrNotLeader
	case !reached && l.syncErr != nil:
		return true, l.syncErr
	case !reached:
		return false, nil
	case l.InSyncCount() < c.copies:
		return true, ErrTooFewCopies
	}
	l.watchMatches = true
	return false, nil
}

// Wait returns nil once the entry is committed. After an error it may or may not be.
func (c Receipt) Wait(ctx context.Context) error { return c.leader.r.await(ctx, c.Outcome) }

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
