//go:build !linux

package latency

import (
	"time"

	"golang.org/x/sys/unix"
)

// A Timer sleeps precisely, for one goroutine.
type Timer struct{}

// NewTimer returns a Timer, which must be closed.
func NewTimer() (*Timer, error) { return &Timer{}, nil }

func (*Timer) sleep(d time.Duration) error {
	timeout := unix.NsecToTimeval(int64(d))
	_, _ = unix.Select(0, nil, nil, nil, &timeout) // SleepUntil makes up for an interruption
	return nil
}

// Close releases the timer.
func (*Timer) Close() {}
