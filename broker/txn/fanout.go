package txn

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"
)

// The backoff before failed syncs or markers are sent again doubles between these.
const (
	minBackoffMillis = 10
	maxBackoffMillis = 250
)

// Outcome is what became of a Sync or a Marker.
type Outcome int

// The outcomes. Their numbers are on the wire between nodes.
const (
	Failed  Outcome = iota // or unknown; it will be sent again
	Written                // committed, and after UseSyncs on a majority's disks
	Gone                   // the partition is known to be deleted
)

// fanout tracks the syncs or the markers that are sent to all of a transaction's partitions.
type fanout struct {
	pending       map[Partition]uint64 // the attempt that is under way, or 0
	retryAt       int64
	backoffMillis int64
	waiters       []waiter // oldest first
}

func newFanout(partitions []Partition, retryAt int64) *fanout {
	f := &fanout{pending: make(map[Partition]uint64, len(partitions)), retryAt: retryAt}
	for _, p := range partitions {
		f.pending[p] = 0
	}
	return f
}

// begin starts an attempt in the partitions that are neither done nor under way, and yields them.
func (f *fanout) begin(partitions []Partition, attempt uint64) iter.Seq[Partition] {
	return func(yield func(Partition) bool) {
		for _, p := range partitions {
			if current, pending := f.pending[p]; !pending || current != 0 {
				continue
			}
			f.pending[p] = attempt
			if !yield(p) {
				return
			}
		}
	}
}

// fail schedules a retry of a partition after the backoff.
func (f *fanout) fail(p Partition, now int64) {
	f.pending[p] = 0
	if f.retryAt == never {
		f.backoffMillis = min(max(2*f.backoffMillis, minBackoffMillis), maxBackoffMillis)
		f.retryAt = now + f.backoffMillis
	}
}

// due is when the next retry or the oldest waiter's deadline comes.
func (f *fanout) due() int64 {
	if len(f.waiters) == 0 {
		return f.retryAt
	}
	return min(f.retryAt, f.waiters[0].deadline)
}

// tickFanout refuses the requests that have waited too long, and sends again what has failed.
func (s *State) tickFanout(t *transaction, f *fanout, send func(*transaction)) {
	for ; len(f.waiters) > 0 && f.waiters[0].deadline <= s.now; f.waiters = f.waiters[1:] {
		s.refuseWaiter(f.waiters[0])
	}
	if f.retryAt <= s.now {
		f.retryAt = never
		send(t)
	}
	s.schedule(t)
}

// resume serves the waiting requests again.
func (s *State) resume(f *fanout) {
	waiters := f.waiters
	f.waiters = nil
	for _, w := range waiters {
		if w.deadline > s.now {
			s.attempt(w)
		} else {
			s.refuseWaiter(w)
		}
	}
}

func (s *State) refuseWaiter(w waiter) {
	s.reply(w, Refuse(w.request, s.topics, kerr.ConcurrentTransactions.Code))
}
