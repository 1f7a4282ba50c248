package statedb

import (
	"cmp"
	"errors"

	"millrace/internal/sealed"
	"millrace/replication/raftlog"
)

// The files in a node's own data directory.
const (
	File        = "state.db"
	ReserveFile = "reserve"
)

// OriginKey holds the cluster to which the node belongs.
const OriginKey = "origin"

// RecordKey holds a replica's raftlog.Record.
func RecordKey(group string) string { return group + "/record" }

// CheckpointKey holds a replica's raftlog.Checkpoint.
func CheckpointKey(group string) string { return group + "/checkpoint" }

// WitnessKey holds a witness's witness.State.
func WitnessKey(group string) string { return group + "/witness" }

// PutReplica queues a replica's record and checkpoint, to be written together.
func (s *DB) PutReplica(group string, stored raftlog.Record, saved raftlog.Checkpoint) *Commit {
	return s.Put(map[string][]byte{RecordKey(group): sealed.Encode(stored), CheckpointKey(group): sealed.Encode(saved)})
}

// DecodeReplica reads what PutReplica wrote.
func DecodeReplica(recordData, checkpointData []byte) (raftlog.Record, raftlog.Checkpoint, error) {
	stored, recordErr := sealed.Decode[raftlog.Record](recordData)
	saved, checkpointErr := sealed.Decode[raftlog.Checkpoint](checkpointData)
	err := cmp.Or(recordErr, checkpointErr)
	if err == nil && (len(stored.Meta) == 0 || stored.Meta[0].Index > saved.Index) {
		err = errors.New("its checkpoint lies before its Raft log")
	}
	return stored, saved, err
}
