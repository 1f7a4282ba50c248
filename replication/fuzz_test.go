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

	"millrace/log"
)

// FuzzAppend decodes any append and reply. What is taken must continue the log.
func FuzzAppend(f *testing.F) {
	f.Add(appendRequest{group: "g", term: 2, prev: mark{3, 2}}.encode(), stamped(0, 2, "a", "b"))
	f.Add(appendRequest{term: 2, prev: mark{3, 1}, side: noop(4, 2)}.encode(), []byte{})
	f.Add(appendReply{verdict: mismatched, ends: []mark{{5, 2}, {3, 1}}}.encode(), []byte{})
	f.Fuzz(func(t *testing.T, head, body []byte) {
		if reply, err := decodeAppendReply(head); err == nil {
			if again, err := decodeAppendReply(reply.encode()); err != nil || !reflect.DeepEqual(again, reply) {
				t.Fatalf("%+v comes back as %+v, %v", reply, again, err)
			}
			if shared, found := (sides{{Index: 1}, {Index: 2, Term: 1}, {Index: 5, Term: 2}}).shared(9, reply.ends); found && shared > 9 {
				t.Fatalf("%+v shares index %d", reply, shared)
			}
		}
		request, err := decodeAppendRequest(head)
		if err != nil {
			return
		}
		if again, err := decodeAppendRequest(request.encode()); err != nil || !reflect.DeepEqual(again, request) {
			t.Fatalf("%+v comes back as %+v, %v", request, again, err)
		}
		got, err := checkAppend(request, body, 0)
		if err != nil {
			return
		}
		entries := libraryEntries(request, got)
		for i, entry := range entries {
			if entry.Index != request.prev.Index+1+uint64(i) {
				t.Fatalf("entry %d is %+v", i, entry)
			}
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

// FuzzTransfer downloads any stream. A log that is accepted ends where the offer said.
func FuzzTransfer(f *testing.F) {
	batches := stamped(0, 1, "a", "b")
	o := offer{Checkpoint: checkpoint{progress: progress{Index: 4, Term: 1, End: log.Point{Offset: 2, Ordinal: 2}, Epochs: epochs{{1, 0}}}}}
	for _, sparse := range []log.Compaction{{}, {Sparse: 2}} {
		o.Compaction = sparse
		f.Add(slices.Concat(framed(o), framed(chunk{0, int64(len(batches))}), batches, framed(chunk{})))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		socket := replay{Reader: bytes.NewReader(stream)}
		o, err := readFramed[offer](socket)
		if err != nil {
			return
		}
		v := &volume{Directory: Directory{Path: t.TempDir()}}
		r := &Replica{volume: v, ctx: t.Context(), options: ReplicaOptions{durable: true}}
		if synced, err := r.download(socket, o, v.incomingPath(testGroup)); err == nil && synced.End.Offset != o.Checkpoint.End.Offset {
			t.Fatalf("took %+v for %+v", synced, o)
		}
	})
}

// FuzzState seals any JSON as a record and a checkpoint, since a fuzzer would never get past the checksum.
func FuzzState(f *testing.F) {
	stored, saved := genesis(Membership{Voters: members(1, 2, 3)}, "era")
	stored.Sides = append(stored.Sides, side{Index: 2, Term: 1, Members: &Membership{Voters: members(1)}})
	recordData, _ := json.Marshal(stored)
	checkpointData, _ := json.Marshal(saved)
	f.Add(recordData, checkpointData)
	f.Add([]byte("{}"), []byte("null"))
	seal := func(body []byte) []byte {
		return fmt.Appendf(nil, "%08x %s", crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)), body)
	}
	f.Fuzz(func(t *testing.T, recordData, checkpointData []byte) {
		stored, saved, err := decodeState(seal(recordData), seal(checkpointData))
		if err != nil {
			return
		}
		if p := latest(saved.progress, stored.Sides); p.Term < saved.Term || stored.Sides.governing(saved.Index) < 0 {
			t.Fatalf("%+v and %+v come to %+v", stored, saved, p)
		}
	})
}
