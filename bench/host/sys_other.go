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

// ChildAttributes are the defaults: only Linux can end a child along with its parent.
func ChildAttributes() *syscall.SysProcAttr { return nil }
