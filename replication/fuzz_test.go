package replication

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net"
	"reflect"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/internal/snapshot"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
	"millrace/replication/volume"
	"millrace/replication/wire"
)

// FuzzAppend decodes any append and reply. What is taken must continue the log.
func FuzzAppend(f *testing.F) {
	f.Add(wire.AppendRequest{Group: "g", Term: 2, Prev: entryID(3, 2)}.Encode(), stamped(0, 2, "a", "b"))
	f.Add(wire.AppendRequest{Term: 2, Prev: entryID(3, 1), Meta: noop(4, 2)}.Encode(), []byte{})
	f.Add(wire.AppendReply{Result: wire.Mismatched, TermEnds: []raftlog.EntryID{entryID(5, 2), entryID(3, 1)}}.Encode(), []byte{})
	f.Fuzz(func(t *testing.T, head, body []byte) {
		if reply, err := wire.DecodeAppendReply(head); err == nil {
			if again, err := wire.DecodeAppendReply(reply.Encode()); err != nil || !reflect.DeepEqual(again, reply) {
				t.Fatalf("%+v comes back as %+v, %v", reply, again, err)
			}
			if shared, found := (raftlog.MetaEntries{{Index: 1}, {Index: 2, Term: 1}, {Index: 5, Term: 2}}).Shared(9,
				reply.TermEnds); found && shared > 9 {
				t.Fatalf("%+v shares index %d", reply, shared)
			}
		}
		request, err := wire.DecodeAppendRequest(head)
		if err != nil {
			return
		}
		if again, err := wire.DecodeAppendRequest(request.Encode()); err != nil || !bytes.Equal(again.Encode(), request.Encode()) {
			t.Fatalf("%+v comes back as %+v, %v", request, again, err)
		}
		got, err := checkAppend(request, body, 0)
		if err != nil {
			return
		}
		next := batch.Offset(0)
		for _, h := range got.headers {
			if h.BaseOffset != next || uint64(h.LeaderEpoch) != request.Prev.Term {
				t.Fatalf("took %+v at offset %d", h, next)
			}
			next = h.NextOffset()
		}
	})
}

// replay is a connection from which fixed bytes come.
type replay struct {
	net.Conn
	*bytes.Reader
}

func (r replay) Read(p []byte) (int, error) { return r.Reader.Read(p) }
func (replay) Write(p []byte) (int, error)  { return len(p), nil }

// FuzzTransfer downloads any stream. A log that is accepted ends where its header said.
func FuzzTransfer(f *testing.F) {
	batches := stamped(0, 1, "a", "b")
	o := wire.SnapshotHeader{Checkpoint: raftlog.Checkpoint{Applied: raftlog.Applied{
		Index: 4, Term: 1,
		End: log.Point{Offset: 2, Ordinal: 2}, Epochs: raftlog.Epochs{{Epoch: 1}},
	}}}
	for _, sparse := range []log.Compaction{{}, {Sparse: 2}} {
		o.Compaction = sparse
		f.Add(slices.Concat(wire.Frame(o), wire.Frame(wire.Chunk{Length: int64(len(batches))}), batches, wire.Frame(wire.Chunk{})))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		socket := replay{Reader: bytes.NewReader(stream)}
		o, err := wire.ReadFrame[wire.SnapshotHeader](socket)
		if err != nil {
			return
		}
		o.Group = ControllerGroup // which needs no free space
		v := &volume.Volume{Directory: volume.Directory{Path: t.TempDir()}}
		synced, err := snapshot.Download(t.Context(), socket, o, v, zerolog.Nop())
		if err == nil && synced.End.Offset != o.Checkpoint.End.Offset {
			t.Fatalf("took %+v for %+v", synced, o)
		}
	})
}

// FuzzState seals any JSON as a record and a checkpoint, since a fuzzer would never get past the checksum.
func FuzzState(f *testing.F) {
	stored, saved := raftlog.Bootstrap(Membership{Voters: members(1, 2, 3)}, "epoch")
	stored.Meta = append(stored.Meta, raftlog.MetaEntry{Index: 2, Term: 1, Members: &Membership{Voters: members(1)}})
	recordData, _ := json.Marshal(stored)
	checkpointData, _ := json.Marshal(saved)
	f.Add(recordData, checkpointData)
	f.Add([]byte("{}"), []byte("null"))
	seal := func(body []byte) []byte {
		return fmt.Appendf(nil, "%08x %s", crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)), body)
	}
	f.Fuzz(func(t *testing.T, recordData, checkpointData []byte) {
		stored, saved, err := statedb.DecodeReplica(seal(recordData), seal(checkpointData))
		if err != nil {
			return
		}
		if p := saved.Latest(stored.Meta); p.Term < saved.Term || stored.Meta.Floor(saved.Index) < 0 {
			t.Fatalf("%+v and %+v come to %+v", stored, saved, p)
		}
	})
}
