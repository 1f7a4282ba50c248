package harness

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestDiskUseTellsTopicsApartAndSkipsHoles(t *testing.T) {
	dir := t.TempDir()
	for name, size := range map[string]int64{
		"t-1-0/0.log": 100, "t-1-1.id/07.log": 15, "t-1-1.id/09.log": 5,
		"t-1-0/0.index": 1 << 30, "t-10-0/0.log": 3,
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte{1}, 0o600), os.Truncate(path, size)); err != nil {
			t.Fatal(err)
		}
	}
	use, err := DiskUseOf(dir, "t-1")
	if err != nil || use.Segments != 3 || use.SegmentBytes != 120 || use.DeletedRecords != 7 ||
		use.AllocatedBytes == 0 || use.AllocatedBytes >= 1<<30 {
		t.Errorf("got %+v, %v", use, err)
	}
}
