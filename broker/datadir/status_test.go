package datadir

import (
	"os"
	"path/filepath"
	"testing"

	"millrace/internal/vfs"
)

func TestLastStopAndCacheEpoch(t *testing.T) {
	crash := Crashed
	if vfs.CacheID(t.TempDir()) == "" {
		crash = CacheLost
	}
	for name, c := range map[string]struct {
		synced bool
		then   func(*testing.T, *Dir)
		want   Stop
	}{
		"clean stop": {true, func(*testing.T, *Dir) {}, Clean},
		"crash":      {false, func(*testing.T, *Dir) {}, crash},
		"crash after a clean stop": {true, func(t *testing.T, d *Dir) {
			must(t, open(t, d.Path).Close(false))
		}, crash},
		"crash and reboot": {false, func(t *testing.T, d *Dir) {
			must(t, d.writeStatus(status{CacheEpoch: d.CacheEpoch, Cache: "another boot"}))
		}, CacheLost},
		"crash with an unknown cache": {false, func(t *testing.T, d *Dir) {
			must(t, d.writeStatus(status{CacheEpoch: d.CacheEpoch}))
		}, CacheLost},
		"copy of a running directory": {false, func(t *testing.T, d *Dir) {
			copied := t.TempDir()
			must(t, os.CopyFS(copied, os.DirFS(d.Path)))
			must(t, os.RemoveAll(d.Path))
			must(t, os.CopyFS(d.Path, os.DirFS(copied)))
		}, CacheLost},
		"damaged status": {true, func(t *testing.T, d *Dir) {
			write(t, d.Path, statusFile, `00000000 {"era":"`+d.CacheEpoch+`","stopped":true}`)
		}, CacheLost},
		"missing status": {true, func(t *testing.T, d *Dir) {
			must(t, os.Remove(filepath.Join(d.Path, statusFile)))
		}, CacheLost},
	} {
		t.Run(name, func(t *testing.T) {
			before := open(t, t.TempDir())
			must(t, before.Join("cluster"))
			must(t, before.Close(c.synced))
			c.then(t, before)
			d := open(t, before.Path)
			defer d.Close(false)
			if d.LastStop != c.want || (d.CacheEpoch != before.CacheEpoch) != (c.want == CacheLost) {
				t.Errorf("stop %d, and era %s after %s; want stop %d", d.LastStop, d.CacheEpoch, before.CacheEpoch, c.want)
			}
		})
	}
}

func TestDirectoryWithoutAClusterHasNothingToLose(t *testing.T) {
	before := open(t, t.TempDir())
	must(t, before.Close(false))
	must(t, os.Remove(filepath.Join(before.Path, statusFile)))
	d := open(t, before.Path)
	defer d.Close(false)
	if d.LastStop != Clean {
		t.Errorf("the stop is %d", d.LastStop)
	}
}

func TestFailedSyncCountsAsALostCache(t *testing.T) {
	before := open(t, t.TempDir())
	must(t, before.Join("cluster"))
	must(t, before.MarkSyncFailed())
	must(t, before.Close(true))
	d := open(t, before.Path)
	defer d.Close(false)
	if d.LastStop != CacheLost || d.CacheEpoch == before.CacheEpoch {
		t.Errorf("stop %d, and era %s after %s", d.LastStop, d.CacheEpoch, before.CacheEpoch)
	}
}
