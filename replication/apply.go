package replication

import (
	"slices"

	"millrace/log"
)

// applyLocked applies the entries up to a committed index.
func (r *Replica) applyLocked(committed uint64, now int64) {
	applied := &r.mu.applied
	if committed <= applied.Index || r.mu.storageErr != nil {
		return
	}
	batches := 0
	for next := r.mu.Meta.Floor(applied.Index) + 1; applied.Index < committed; applied.Index++ {
		if next < len(r.mu.Meta) && r.mu.Meta[next].Index == applied.Index+1 {
			applied.ApplyMeta(r.mu.Meta[next])
			next++
			continue
		}
		h := r.mu.uncommitted[batches]
		if err := r.applyBatchLocked(h, now); err != nil {
			_ = r.failLocked(err) // which also ends the leadership
			break
		}
		applied.End = log.Point{Offset: h.NextOffset(), Ordinal: applied.End.Ordinal + 1}
		batches++
	}
	r.mu.uncommitted = slices.Delete(r.mu.uncommitted, 0, batches)
	if len(r.mu.uncommitted) == 0 && cap(r.mu.uncommitted) > 1024 {
		r.mu.uncommitted = nil // give back what a recovery or a burst took
	}
	r.notifyLocked()
}

// Watch has wake signalled, without blocking, whenever records are committed or the replica's role
// changes, and at once if that has happened since the caller saw the given Status. Give wake a
// buffer of one.
func (r *Replica) Watch(wake chan<- struct{}, seen Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mu.watchers = append(r.mu.watchers, wake)
	if r.statusLocked() != seen {
		signal(wake)
	}
}

// Unwatch undoes one Watch.
func (r *Replica) Unwatch(wake chan<- struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.Index(r.mu.watchers, wake); i >= 0 {
		r.mu.watchers = slices.Delete(r.mu.watchers, i, i+1)
	}
}

func (r *Replica) notifyLocked() {
	r.markActive()
	for _, wake := range r.mu.watchers {
		signal(wake)
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
