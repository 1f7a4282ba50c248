package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"millrace/bench/report"
	"millrace/test/rig"
)

// Render fails if the document lacks a suite's region.
func TestTheDocumentIsDrawnFromTheResults(t *testing.T) {
	dir := t.TempDir()
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		rig.Must(t, err)
		return data
	}
	for _, name := range []string{report.ResultsFile, report.DocumentFile} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), read(name), 0o600))
	}
	store, err := report.OpenStore(dir)
	rig.Must(t, err)
	for _, s := range suites {
		rig.Must(t, store.Render(s.Layout))
	}
	if diff := cmp.Diff(string(read(report.DocumentFile)), string(read(filepath.Join(dir, report.DocumentFile)))); diff != "" {
		t.Errorf("run scripts/bench.sh render (-stored +drawn):\n%s", diff)
	}
}
