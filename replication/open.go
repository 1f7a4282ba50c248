package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/follower"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
)

func openReplica(n *Node, options ReplicaOptions) (*Replica, error) {
	r := &Replica{node: n, options: options, logger: options.Logger, sampled: options.Logger.Sample(n.sampled)}
	r.transactions, _ = options.Machine.(Transactions)
	if n.hungCalls.has(options.Group) {
		return nil, ErrHung
	}
	stored, saved, found, err := n.load(options)
	if err == nil {
		r.mu.unstored = !found
		err = r.locate(&stored, &saved)
	}
	if err != nil {
		return nil, err
	}
	stored.Restart(r.volume.CacheEpoch)
	var openErr error // is read only once openLog has returned
	err = n.hungCalls.run(r.volume, options.Group, func() { openErr = r.openLog(stored, saved) }, func() {
		r.releaseMachine()
		if openErr == nil {
			_ = r.log().Close() // nothing was appended
		}
	})
	if err != nil {
		r.volume.replicas.Add(-1)
		return nil, err
	}
	if openErr != nil {
		r.volume.replicas.Add(-1)
		r.releaseMachine()
		return nil, openErr
	}
	r.mu.health.toVerify = slices.Clone(r.mu.Damaged)
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.mu.flush, r.mu.usedAt = options.Flush, r.log().Tail().LastAppend
	// A new replica has acknowledged nothing, so it needs no sync pass. Peers that seem down may only be starting.
	if r.isNewLocked() && (options.Flush.Messages == 1 || r.membersLocked().OnlyVoter(n.self)) {
		r.mu.SyncOnly = r.wantsSyncOnlyLocked()
	}
	if r.log().End() == stored.Synced.End {
		r.mu.suspendedTerm = r.mu.ResumableTerm
	}
	r.mu.syncOnly = follower.NewSyncOnly(r.mu.Record)
	return r, nil
}

func (r *Replica) openLog(stored raftlog.Record, saved raftlog.Checkpoint) error {
	err := r.recover(stored, saved, r.volume.CacheLost)
	_, damaged := errors.AsType[*log.CorruptError](err)
	switch {
	case !damaged:
		return err
	case saved.Latest(stored.Meta).Members.OnlyVoter(r.node.self):
		return fmt.Errorf("%w; see millrace log repair", err)
	}
	return r.quarantine(stored, err)
}

// isNewLocked reports whether the replica has yet to take part in its group.
func (r *Replica) isNewLocked() bool { return r.mu.Term == 0 || r.mu.unstored }

// load returns a group's stored state, or its bootstrap state if this node has never taken part in it.
func (n *Node) load(options ReplicaOptions) (stored raftlog.Record, saved raftlog.Checkpoint, found bool, err error) {
	group := options.Group
	recordData, recordErr := n.store.Get(statedb.RecordKey(group))
	checkpointData, checkpointErr := n.store.Get(statedb.CheckpointKey(group))
	err = errors.Join(recordErr, checkpointErr)
	switch {
	case err != nil:
	case recordData == nil && group == ControllerGroup && n.options.Used:
		err = errors.New("it is not there")
	case recordData != nil || checkpointData != nil:
		found = true
		stored, saved, err = statedb.DecodeReplica(recordData, checkpointData)
	case options.FirstLeads && len(options.Founders.Voters) > 0:
		stored, saved = raftlog.BootstrapLed(options.Founders, n.self, n.options.CacheEpoch)
	default:
		stored, saved = raftlog.Bootstrap(options.Founders, n.options.CacheEpoch)
	}
	if err != nil {
		err = fmt.Errorf("read the replica's state from %s: %w; %s", n.store.Path(), err, statedb.Hint(err))
	}
	return stored, saved, found, err
}

// recover opens the segments, and joins the stored state to them.
func (r *Replica) recover(stored raftlog.Record, saved raftlog.Checkpoint, reread bool) (err error) {
	l, err := log.Open(log.Options{
		Dir: r.volume.ReplicaDir(r.options.Group), Disk: r.volume.disk, Limits: r.options.Limits, Synced: stored.Synced, Start: saved.Start,
		Reread: reread, Logger: r.logger,
		OnDamage: func() error {
			stored.MarkDamaged()
			return r.node.store.PutReplica(r.options.Group, stored, saved).Wait()
		},
	})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.Close())
		}
	}()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files.Store(l)
	shared := !saved.Latest(stored.Meta).Members.OnlyVoter(r.node.self)
	if tail := l.Tail(); uint64(tail.LastEpoch) > stored.Meta.Last().Term || r.mu.unstored && tail.LastEpoch > 0 {
		if shared {
			return &log.CorruptError{Path: log.SegmentPath(r.volume.ReplicaDir(r.options.Group), tail.Start.Offset), Position: tail.Size, Err: errors.New("it ends in an unknown leader epoch")}
		}
		return fmt.Errorf("%s holds records of leader epoch %d, of which %s knows nothing; restore both from the same backup",
			r.volume.ReplicaDir(r.options.Group), tail.LastEpoch, r.node.store.Path())
	}
	if stored.Term > 0 && !r.mu.unstored {
		r.mu.checkpointed = saved.Applied
	}
	first := l.Start()
	if first.Offset > saved.Start && shared { // as leader it would have the others follow suit
		return &log.CorruptError{Path: log.SegmentPath(r.volume.ReplicaDir(r.options.Group), saved.Start), Err: errors.New("the oldest segments are missing")}
	}
	if first.Offset > saved.Start {
		r.logger.Error().Int64("from", int64(saved.Start)).Int64("to", int64(first.Offset-1)).
			Msg("records are gone: their segment files were removed from outside; serving the rest")
		saved.Start = first.Offset
	}
	stored.Meta = stored.Meta.Since(first)
	r.mu.Record, r.mu.applied, r.mu.uncommitted = stored, saved.Applied, nil
	err = l.EachHeader(saved.End.Ordinal, func(h batch.Header) bool {
		r.mu.uncommitted = append(r.mu.uncommitted, h)
		return true
	})
	if err == nil {
		r.mu.markers, err = readMarkers(l, r.mu.uncommitted)
	}
	if err == nil && r.options.controller {
		err = checkUnapplied(l, stored, saved.Applied)
	}
	if err != nil {
		return err
	}
	return r.options.Machine.Restore(saved.Machine)
}
