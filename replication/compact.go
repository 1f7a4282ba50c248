package replication

import (
	"errors"
	"time"

	"millrace/log"
	"millrace/log/compact"
	"millrace/protocol/batch"
)

var errBeingSent = errors.New("the log is being sent to a follower")

// compactAll takes one replica at a time, so that the node's memory for it is bounded.
func (n *Node) compactAll() {
	for {
		select {
		case <-time.After(n.options.CompactionInterval):
		case <-n.ctx.Done():
			return
		}
		for _, r := range n.replicas() {
			err := r.compact(time.Now().UnixMilli())
			if errors.Is(err, log.ErrFailed) {
				_ = r.fail(err)
			} else if err != nil && n.ctx.Err() == nil && !passing(err) {
				r.sampled.Error().Err(err).Msg("cannot compact; trying again later")
				r.DoubtFile(err)
			}
		}
	}
}

func passing(err error) bool {
	return errors.Is(err, errBeingSent) || errors.Is(err, log.ErrClosed) || errors.Is(err, log.ErrOvertaken) || errors.Is(err, log.ErrOutOfRange)
}

func (r *Replica) compact(now int64) error {
	l := r.log()
	job, aborted, err := r.planCompaction(l, now)
	if job == nil || err != nil {
		return err
	}
	began := time.Now()
	result, err := job.Run(compact.Options{
		MemoryBytes: r.node.options.CompactionBytes, Aborted: aborted,
		Proceed: func() error {
			if r.ctx.Err() != nil || r.node.ctx.Err() != nil {
				return log.ErrClosed
			}
			if r.volume.space.Low() {
				return r.volume.space.AdmitCopy(0) // it frees space, so it may use most of the floor
			}
			return nil
		},
		// A follower that got an old value from before a swap, and missed its tombstone after, would keep it.
		Swap: func(commit func() error) error {
			r.swapMu.Lock()
			defer r.swapMu.Unlock()
			r.mu.Lock()
			sending := r.mu.snapshots > 0
			r.mu.Unlock()
			if sending {
				return errBeingSent
			}
			return commit()
		},
	})
	if err == nil {
		r.logger.Info().Int64("records", result.Records).Int64("kept", result.Kept).Dur("durationMs", time.Since(began).Round(time.Millisecond)).
			Msg("compacted a partition")
	}
	return err
}

// planCompaction moves the compacted index past the pass. A follower that is behind that is then sent the whole
// log, and so cannot keep a value whose tombstone has gone.
func (r *Replica) planCompaction(l *log.Log, now int64) (job *compact.Job, aborted func(batch.Header) bool, err error) {
	r.mu.Lock()
	policy, limit := r.options.Compaction, r.compactableLocked()
	idle := policy == nil || r.mu.storageErr != nil || r.mu.snapshots > 0
	r.mu.Unlock()
	if idle {
		return nil, nil, nil
	}
	l.RollOlder(policy.MaxLag, now)
	r.mu.Lock()
	if l.Tail() != r.mu.Synced {
		r.markActive()
	}
	r.mu.Unlock()
	job = compact.Plan(l, *policy, limit, now)
	if job == nil {
		return nil, nil, nil
	}
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	if r.mu.closed || r.mu.storageErr != nil || r.log() != l {
		r.mu.Unlock()
		return nil, nil, nil
	}
	r.mu.Meta, r.mu.purged = r.mu.Meta.Since(job.End()), max(r.mu.purged, job.Expired())
	// Before their markers can go: a consumer that was told of one and met no marker would skip committed records.
	if t := r.transactions; t != nil {
		t.ForgetAborted(job.Clean())
		aborted = t.Aborted()
	}
	r.mu.Unlock()
	return job, aborted, r.fail(r.checkpoint(pass{now: now, force: true}))
}

// compactableLocked keeps below the checkpoint, or a power cut could take a key's new value after its
// old one had gone. It also spares the followers that are in sync a copy of the whole log.
func (r *Replica) compactableLocked() batch.Offset {
	limit := min(r.mu.checkpointed.End.Offset, r.mu.Synced.Start.Offset)
	if t := r.transactions; t != nil {
		limit = min(limit, t.Stable(r.mu.applied.End.Offset))
	}
	if l := r.mu.leader; l != nil {
		for _, p := range l.Followers {
			if p.InSyncReplica() {
				limit = min(limit, p.End)
			}
		}
	}
	return limit
}
