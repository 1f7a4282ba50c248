package replication

import (
	"encoding/json"
	"errors"
	"slices"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
	"millrace/replication/tracker"
)

// checkpointBytesPerMilli paces the checkpoints of a large state machine. A restart only has more
// batch headers to read.
const checkpointBytesPerMilli = 100

// maxMetaEntries bounds a record's size. A follower that has missed more is sent a snapshot.
const maxMetaEntries = 64

// pass says what one pass of background work does.
type pass struct {
	now        int64
	skipSync   bool // no sync is due, so only a replica that has records to delete is checkpointed
	age        bool // apply retention by age, and expire the state machine
	release    bool // close idle files
	final      bool // store a changed state however large it is
	backlogged bool // idle replicas that have only a record to store wait until the elections are over
	force      bool // store the state even if it looks unchanged
}

// needsMaintenance spares an idle replica a goroutine in each pass.
func (r *Replica) needsMaintenance(u pass) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if u.skipSync {
		return u.age && r.expireLocked(u.now)
	}
	applied, saved := &r.mu.applied, &r.mu.checkpointed
	changed := !r.isNewLocked() && // its first vote or append stores it
		(applied.Outdates(saved) || r.log().Tail() != r.mu.Synced || r.leaderStartLocked() > saved.Start ||
			r.mu.snapshots > 0 || r.syncOnlyNeedsPassLocked())
	needed := changed || r.mu.forcePass || u.age && applied.End.Offset > 0
	r.mu.forcePass = changed // retention may take a second pass
	r.active.Store(changed || !r.mu.candidacy.LeaderlessSince().IsZero() || r.awaitsFollowerLocked())
	return needed
}

// awaitsFollowerLocked reports whether enforceMaxLag may have to drop a follower.
func (r *Replica) awaitsFollowerLocked() bool {
	last := r.viewLocked().LastIndex()
	return r.mu.leader != nil && slices.ContainsFunc(r.mu.leader.Followers, func(p *tracker.Progress) bool {
		return p.InSyncReplica() && p.Match < last
	})
}

// leaderStartLocked is where the leader's log starts, as far as this replica has applied it.
func (r *Replica) leaderStartLocked() batch.Offset {
	return min(r.mu.follower.LeaderStart, r.mu.applied.End.Offset)
}

// expireLocked applies what retention can without the disk, and reports whether there are records to delete.
// That takes a checkpoint, and so a sync: the new start must be durable before any segment goes.
func (r *Replica) expireLocked(now int64) bool {
	r.options.Machine.Expire(now) // after a restart it would expire the same again
	l, applied := r.log(), &r.mu.applied
	start := max(applied.Start, l.Expired(r.options.Retention, now, applied.End.Offset), r.leaderStartLocked())
	return start > r.mu.checkpointed.Start || l.Boundary(start) != l.Start()
}

// maintain is the replica's share of a pass.
func (r *Replica) maintain(u pass) {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	idle := r.mu.closed || r.mu.storageErr != nil
	r.mu.Unlock()
	if idle {
		return
	}
	finish, err := r.beginCheckpoint(u)
	switch {
	case err == nil:
		err = r.fail(finish())
	case errors.Is(err, log.ErrFailed):
		err = r.fail(err)
	default:
		r.sampled.Error().Err(err).Msg("cannot sync; trying again")
	}
	if err != nil {
		r.releaseIdle()
	}
}

func (r *Replica) releaseIdle() {
	if err := r.log().ReleaseIdle(); err != nil {
		r.logger.Warn().Err(err).Msg("cannot close an idle segment")
	}
}

// checkpoint syncs the log, stores the applied state and carries out retention. It needs lifeMu.
func (r *Replica) checkpoint(u pass) error {
	finish, err := r.beginCheckpoint(u)
	if err != nil {
		return err
	}
	return finish()
}

// beginCheckpoint takes the applied state before it syncs, so the checkpoint never passes the
// synced point.
func (r *Replica) beginCheckpoint(u pass) (finish func() error, err error) {
	r.mu.Lock()
	if r.uninitializedLocked() {
		r.mu.Unlock()
		return func() error { return nil }, nil
	}
	wanted := r.wantsSyncOnlyLocked()
	syncOnly := r.mu.syncOnly.BeginPass(wanted, r.integrityLocked())
	r.mu.Unlock()
	saved, encode := r.takeCheckpoint(u)
	var newer *sealedCheckpoint
	if encode != nil {
		newer = seal(raftlog.Checkpoint{Applied: saved, Machine: encode()})
	}
	r.log().Retire(saved.Start)

	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	synced, err := r.log().Sync()
	if err != nil {
		return nil, err
	}
	boundary := r.log().Boundary(min(saved.Start, synced.Start.Offset))
	r.mu.Lock()
	defer r.mu.Unlock()
	history := maxMetaEntries
	if r.membersLocked().Single() {
		history = 0 // no follower can want it, and each start would add to it
	}
	kept := r.mu.Meta.Since(boundary).Bounded(saved.Index, history)
	if r.mu.snapshots > 0 && !r.volume.space.Low() {
		kept, boundary = r.mu.Meta, log.Point{}
	}
	if newer == nil && synced == r.mu.Synced && syncOnly == r.mu.SyncOnly && boundary.Offset <= r.log().Start().Offset {
		r.mu.syncOnly.EndPass(wanted)
		return func() error { return nil }, nil
	}
	r.mu.Synced, r.mu.Meta, r.mu.SyncOnly = synced, kept, syncOnly
	if newer != nil {
		r.mu.checkpointDue = u.now + int64(len(newer.data))/checkpointBytesPerMilli
	}
	c := r.putLocked(newer)
	return func() error { return r.finishCheckpoint(c, saved, boundary, wanted) }, nil
}

// takeCheckpoint returns no encode if the stored checkpoint is to stand.
func (r *Replica) takeCheckpoint(u pass) (saved raftlog.Applied, encode func() json.RawMessage) {
	keep := r.options.Retention
	if !u.age {
		keep.Millis = -1
	}
	status := r.Status()
	expired := r.log().Expired(keep, u.now, status.HighWatermark)
	if expired > status.Start {
		r.logger.Info().Int64("from", int64(status.Start)).Int64("to", int64(expired-1)).
			Int64("retention.ms", r.options.Retention.Millis).Int64("retention.bytes", keep.Bytes).Msg("deleting records that are past their retention")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	saved = r.mu.applied
	saved.Start = max(saved.Start, expired, r.leaderStartLocked())
	saved.Epochs = saved.Epochs.Since(saved.Start)
	due := u.final || u.now >= r.mu.checkpointDue
	if u.age && r.options.Machine.Expire(u.now) || u.force ||
		due && saved.Outdates(&r.mu.checkpointed) || saved.Start != r.mu.checkpointed.Start {
		return saved, r.options.Machine.Snapshot()
	}
	return r.mu.checkpointed, nil
}

// finishCheckpoint shows clients a new start only once it is durable, and deletes only after that.
func (r *Replica) finishCheckpoint(c *statedb.Commit, saved raftlog.Applied, boundary log.Point, wantsSyncOnly bool) error {
	if err := c.Wait(); err != nil {
		return err
	}
	r.mu.Lock()
	r.mu.syncOnly.EndPass(wantsSyncOnly)
	r.mu.applied.Start = max(r.mu.applied.Start, saved.Start)
	r.mu.applied.Epochs = r.mu.applied.Epochs.Since(saved.Start)
	if r.transactions != nil {
		r.transactions.ForgetAborted(saved.Start)
	}
	r.mu.Unlock()
	if err := r.log().DeleteBefore(boundary.Offset); err != nil {
		r.logger.Warn().Err(err).Msg("cannot delete an expired segment; the next start tries again")
	}
	return nil
}
