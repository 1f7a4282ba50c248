package statedb

import (
	"os"
	"path/filepath"
	"testing"

	"millrace/replication/transport"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run is one run of a node's store. It returns what the node had reached by its end.
func run(t *testing.T, dir string, use func(*RunHistory)) transport.RunPosition {
	t.Helper()
	s, err := Open(filepath.Join(dir, "state.db"), &Reserve{path: filepath.Join(dir, "reserve")})
	must(t, err)
	m, err := OpenRunHistory(s)
	must(t, err)
	must(t, s.Put(map[string][]byte{"vote": {1}}).Wait())
	use(m)
	must(t, s.Close())
	return m.Position()
}

func TestOldCopyNeverOvertakesWhatWasSeen(t *testing.T) {
	dir, copied := t.TempDir(), t.TempDir()
	var early transport.RunPosition
	sameRun := run(t, dir, func(m *RunHistory) {
		early = m.Position()
		must(t, os.CopyFS(copied, os.DirFS(dir)))
		must(t, m.store.Put(map[string][]byte{"vote": {2}}).Wait())
	})
	laterRun := run(t, dir, func(*RunHistory) {})
	for range 5 {
		for path, want := range map[string]bool{dir: true, copied: false} {
			run(t, path, func(m *RunHistory) {
				if !m.Includes(early) || !m.Includes(m.Position()) || m.Includes(sameRun) != want || m.Includes(laterRun) != want {
					t.Errorf("with the runs %v, passing %v and %v should be %t", m.runs, sameRun, laterRun, want)
				}
			})
		}
	}
}

func TestRememberingAPeerIsDurableAndLeavesTheOwnPosition(t *testing.T) {
	dir, peer, heard := t.TempDir(), transport.Member{Node: 2, Directory: "d"}, transport.RunPosition{Run: "r", Count: 7}
	var before transport.RunPosition
	after := run(t, dir, func(m *RunHistory) {
		before = m.Position()
		m.NotePeer(peer, heard)
		m.Save()
	})
	run(t, dir, func(m *RunHistory) {
		m.NotePeer(peer, heard)
		if after != before || m.mu.dirty || m.PeerPositions(2)["d"] != heard {
			t.Errorf("it went from %v to %v, and recalls %v; dirty is %t", before, after, m.PeerPositions(2), m.mu.dirty)
		}
	})
}
