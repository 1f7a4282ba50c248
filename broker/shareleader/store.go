package shareleader

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/config/groupconf"
	"millrace/broker/partition"
	"millrace/broker/share"
	"millrace/broker/sharestate"
	"millrace/log"
	"millrace/protocol"
	"millrace/replication"
)

// loadError is why a share partition was dropped before it was loaded.
type loadError struct{ error }

func (e loadError) Unwrap() error { return e.error }

// load reads the state, or drops the share partition.
func (p *sharePartition) load() {
	defer close(p.settled)
	if p.dropped() {
		return
	}
	stored, confirmed, err := p.takeOver(p.runtime.ctx)
	if err != nil {
		p.drop(loadError{p.describeLoadFailure(err)})
		return
	}
	now, settings, status := time.Now(), p.settings(), p.replica.Status()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mu.state, p.mu.stateEpoch = share.Load(stored), stored.StateEpoch
	p.mu.confirmed, p.mu.readable = confirmed, int64(status.HighWatermark)
	p.mu.state.SetLogStart(int64(status.Start))
	p.settleLocked(now, settings)
}

// takeOver fences earlier leaders, fits the stored state to the log, and returns it with the time of its last check.
func (p *sharePartition) takeOver(ctx context.Context) (stored sharestate.State, confirmed time.Time, err error) {
	confirmed = time.Now()
	stored, err = p.runtime.Store.Read(ctx, p.key, p.epoch)
	if err != nil || stored.DataEpoch == p.epoch && stored.StartOffset >= 0 {
		return stored, confirmed, err
	}
	if stored.DataEpoch != sharestate.Unset && !sleep(ctx, lease) {
		return stored, confirmed, ctx.Err()
	}
	if stored.DataEpoch == sharestate.Unset {
		p.refreshForFirstUse(ctx)
	}
	write := sharestate.Write{Key: p.key, LeaderEpoch: p.epoch, StateEpoch: stored.StateEpoch, DataEpoch: p.epoch}
	if stored.StartOffset < 0 {
		stored.StartOffset, err = p.firstOffset(ctx, p.settings().Reset)
	} else {
		stored, write.Replace = share.Truncate(stored, p.endOfEpoch(stored.DataEpoch))
	}
	if err != nil {
		return stored, confirmed, err
	}
	write.StartOffset, write.Dead = stored.StartOffset, stored.Dead
	if write.Replace {
		write.Ranges = stored.Ranges
		p.runtime.Cluster.Logger.Warn().Str("group", p.key.Group).Stringer("share_partition", p.key).Int64("start_offset", stored.StartOffset).
			Msg("a share group's state reached past the end of the log; the records that take those offsets will be delivered")
	}
	confirmed = time.Now()
	return stored, confirmed, errors.Join(p.runtime.Store.Write(ctx, []sharestate.Write{write})()...)
}

// refreshForFirstUse lets a new group begin with the settings that it was given just before, such as share.auto.offset.reset.
func (p *sharePartition) refreshForFirstUse(ctx context.Context) {
	if p.runtime.Cluster.HasLeader(replication.ControllerGroup) {
		_ = p.refreshSettings(ctx, time.Now()) // delivery does not depend on the controller
	}
}

// endOfEpoch is the end of the records that a state written in a leader epoch can describe. If the log has lost its
// tail since, other records have taken the offsets after it.
func (p *sharePartition) endOfEpoch(epoch int32) int64 {
	if _, end := p.replica.EpochEnd(epoch); end >= 0 {
		return int64(end)
	}
	return int64(p.replica.Status().End)
}

// firstOffset applies share.auto.offset.reset.
func (p *sharePartition) firstOffset(ctx context.Context, reset groupconf.Reset) (int64, error) {
	partition.AwaitSingleReplicaWrites(ctx, p.replica)
	t, status, leads := p.leading()
	if !leads {
		return 0, errReloading
	}
	if reset.Kind == groupconf.Earliest {
		return int64(status.Start), nil
	}
	now, match := time.Now(), log.NoMatch
	status, _, err := t.Visible(p.key.Partition, status, now) // so that a new group skips no record that a delay hides
	if err == nil && reset.Kind == groupconf.ByDuration {
		match, err = p.replica.FindTime(ctx, now.Add(-reset.Duration).UnixMilli(), status.Start, status.HighWatermark)
	}
	if match == log.NoMatch {
		match.Offset = status.HighWatermark
	}
	return int64(match.Offset), partition.ReadFailure(&p.runtime.Cluster.SampledLogger, p.replica, err)
}

// describeLoadFailure keeps to the codes that the Java client expects of a partition in a ShareFetch; any other ends its poll.
func (p *sharePartition) describeLoadFailure(err error) error {
	if errors.Is(err, sharestate.ErrNotInitialized) {
		return protocol.Errorf(kerr.UnknownServerError, "share group %q has not been assigned this partition", p.key.Group)
	}
	return protocol.Errorf(kerr.NotLeaderForPartition, "cannot load the share group's state: %v", err)
}

func sleep(ctx context.Context, d time.Duration) (finished bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// writeBatch is the changes of some share partitions on their way to the store. Once it has any, it must be committed.
type writeBatch struct {
	writes  []sharestate.Write
	writers []writer
	began   time.Time
	wait    func() []error
}

type writer struct {
	p      *sharePartition
	result *error // set if the write fails; may be nil
}

// addLocked takes a share partition's changes. A write without any still proves that this node leads.
func (b *writeBatch) addLocked(p *sharePartition, result *error) {
	w := p.mu.state.Changes()
	w.Key, w.LeaderEpoch, w.StateEpoch, w.DataEpoch = p.key, p.epoch, p.mu.stateEpoch, p.epoch
	b.writes, b.writers = append(b.writes, w), append(b.writers, writer{p, result})
	p.mu.users++
}

// start begins the writes without waiting for them.
func (b *writeBatch) start(r *Runtime) {
	if b.wait == nil && len(b.writes) > 0 {
		b.began = time.Now()
		b.wait = r.Store.Write(r.ctx, b.writes)
	}
}

// commit waits for the writes, and empties the batch. A share partition whose write has failed is dropped, since its
// state may or may not be stored.
func (b *writeBatch) commit(r *Runtime) {
	if len(b.writes) == 0 {
		return
	}
	b.start(r)
	failures := b.wait()
	for i, w := range b.writers {
		var err error
		if failures != nil {
			err = failures[i]
		}
		err = w.p.finishWrite(b.began, err)
		if err != nil && w.result != nil {
			*w.result = err
		}
	}
	*b = writeBatch{}
}

// finishWrite returns the error for the client that waits for a write.
func (p *sharePartition) finishWrite(began time.Time, err error) error {
	defer p.leave()
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.dropped() { // the next load may have read the state before this write
			return errReloading
		}
		if began.After(p.mu.confirmed) {
			p.mu.confirmed = began
		}
		return nil
	}
	p.drop(errReloading)
	if errors.Is(err, sharestate.ErrFencedLeader) || errors.Is(err, sharestate.ErrFencedState) || errors.Is(err, sharestate.ErrNotInitialized) {
		return protocol.Errorf(kerr.NotLeaderForPartition, "the share partition has another leader, or its offsets were reset or deleted")
	}
	if p.runtime.ctx.Err() == nil {
		p.runtime.Cluster.SampledLogger.Warn().Err(err).Stringer("share_partition", p.key).
			Msg("cannot store a share group's state; the records in flight will be delivered again")
	}
	return protocol.Errorf(kerr.CoordinatorNotAvailable, "the acknowledgement may or may not have been stored: %v", err)
}
