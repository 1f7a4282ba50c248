package server

import "time"

// idleDeadline is when a socket's read or write fails for connections.max.idle.ms.
type idleDeadline struct{ at time.Time }

// extend keeps the deadline at least maxIdle ahead. It sets it a little further, so that most requests need not move a timer.
func (d *idleDeadline) extend(now time.Time, maxIdle time.Duration, set func(time.Time) error) error {
	const slackShare = 256
	if maxIdle <= 0 || d.at.Sub(now) >= maxIdle {
		return nil
	}
	d.at = now.Add(maxIdle).Add(maxIdle / slackShare)
	return set(d.at)
}
