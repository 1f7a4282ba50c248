//go:build linux

package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestJournalRestoresWhatAPowerCutTakesFromTheSegments(t *testing.T) {
	t.Parallel()
	const written = 30 // which takes the journal through both of its files
	disk := ownImage(t)
	c := start(t, unsynced(1, map[int]string{1: disk.Path}, "log.flush.interval.messages=1"))
	expectFormat := func(format string) {
		t.Helper()
		identity, err := os.ReadFile(filepath.Join(disk.Path, "millrace.json"))
		must(t, err)
		if !strings.Contains(string(identity), `"format": `+format) {
			t.Fatalf("the identity is %s, want format %s", identity, format)
		}
	}
	segmentBytes := func() int64 {
		t.Helper()
		paths, _ := filepath.Glob(filepath.Join(disk.Path, "partitions", "orders-0.*", "0*.log"))
		info, err := os.Stat(paths[0])
		must(t, err)
		return info.Size()
	}
	orders, sequence := c.create("orders", 1, nil), int32(0)
	writeAndCutPower := func() (acknowledgedBytes int64) {
		t.Helper()
		for range written {
			orders.expectStored(sequence)
			sequence++
		}
		acknowledgedBytes = segmentBytes()
		must(t, disk.CutPower(c.Node(1)))
		if segmentBytes() == acknowledgedBytes {
			t.Fatal("the power cut has taken nothing from the segment")
		}
		expectFormat("3")
		return acknowledgedBytes
	}

	want := writeAndCutPower()
	c.run(1)
	if segmentBytes() != want {
		t.Fatalf("after a start the segment has %d bytes of %d", segmentBytes(), want)
	}

	want = writeAndCutPower()
	if output, err := millrace(t, "log", "verify", "--data-dir", disk.Path); err != nil || segmentBytes() != want {
		t.Fatalf("after log verify the segment has %d bytes of %d: %v\n%s", segmentBytes(), want, err, output)
	}

	c.run(1)
	orders.expectStored(sequence)
	orders.expectStored(sequence + 1)
	c.stop(1)
	if files, err := filepath.Glob(filepath.Join(disk.Path, "journal.*")); err != nil || len(files) > 0 {
		t.Errorf("a clean stop has left %v, %v", files, err)
	}
	expectFormat("3") // as the cluster is at version 3
}
