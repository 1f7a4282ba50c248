package host

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime is the user and system time of all of the process's threads, past and present.
func (p Process) CPUTime() (time.Duration, error) {
	// This is the id that clock_getcpuclockid(3) returns. The clock counts nanoseconds, where
	// /proc counts ticks of 10 ms: too coarse for a fetch that costs a few of them.
	const schedulerClock = 2
	var spent unix.Timespec
	if err := unix.ClockGettime(^int32(p)<<3|schedulerClock, &spent); err != nil {
		return 0, fmt.Errorf("read the CPU clock of process %d: %w", p, err)
	}
	return time.Duration(spent.Nano()), nil
}

// ChildAttributes end a child process when the benchmark dies.
func ChildAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// Flush writes out the dirty pages of the file system that holds dir, and waits for them.
func Flush(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))), f.Close())
}

// Evict drops the first bytes of a file from the page cache, where they have been written out.
func Evict(path string, length int64) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, length, unix.FADV_DONTNEED)), f.Close())
}
