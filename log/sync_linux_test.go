//go:build !portable

package log

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"millrace/internal/vfs"
)

// mountRamfs stands in for FUSE: syncfs succeeds on it, and is not known to do anything.
func mountRamfs(t *testing.T) string {
	dir := t.TempDir()
	if err := unix.Mount("none", dir, "ramfs", 0, ""); err != nil {
		fmt.Fprintf(os.Stderr, "SKIPPING %s: %v\n", t.Name(), err)
		t.Skip(err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(dir, 0)) })
	return dir
}

func expectOwnSyncs(t *testing.T, action func(), paths ...string) {
	t.Helper()
	var synced []string
	undo := vfs.Interpose(func(c vfs.Change, do func() error) error {
		if c.Verb == vfs.OpSync {
			synced = append(synced, filepath.Clean(c.Path))
		}
		return do()
	})
	defer undo()
	action()
	for _, path := range paths {
		if !slices.Contains(synced, path) {
			t.Errorf("%s was not synced, only %v", path, synced)
		}
	}
}

func TestSyncfsStandsInOnlyWhereItWorks(t *testing.T) {
	for name, dataDir := range map[string]func(*testing.T) string{
		"an unknown file system": mountRamfs,
		"a partition on another disk": func(t *testing.T) string {
			dir := t.TempDir()
			must(t, os.Symlink(mountRamfs(t), filepath.Join(dir, "partition")))
			return dir
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := idleDisk(t, dataDir(t), Tuning{SyncAllAbove: 1})
			d.syncing.Add(1) // as if another log were syncing
			f := d.log("partition", mib)
			f.fill(1)
			expectOwnSyncs(t, f.sync, f.path(0, logSuffix), f.dir)
		})
	}
}

func TestSyncAllReachesEveryFileOfAnUnknownFileSystem(t *testing.T) {
	d := idleDisk(t, mountRamfs(t), Tuning{})
	f := d.log("partition", mib)
	f.fill(1)
	expectOwnSyncs(t, func() { must(t, vfs.SyncAll(d.dir)) }, f.path(0, logSuffix), f.dir, d.dir.Name())
}
