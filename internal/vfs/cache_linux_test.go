//go:build !portable

package vfs

import (
	"os"
	"path/filepath"
	"testing"
)

// A hole that nobody has read has no pages, and pages that have just been written are still there.
func TestResidentTellsWrittenPagesFromHoles(t *testing.T) {
	page := int64(os.Getpagesize())
	for _, pages := range []int64{1024, 8192} { // counted, and sampled
		f, err := os.Create(filepath.Join(t.TempDir(), "segment"))
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		size := pages * page
		if _, err := f.WriteAt(make([]byte, size/4), size-size/4); err != nil {
			t.Fatal(err)
		}
		if got, err := Resident(f, size); got != size/4 || err != nil {
			t.Errorf("%d of %d bytes are resident (%v), want a quarter", got, size, err)
		}
	}
}
