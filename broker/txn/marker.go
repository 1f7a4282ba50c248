package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/protocol/batch"
)

// Marker is one attempt to end a transaction in one partition.
type Marker struct {
	batch.Marker
	Partition          Partition
	ProducerID         int64
	ProducerEpoch      int16
	TransactionVersion int8 // as in WriteTxnMarkers: from 2, the epoch is one above the transaction's

	id      string
	attempt uint64
}

// OutcomeOf converts a partition's error code for a marker. A fenced coordinator keeps failing until it
// learns that it has lost leadership.
func OutcomeOf(code int16) Outcome {
	if code == 0 || code == kerr.InvalidProducerEpoch.Code {
		return Written
	}
	return Failed
}

// sendMarkers sends the markers that are neither written nor under way.
func (s *State) sendMarkers(t *transaction) {
	s.attempts++
	for p := range t.ending.begin(t.partitions, s.attempts) {
		s.result.Markers = append(s.result.Markers, Marker{
			Marker:    batch.Marker{Commit: t.state == prepareCommit, CoordinatorEpoch: s.epoch},
			Partition: p, ProducerID: t.producerID, ProducerEpoch: t.epoch, TransactionVersion: int8(t.version),
			id: t.id, attempt: s.attempts,
		})
	}
}

// MarkerDone takes the outcome of a marker from an earlier Result.
func (s *State) MarkerDone(now time.Time, m Marker, outcome Outcome) Result {
	s.now = now.UnixMilli()
	t := s.byID[m.id]
	if t == nil || t.ending == nil || m.CoordinatorEpoch != s.epoch || t.ending.pending[m.Partition] != m.attempt {
		return Result{}
	}
	if outcome == Failed {
		t.ending.fail(m.Partition, s.now)
		s.schedule(t)
		return Result{}
	}
	delete(t.ending.pending, m.Partition)
	if len(t.ending.pending) == 0 {
		s.complete(t)
	}
	return s.takeResult()
}

// complete finishes a transaction whose markers are written. It writes no record:
// the log already holds the outcome, and the next record usually follows soon.
func (s *State) complete(t *transaction) {
	ending, next := t.ending, t.afterMarkers()
	next.updated = s.now
	s.set(t, next)
	t.ending, t.unsaved = nil, true
	s.schedule(t)
	s.resume(ending)
}

// Committing reports whether any commit has markers yet to be written, or may be decided with no further request.
func (s *State) Committing() bool {
	for _, t := range s.byID {
		if t.state == prepareCommit || t.syncing != nil && len(t.syncing.waiters) > 0 {
			return true
		}
	}
	return false
}
