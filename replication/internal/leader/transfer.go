package leader

import (
	"context"
	"errors"
	"sync"
	"time"

	"millrace/replication/internal/base"
	"millrace/replication/internal/remote"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/wire"
)

// ErrNoTransferee reports that the replica that should lead is down, behind, stopping or out of space.
var ErrNoTransferee = errors.New("no replica that could take over is in sync")

// TransferTimeout bounds how long a change of leader holds producers up.
const TransferTimeout = 2 * time.Second

// Transfer stops proposals, lets a follower catch up, and has it campaign. It returns once the new leader serves, so
// that the producers who were held up can be told where to go.
func (l *Leader) Transfer(ctx context.Context, transferee *tracker.Progress) error {
	b := l.Base
	b.Mu.Lock()
	unsynced := l.Checks.HasTrafficLocked() || l.Store.Log().Tail() != l.Store.Log().Synced()
	b.Mu.Unlock()
	if unsynced { // the election will sync every log, so most of that is done while producers still go on
		l.syncGroup(ctx)
		l.syncGroup(ctx) // what came during the first
	}
	b.ProposeMu.Lock()
	defer b.ProposeMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, TransferTimeout)
	defer cancel()
	var last raftlog.EntryID
	err := b.Await(ctx, func() (bool, error) {
		b.Mu.Lock()
		defer b.Mu.Unlock()
		last, l.notifyOnReply = l.Store.ViewLocked().Last(), true
		if l.stopped {
			return true, base.ErrNotLeader
		}
		return transferee.Match == last.Index && l.Committed == last.Index, nil
	})
	if err != nil {
		return err
	}
	a, err := b.Call(ctx.Done(), transferee.Member, remote.KindTransferLeadership, wire.Call{Term: l.Term, Last: last})
	if err != nil || !a.Granted {
		return errors.Join(ErrNoTransferee, err)
	}
	return b.Await(ctx, func() (bool, error) {
		_, announced := b.Leader()
		return announced.Term > l.Term && announced.Serving, nil
	})
}

// syncGroup syncs the in-sync replicas. It only saves time, so it ignores errors.
func (l *Leader) syncGroup(ctx context.Context) {
	var all sync.WaitGroup
	l.Base.Mu.Lock()
	for _, f := range l.Followers {
		if f.InSyncReplica() {
			all.Go(func() { _, _ = l.Base.Call(ctx.Done(), f.Member, remote.KindSyncAhead, wire.Call{}) })
		}
	}
	l.Base.Mu.Unlock()
	_ = l.Store.SyncAhead()
	all.Wait()
}
