package txn

import (
	"math"
	"time"
)

const (
	never = math.MaxInt64

	// saveDelayMillis is how long the record of a complete transaction is put off, since the next transaction's makes it needless.
	saveDelayMillis = 1000
)

// schedule sets a transaction's one timer to its next deadline.
func (s *State) schedule(t *transaction) {
	switch {
	case t.ending != nil:
		s.setTimer(t, t.ending.due())
	case t.syncing != nil:
		s.setTimer(t, min(t.syncing.due(), t.timesOut()))
	case t.state == ongoing:
		s.setTimer(t, t.timesOut())
	case t.unsaved:
		s.setTimer(t, t.updated+saveDelayMillis)
	default:
		s.setTimer(t, t.updated+s.config.IDExpiration.Milliseconds())
	}
}

func (t status) timesOut() int64 { return t.started + int64(t.timeoutMillis) + 1 }

func (s *State) setTimer(t *transaction, at int64) {
	if at == never {
		s.timers.Stop(&t.timer)
	} else {
		s.timers.Set(&t.timer, time.UnixMilli(at), t.producerID, func() { s.onTimer(t) })
	}
}

func (s *State) onTimer(t *transaction) {
	switch {
	case t.ending != nil && len(t.ending.pending) == 0: // it was loaded with no partitions
		s.complete(t)
	case t.ending != nil:
		s.tickFanout(t, t.ending, s.sendMarkers)
	case t.syncing != nil && s.now < t.timesOut():
		s.tickFanout(t, t.syncing.fanout, s.sendSyncs)
	case t.state == ongoing:
		if code := s.end(t, prepareAbort, txnV2); code != 0 { // no new producer id is available yet
			s.setTimer(t, s.now+maxBackoffMillis)
		}
	case t.unsaved:
		s.save(t, t.status)
	default: // the id has expired
		s.unindex(t)
		s.result.Write(keyOf(t.id), nil)
	}
}

// NextDeadline is when Tick should next be called, which may be in the past. It needs a loaded State.
func (s *State) NextDeadline() time.Time {
	if s.timers.Len() == 0 {
		return time.UnixMilli(s.now).Add(time.Hour)
	}
	return s.timers.Next()
}

// Tick does a bounded amount of the work that is due.
func (s *State) Tick(now time.Time) Result {
	s.now = now.UnixMilli()
	s.timers.Fire(now, &s.result.Result)
	return s.takeResult()
}
