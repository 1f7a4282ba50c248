package offline

import (
	"encoding/json"
	"slices"
	"testing"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
)

// offsetList is a state machine that notes what it is given.
type offsetList struct {
	raftlog.StateMachine
	applied []batch.Offset
}

func (m *offsetList) Apply(h batch.Header, _ int64) error {
	m.applied = append(m.applied, h.BaseOffset)
	return nil
}

func (*offsetList) Snapshot() func() json.RawMessage { return func() json.RawMessage { return nil } }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestImportTakesGapsAndUnknownEpochs(t *testing.T) {
	dir, machine := t.TempDir(), new(offsetList)
	im, err := OpenImporter(dir, membership.Member{Node: 1, Directory: "d"}, "epoch")
	must(t, err)
	defer im.Close()
	must(t, im.Partition(Import{
		Group: "t.0", Start: 3, End: 20, SegmentBytes: 150, Machine: machine,
		Batches: func(yield func(batch.Batch, error) bool) {
			for _, at := range []raftlog.Epoch{{Epoch: -1, Start: 1}, {Epoch: -1, Start: 5}, {Epoch: 4, Start: 6}, {Epoch: 9, Start: 12}} {
				b, _ := batch.Single([]byte("v"), 1)
				b.Stamp(at.Start, at.Epoch)
				if !yield(b, nil) {
					return
				}
			}
		},
	}))
	record, _ := im.store.Get(statedb.RecordKey("t.0"))
	checkpoint, _ := im.store.Get(statedb.CheckpointKey("t.0"))
	stored, saved, err := statedb.DecodeReplica(record, checkpoint)
	must(t, err)
	if !slices.Equal(machine.applied, []batch.Offset{5, 6, 12}) || stored.Term != 9 || stored.Meta[0].Before != saved.End ||
		!slices.Equal(saved.Epochs, raftlog.Epochs{{Epoch: 0, Start: 5}, {Epoch: 4, Start: 6}, {Epoch: 9, Start: 12}}) {
		t.Errorf("applied %v, and stored %+v with %+v", machine.applied, stored, saved)
	}
	l, err := log.Open(log.Options{Dir: im.dataDir.ReplicaDir("t.0"), Synced: stored.Synced, Start: saved.Start})
	must(t, err)
	defer l.Close()
	for from, end := range map[batch.Offset]batch.Offset{3: 6, 7: 13, 13: 20} {
		span, err := l.Span(from, log.Bounds{Limit: 20, AtLeastOne: true})
		if span.End.Offset != end || err != nil {
			t.Errorf("a read from %d ends at %d, want %d: %v", from, span.End.Offset, end, err)
		}
		span.Release()
	}
}
