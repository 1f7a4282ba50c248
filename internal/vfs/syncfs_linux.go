//go:build !portable

package vfs

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// syncfsFileSystems are those on which syncfs is known to do what fdatasync does for every file. On FUSE it
// returns without asking the server to sync, and an overlay may lie on anything.
var syncfsFileSystems = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC,
}

// SyncfsWorks reports whether one syncfs makes every file on f's file system durable, or says that it has failed.
func SyncfsWorks(f *os.File) bool {
	var stat unix.Statfs_t
	return syncfsReportsErrors() && unix.Fstatfs(int(f.Fd()), &stat) == nil && slices.Contains(syncfsFileSystems, uint32(stat.Type))
}

// syncfsReportsErrors is true from Linux 5.8 on.
var syncfsReportsErrors = sync.OnceValue(func() bool {
	var name unix.Utsname
	if unix.Uname(&name) != nil {
		return false
	}
	parts := append(strings.SplitN(unix.ByteSliceToString(name.Release[:]), ".", 3), "")
	major, _ := strconv.Atoi(parts[0])
	minor, _ := strconv.Atoi(parts[1])
	return major > 5 || major == 5 && minor >= 8
})

func syncfs(f *os.File) error { return pathError("syncfs", f.Name(), unix.Syncfs(int(f.Fd()))) }
