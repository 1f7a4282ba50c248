package follower

import (
	"testing"

	"millrace/log"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

func TestSuspicionEndsAtTheLeadersLastEntry(t *testing.T) {
	for _, c := range []struct {
		name            string
		stored          Stored
		suspect, synced bool
	}{
		{"intact and behind", Stored{Reached: 6, Synced: 6, Integrity: raftlog.Intact}, false, true},
		{"suspect at the commit index", Stored{Reached: 7, Synced: 5, Integrity: raftlog.Suspect}, true, false},
		{"suspect at the goal", Stored{Reached: 9, Synced: 5, Integrity: raftlog.Suspect}, false, false},
		{"suspect with a batch to repair", Stored{Reached: 9, Synced: 9, Integrity: raftlog.Suspect, NeedsRepair: true}, true, true},
		{"damaged and not synced", Stored{Reached: 9, Synced: 8, Integrity: raftlog.Damaged}, true, false},
		{"damaged and synced", Stored{Reached: 9, Synced: 9, Integrity: raftlog.Damaged}, false, true},
	} {
		var s State
		s.Accept(wire.AppendRequest{Term: 2, Commit: 7, Last: 9}, Stored{Reached: 5, Integrity: c.stored.Integrity})
		reply := s.Accept(wire.AppendRequest{Term: 2, Commit: 7, Last: 20}, c.stored) // the goal does not move within a term
		if reply.Suspect != c.suspect || reply.Synced != c.synced {
			t.Errorf("%s: suspect=%v synced=%v, want %v and %v", c.name, reply.Suspect, reply.Synced, c.suspect, c.synced)
		}
	}
}

// logThrough9 has applied a no-op at index 5 of term 2, which four batches follow.
var logThrough9 = raftlog.View{
	Meta: raftlog.MetaEntries{{Index: 5, Term: 2}}, Applied: &raftlog.Applied{Index: 5, Term: 2}, End: log.Point{Offset: 4, Ordinal: 4},
}

func TestHasSynced(t *testing.T) {
	for _, c := range []struct {
		name                string
		term, synced, index uint64
		want                bool
	}{
		{"on disk", 2, 9, 8, true},
		{"compacted", 2, 9, 3, true},
		{"written during the sync", 2, 8, 9, false},
		{"lost in a power cut", 2, 9, 10, false},
		{"a later term", 3, 9, 8, false},
	} {
		request := wire.Call{Term: 2, Last: raftlog.EntryID{Index: c.index, Term: 2}}
		if got := HasSynced(logThrough9, c.term, c.synced, request); got != c.want {
			t.Errorf("%s: %v, want %v", c.name, got, c.want)
		}
	}
}

func TestSnapshotDropsEntries(t *testing.T) {
	for end, want := range map[raftlog.EntryID]bool{
		{Index: 8, Term: 2}: true, {Index: 9, Term: 2}: false, {Index: 30, Term: 2}: false, {Index: 7, Term: 3}: false,
	} {
		header := wire.SnapshotHeader{Checkpoint: raftlog.Checkpoint{Applied: raftlog.Applied{Index: end.Index, Term: end.Term}}}
		if got := SnapshotDropsEntries(logThrough9, header); got != want {
			t.Errorf("a snapshot through %v: %v, want %v", end, got, want)
		}
	}
}
