package partition

import (
	"millrace/protocol/batch"
	"millrace/replication"
)

// SyncTransaction begins to put a leader's log on a majority's disks, for a producer that asks to commit.
// Each batch of that producer is either covered by the receipt, or reported by MayMissSync.
func SyncTransaction(r *replication.Replica, producerID, now int64) (replication.Receipt, error) {
	status := r.Inspect(func(m replication.StateMachine, _ []batch.Header) { tableOf(m).NoteSync(producerID, now) })
	if status.Err != nil {
		return replication.Receipt{}, status.Err
	}
	return Sync(r)
}

// Sync begins to put all that a leader has appended on a majority's disks.
func Sync(r *replication.Replica) (replication.Receipt, error) {
	tail, err := r.Tail()
	if err != nil {
		return tail, err
	}
	return tail.OnDisk(), nil
}

// MayMissSync reports whether a transactional batch that has just been appended may have come after its
// transaction's sync, and so must be synced itself before it is acknowledged. A leader does not know what its
// predecessors were asked, so that holds for every transaction that was open before it led.
func MayMissSync(r *replication.Replica, producerID int64) bool {
	var first batch.Offset
	var awaits bool
	status := r.Inspect(func(m replication.StateMachine, uncommitted []batch.Header) {
		first, awaits = tableOf(m).AwaitsSync(producerID, uncommitted)
	})
	return !awaits || r.EpochAt(first) != status.Epoch
}
