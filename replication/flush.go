package replication

import (
	"time"

	"millrace/log"
	"millrace/log/compact"
)

// Flush asks for syncs beyond the background's. Its zero value asks for none.
type Flush struct {
	// Messages is how many unsynced records make a replica's copy count only once it is synced. With 1,
	// what is committed is on a majority of disks, and the replica is never suspect.
	Messages int64
	// After is how long a record may wait for a sync to begin.
	After time.Duration
}

// Tune changes a running replica's settings.
func (r *Replica) Tune(limits log.Limits, retention log.Retention, flush Flush) error {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.log().SetLimits(limits)
	r.mu.Lock()
	r.options.Limits, r.options.Retention, r.mu.restless = limits, retention, true
	relaxes := r.mu.Flushing && flush.Messages != 1 && !r.mu.closed
	if relaxes {
		r.mu.flush.Messages = 1
	}
	r.mu.Unlock()
	// The record must stop vouching for each acknowledgement before one goes without a sync.
	var err error
	if relaxes {
		err = r.save(func() { r.mu.Flushing = false })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mu.flush = flush
	return err
}

// CompactBy changes a running replica's policy. Nil ends compaction.
func (r *Replica) CompactBy(policy *compact.Policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.options.Compaction = policy
}

func (r *Replica) flushDueLocked() bool {
	limit := r.mu.flush.Messages
	if r.mu.Flushing {
		limit = 1
	}
	return limit > 0 && int64(r.endLocked().Offset-r.log().Flushed().Offset) >= limit
}

// flushAsLeaderLocked counts the leader's own copy once it is synced. What is appended during one
// sync shares the next.
func (r *Replica) flushAsLeaderLocked(g *reign) {
	if g.flushing {
		return
	}
	g.flushing = true
	r.reviews.Go(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for r.mu.reign == g && g.stored < g.written {
			written := g.written
			if r.flushDueLocked() {
				r.mu.Unlock()
				_, err := r.log().Flush()
				err = r.fail(err)
				if r.mu.Lock(); err != nil || r.mu.reign != g {
					break
				}
			}
			g.stored = max(g.stored, written)
			r.advanceLocked()
		}
		g.flushing = false
	})
}

// flushAsFollower runs before an acknowledgement.
func (r *Replica) flushAsFollower() {
	r.mu.Lock()
	due := r.flushDueLocked()
	r.mu.Unlock()
	if due {
		_, err := r.log().Flush()
		_ = r.fail(err) // the caller sees the trouble
	}
}

// flushLaterLocked follows an append.
func (r *Replica) flushLaterLocked() {
	if r.mu.flush.After <= 0 || r.mu.flushTimer != nil {
		return
	}
	r.mu.flushTimer = time.AfterFunc(r.mu.flush.After, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.mu.flushTimer = nil; !r.mu.closed {
			r.reviews.Go(func() { _ = r.syncAhead() }) // the background sync tries again
		}
	})
}
