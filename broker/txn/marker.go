package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/protocol/batch"
)

// The pause before failed markers are sent again doubles between these.
const (
	minPauseMillis = 10
	maxPauseMillis = 250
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

// Outcome is what became of a Marker.
type Outcome int

// The outcomes.
const (
	Failed  Outcome = iota // or unknown; it will be sent again
	Written                // and committed
	Gone                   // the partition is known to be deleted
)

// OutcomeOf reads a partition's answer to a marker. A fenced coordinator keeps failing until it
// learns that it has lost the lead.
func OutcomeOf(code int16) Outcome {
	if code == 0 || code == kerr.InvalidProducerEpoch.Code {
		return Written
	}
	return Failed
}

// ending is the progress of a transaction's markers.
type ending struct {
	pending     map[Partition]uint64 // the attempt that is under way, or 0
	retryAt     int64
	pauseMillis int64
	waiters     []waiter // oldest first
}

func newEnding(partitions []Partition, retryAt int64) *ending {
	e := &ending{pending: make(map[Partition]uint64, len(partitions)), retryAt: retryAt}
	for _, p := range partitions {
		e.pending[p] = 0
	}
	return e
}

// sendMarkers sends those that are neither written nor under way.
func (s *State) sendMarkers(t *transaction) {
	s.attempts++
	for _, p := range t.partitions {
		if attempt, pending := t.ending.pending[p]; pending && attempt == 0 {
			t.ending.pending[p] = s.attempts
			s.result.Markers = append(s.result.Markers, Marker{
				Marker:    batch.Marker{Commit: t.state == prepareCommit, CoordinatorEpoch: s.epoch},
				Partition: p, ProducerID: t.producerID, ProducerEpoch: t.epoch, TransactionVersion: int8(t.version),
				id: t.id, attempt: s.attempts,
			})
		}
	}
}

// MarkerDone takes the outcome of a marker from an earlier Result.
func (s *State) MarkerDone(now time.Time, m Marker, outcome Outcome) Result {
	s.now = now.UnixMilli()
	t := s.byID[m.id]
	if t == nil || t.ending == nil || m.CoordinatorEpoch != s.epoch || t.ending.pending[m.Partition] != m.attempt {
		return Result{}
	}
	e := t.ending
	if outcome == Failed {
		if e.pending[m.Partition] = 0; e.retryAt == never {
			e.pauseMillis = min(max(2*e.pauseMillis, minPauseMillis), maxPauseMillis)
			e.retryAt = s.now + e.pauseMillis
			s.schedule(t)
		}
	} else if delete(e.pending, m.Partition); len(e.pending) == 0 {
		s.complete(t)
	}
	return s.takeResult()
}

// complete writes nothing: the log already holds the outcome, and the next record usually follows soon.
func (s *State) complete(t *transaction) {
	waiters, next := t.ending.waiters, t.settled()
	next.updated = s.now
	s.set(t, next)
	t.ending, t.unsaved = nil, true
	s.schedule(t)
	for _, w := range waiters {
		if w.deadline > s.now {
			s.attempt(w)
		} else {
			s.turnAway(w)
		}
	}
}

func (s *State) turnAway(w waiter) {
	s.reply(w, Refuse(w.request, s.topics, kerr.ConcurrentTransactions.Code))
}

// Committing reports whether the markers of any commit have yet to be written.
func (s *State) Committing() bool {
	for _, t := range s.byID {
		if t.state == prepareCommit {
			return true
		}
	}
	return false
}
