package rig

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// processAttributes gives a broker its own process group, and ends it if the test binary dies.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// awaitFrozen returns once every thread of a child has stopped, or it has exited. On a busy machine
// threads run on for a while after SIGSTOP is sent.
func awaitFrozen(pid int) {
	var info unix.Siginfo
	for errors.Is(unix.Waitid(unix.P_PID, pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
}
