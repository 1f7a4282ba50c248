package vfs

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestSpaceIsCountedInFragments(t *testing.T) {
	dockerDesktop := unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096}
	if got := blockBytes(&dockerDesktop); got != 4096 {
		t.Errorf("a block counts as %d bytes, want 4096", got)
	}
}
