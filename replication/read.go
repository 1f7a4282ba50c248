package replication

import (
	"errors"
	"fmt"
	"slices"

	"millrace/log"
	"millrace/protocol/batch"
)

// ErrNoSoundCopy reports damaged records that no other replica has been able to replace.
var ErrNoSoundCopy = errors.New("no other replica has a sound copy")

// Read returns batches for a consumer. Those that may have come from the disk have been checked. Damage starts a
// repair from the other replicas, and is an ErrNoSoundCopy once there is no point in asking again soon.
func (r *Replica) Read(from batch.Offset, bounds log.Bounds) (log.Span, error) {
	l := r.log()
	span, err := l.VerifiedSpan(from, bounds, func() log.Inspection { return r.inspection(nil) })
	refused, damaged := errors.AsType[*log.DamagedBatchError](err)
	if !damaged {
		return span, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A repair stops at the first damage in a segment that it cannot repair, and keeps trying that.
	stopped := r.mu.health.damage != nil && slices.ContainsFunc(r.mu.Damaged, func(at batch.Offset) bool {
		return at <= from && l.Boundary(at) == l.Boundary(from)
	})
	if !stopped {
		r.scheduleVerifyLocked(refused.From)
	}
	if stopped && !r.mu.health.needsSnapshot || r.membersLocked().OnlyVoter(r.node.self) {
		err = fmt.Errorf("%w; %w", err, ErrNoSoundCopy)
	}
	return span, err
}
