package vfs

import "golang.org/x/sys/unix"

// blockBytes is the unit of statfs's counts. Bsize is only the best size for a transfer, and far larger on
// some FUSE and network file systems.
func blockBytes(stat *unix.Statfs_t) int64 {
	return int64(stat.Frsize) //nolint:unconvert // the type differs by architecture
}
