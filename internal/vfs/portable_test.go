//go:build !linux || portable

package vfs

import "testing"

// Any other answer would let a replica trust bytes that were never synced.
func TestCacheIDIsUnknown(t *testing.T) {
	if id := CacheID(t.TempDir()); id != "" {
		t.Errorf("got %q", id)
	}
}
