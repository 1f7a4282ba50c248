package replication

import (
	"millrace/log"
	"millrace/log/keyindex"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
)

// Verify has the records from an offset on checked, and repaired from another replica if they are damaged.
func (r *Replica) Verify(offset batch.Offset) { r.repairs.Verify(offset) }

// VerifyFile does the same for the segment whose path a read's error carries.
func (r *Replica) VerifyFile(err error) { r.repairs.VerifyFile(err) }

// Reader is the part of a log that reads. Only offsets below the high watermark are committed. Span does not check
// the batches: see [Replica.Read].
type Reader interface {
	Span(from batch.Offset, bounds log.Bounds) (log.Span, error)
	FindTime(timestamp int64, from, limit batch.Offset) (log.Match, error)
	FindMaxTimestamp(from, limit batch.Offset) (log.Match, error)
	EachHeaderIn(from, limit batch.Offset, visit func(batch.Header) bool) error
	SegmentStart(offset batch.Offset) log.Point
	Size() int64
	Resident() (int64, error)
	Segments() []log.Extent
	Tail() log.Extent
}

// Log gives access to the replica's local records.
func (r *Replica) Log() Reader { return r.store.Log() }

// KeySource is what a key index needs of the replica, for the committed local records of a Status.
func (r *Replica) KeySource(status Status) keyindex.Source {
	epochs := func() log.VerifyOptions { return r.repairs.Inspection(nil) }
	return keyindex.Source{Log: r.store.Log(), Start: status.LocalStart, End: status.HighWatermark, Read: r.Read, Epochs: epochs}
}

// EpochAt is the leader epoch in which a committed offset was written, or the high watermark will be.
func (r *Replica) EpochAt(offset batch.Offset) int32 {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return r.store.Applied.Epochs.At(offset)
}

// Epochs are those of the committed records.
func (r *Replica) Epochs() raftlog.Epochs {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return r.store.Applied.Epochs
}

// EpochEnd returns the last leader epoch up to the given one, and the offset at which it ended. Both
// are -1 for an epoch that has not begun.
func (r *Replica) EpochEnd(leaderEpoch int32) (int32, batch.Offset) {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return r.store.Applied.Epochs.End(leaderEpoch, r.store.Applied.LogStart(), r.store.EndLocked().Offset)
}
