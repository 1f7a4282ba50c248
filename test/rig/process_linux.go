package rig

import "syscall"

// processAttributes gives a broker its own process group, and ends it if the test binary dies.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
