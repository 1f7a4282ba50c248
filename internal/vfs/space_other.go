//go:build !linux

package vfs

import "golang.org/x/sys/unix"

// blockBytes is the unit of statfs's counts.
func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }
