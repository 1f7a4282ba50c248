package wire

import (
	"encoding/binary"
	"encoding/json"
	"io"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
)

// SnapshotHeader opens the transfer of a snapshot, which is the whole committed log. Chunks follow once the
// follower has agreed.
type SnapshotHeader struct {
	Group      string             `json:"group"`
	Term       uint64             `json:"term"`
	Replaces   raftlog.EntryID    `json:"replaces"` // where the follower's log ended when the leader decided
	First      log.Point          `json:"first"`
	Compaction log.Compaction     `json:"compaction,omitzero"`
	Checkpoint raftlog.Checkpoint `json:"checkpoint"`
}

// Chunk precedes a run of batches. An empty one ends the transfer.
type Chunk struct {
	Segment batch.Offset `json:"segment"`
	Length  int64        `json:"length"`
}

// SnapshotReply answers a SnapshotHeader, and later the last Chunk.
type SnapshotReply struct {
	Error   string        `json:"error,omitempty"`
	Damaged *batch.Offset `json:"damaged,omitempty"` // where what was sent failed its checks
}

// Frame encodes a message of a transfer, after its length.
func Frame[T SnapshotHeader | Chunk | SnapshotReply](message T) []byte {
	data := encodeJSON(message)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
}

// ReadFrame reads what Frame wrote.
func ReadFrame[T SnapshotHeader | Chunk | SnapshotReply](source io.Reader) (message T, err error) {
	var length uint32
	if err := binary.Read(source, binary.BigEndian, &length); err != nil {
		return message, err
	}
	data, err := io.ReadAll(io.LimitReader(source, int64(length)))
	if err == nil {
		err = json.Unmarshal(data, &message)
	}
	return message, err
}
