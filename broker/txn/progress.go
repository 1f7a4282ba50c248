package txn

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"
)

// The pause before failed syncs or markers are sent again doubles between these.
const (
	minPauseMillis = 10
	maxPauseMillis = 250
)

// Outcome is what became of a Sync or a Marker.
type Outcome int

// The outcomes. Nodes send each other their numbers.
const (
	Failed  Outcome = iota // or unknown; it will be sent again
	Written                // committed, and after UseSyncs on a majority's disks
	Gone                   // the partition is known to be deleted
)

// progress follows a step that each of a transaction's partitions must take: its sync, or its marker.
type progress struct {
	pending     map[Partition]uint64 // the attempt that is under way, or 0
	retryAt     int64
	pauseMillis int64
	waiters     []waiter // oldest first
}

func newProgress(partitions []Partition, retryAt int64) *progress {
	g := &progress{pending: make(map[Partition]uint64, len(partitions)), retryAt: retryAt}
	for _, p := range partitions {
		g.pending[p] = 0
	}
	return g
}

// begin starts an attempt in the partitions that are neither done nor under way, and yields them.
func (g *progress) begin(partitions []Partition, attempt uint64) iter.Seq[Partition] {
	return func(yield func(Partition) bool) {
		for _, p := range partitions {
			if current, pending := g.pending[p]; !pending || current != 0 {
				continue
			}
			g.pending[p] = attempt
			if !yield(p) {
				return
			}
		}
	}
}

// fail has a partition tried again after a pause.
func (g *progress) fail(p Partition, now int64) {
	g.pending[p] = 0
	if g.retryAt == never {
		g.pauseMillis = min(max(2*g.pauseMillis, minPauseMillis), maxPauseMillis)
		g.retryAt = now + g.pauseMillis
	}
}

// due is when the next retry or the oldest waiter's deadline comes.
func (g *progress) due() int64 {
	if len(g.waiters) == 0 {
		return g.retryAt
	}
	return min(g.retryAt, g.waiters[0].deadline)
}

// tickProgress refuses the requests that have waited too long, and repeats what has failed.
func (s *State) tickProgress(t *transaction, g *progress, send func(*transaction)) {
	for ; len(g.waiters) > 0 && g.waiters[0].deadline <= s.now; g.waiters = g.waiters[1:] {
		s.turnAway(g.waiters[0])
	}
	if g.retryAt <= s.now {
		g.retryAt = never
		send(t)
	}
	s.schedule(t)
}

// resume serves a step's waiting requests again.
func (s *State) resume(g *progress) {
	waiters := g.waiters
	g.waiters = nil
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
