//go:build !linux

package host

import (
	"errors"
	"syscall"
	"time"
)

var errNeedsLinux = errors.New("the benchmark measures only on Linux")

// CPUTime fails: there is no portable way to read another process's clock.
func (Process) CPUTime() (time.Duration, error) { return 0, errNeedsLinux }

// Flush fails: there is no portable way to wait for a file system's dirty pages.
func Flush(string) error { return errNeedsLinux }

// Evict fails: there is no portable way to drop pages.
func Evict(string, int64) error { return errNeedsLinux }

// Timer sleeps as precisely as the Go runtime does.
type Timer struct{}

// NewTimer returns a timer for one goroutine.
func NewTimer() (*Timer, error) { return &Timer{}, nil }

// SleepUntil returns at once if due has passed.
func (*Timer) SleepUntil(due time.Time) error {
	time.Sleep(time.Until(due))
	return nil
}

// Close releases the timer.
func (*Timer) Close() error { return nil }

// ChildAttributes are the defaults: only Linux can end a child along with its parent.
func ChildAttributes() *syscall.SysProcAttr { return nil }
