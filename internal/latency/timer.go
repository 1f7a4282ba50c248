package latency

import (
	"context"
	"time"
)

// longestSleep bounds how long a cancellation goes unnoticed.
const longestSleep = 50 * time.Millisecond

// SleepUntil returns within microseconds of due, or with an error once ctx ends. In an idle Go program
// time.Sleep may be a millisecond late, which would count as the broker's latency.
func (t *Timer) SleepUntil(ctx context.Context, due time.Time) error {
	for wait := time.Until(due); wait > 0 && ctx.Err() == nil; wait = time.Until(due) {
		if err := t.sleep(min(wait, longestSleep)); err != nil {
			return err
		}
	}
	return ctx.Err()
}
