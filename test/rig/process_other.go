//go:build !linux

package rig

import "syscall"

// processAttributes gives a broker its own process group.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}

// awaitFrozen returns at once: there is no portable way to watch a child without reaping it.
func awaitFrozen(int) {}
