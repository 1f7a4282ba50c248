package replication

import (
	"errors"
	"fmt"
	"time"

	"millrace/internal/sealed"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
)

func (r *Replica) storeBatches(data []byte, now int64, headers ...batch.Header) error {
	var err error
	if r.options.controller {
		err = r.node.reserve.Retry(func() error { return r.log().Append(data, now) })
	} else {
		err = r.log().Append(data, now)
	}
	r.mu.Lock()
	if err != nil {
		headers = headers[:r.log().End().Ordinal-r.endLocked().Ordinal]
	}
	r.mu.uncommitted = append(r.mu.uncommitted, headers...)
	r.mu.markers = r.mu.markers.with(data, headers)
	r.markActive()
	r.noteTrafficLocked(now)
	r.mu.leader.wakeSenders()
	r.flushLaterLocked()
	r.mu.Unlock()
	if err != nil {
		return r.refuse(err)
	}
	if r.options.controller {
		return r.syncAndSave(func() {})
	}
	return nil
}

// refuse deals with a failed append or flush. A lone replica whose log is still sound goes on leading, since
// nobody else could serve the reads and the deletions that make room.
func (r *Replica) refuse(err error) error {
	r.mu.Lock()
	if errors.Is(err, log.ErrFailed) || !r.membersLocked().OnlyReplica(r.node.self) {
		r.mu.Unlock()
		return r.fail(err)
	}
	defer r.mu.Unlock()
	r.sampled.Error().Err(err).Msg("cannot write a batch")
	r.mu.refusal, r.mu.refusedAt = fmt.Errorf("%w: %w", ErrStorage, err), time.Now()
	return r.mu.refusal
}

// storeMeta first syncs the batches that precede the entry. Otherwise the entry could outlive them,
// and its term would let a replica that has lost records win an election.
func (r *Replica) storeMeta(entry raftlog.MetaEntry) error {
	return r.syncAndSave(func() {
		entry.Before = r.endLocked()
		if last := r.viewLocked().LastIndex(); entry.Index != last+1 || entry.Before != r.mu.Synced.End {
			panic(fmt.Sprintf("%s: meta entry %+v does not follow index %d, synced to %+v", r.options.Group, entry, last, r.mu.Synced.End))
		}
		r.mu.Meta = append(r.mu.Meta, entry)
		l := r.mu.leader
		if l == nil {
			return
		}
		r.mu.CacheEpoch = r.volume.CacheEpoch // its log is the group's, and is on its disk
		if entry.Members != nil {
			l.followMembersLocked()
		}
		l.wakeSenders()
	})
}

func (r *Replica) syncAndSave(changeLocked func()) error {
	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	synced, err := r.log().Sync()
	if err != nil {
		return r.fail(err)
	}
	return r.save(func() {
		r.mu.Synced = synced
		changeLocked()
	})
}

// sealedCheckpoint is a checkpoint ready to be stored.
type sealedCheckpoint struct {
	raftlog.Applied
	data []byte
}

func seal(c raftlog.Checkpoint) *sealedCheckpoint {
	return &sealedCheckpoint{c.Applied, sealed.Encode(c)}
}

// putLocked queues the record, and a checkpoint if there is one to go with it.
func (r *Replica) putLocked(saved *sealedCheckpoint) *statedb.Commit {
	r.markActive()
	if saved == nil && r.mu.checkpointed.Index == 0 {
		saved = seal(raftlog.Checkpoint{Applied: r.mu.applied}) // the bootstrap state
	}
	if r.options.controller {
		r.mu.Committed = r.mu.applied.Index
	}
	values := map[string][]byte{statedb.RecordKey(r.options.Group): sealed.Encode(r.mu.Record)}
	if saved != nil {
		values[statedb.CheckpointKey(r.options.Group)] = saved.data
		r.mu.checkpointed = saved.Applied
	}
	return r.node.store.Put(values)
}

// save changes the record and waits until it is durable. If that fails the change stands in memory,
// and the replica stays out of its group until it has been stored.
func (r *Replica) save(changeLocked func()) error {
	r.mu.Lock()
	changeLocked()
	if err := r.mu.storageErr; err != nil {
		r.mu.Unlock()
		return err
	}
	c := r.putLocked(nil)
	r.mu.Unlock()
	if err := c.Wait(); err != nil {
		return r.fail(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mu.unstored = false
	return nil
}
