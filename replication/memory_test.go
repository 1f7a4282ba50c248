package replication

import (
	"os"
	"path/filepath"
	"testing"

	"millrace/replication/transport"
)

// runMemory is one run of a node's store. It returns what the node had reached by its end.
func runMemory(t *testing.T, dir string, use func(*memory)) transport.Milestone {
	t.Helper()
	s, err := openStore(filepath.Join(dir, stateFile), &reserve{path: filepath.Join(dir, reserveFile)})
	must(t, err)
	m, err := openMemory(s)
	must(t, err)
	must(t, s.put(map[string][]byte{"vote": {1}}).wait())
	use(m)
	must(t, s.close())
	return m.Reached()
}

func TestOldCopyNeverOvertakesWhatWasSeen(t *testing.T) {
	dir, copied := t.TempDir(), t.TempDir()
	var early transport.Milestone
	sameRun := runMemory(t, dir, func(m *memory) {
		early = m.Reached()
		must(t, os.CopyFS(copied, os.DirFS(dir)))
		must(t, m.store.put(map[string][]byte{"vote": {2}}).wait())
	})
	laterRun := runMemory(t, dir, func(*memory) {})
	for range 5 {
		for path, want := range map[string]bool{dir: true, copied: false} {
			runMemory(t, path, func(m *memory) {
				if !m.Passed(early) || !m.Passed(m.Reached()) || m.Passed(sameRun) != want || m.Passed(laterRun) != want {
					t.Errorf("with the runs %v, passing %v and %v should be %t", m.runs, sameRun, laterRun, want)
				}
			})
		}
	}
}

func TestRememberingAPeerIsDurableAndNoNews(t *testing.T) {
	dir, peer, heard := t.TempDir(), Member{Node: 2, Directory: "d"}, transport.Milestone{Run: "r", Count: 7}
	var before transport.Milestone
	after := runMemory(t, dir, func(m *memory) {
		before = m.Reached()
		m.Hear(peer, heard)
		m.save()
	})
	runMemory(t, dir, func(m *memory) {
		if m.Hear(peer, heard); after != before || m.mu.dirty || m.Recall(2)["d"] != heard {
			t.Errorf("it went from %v to %v, and recalls %v; dirty is %t", before, after, m.Recall(2), m.mu.dirty)
		}
	})
}
