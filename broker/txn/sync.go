package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Sync is one attempt to put a transaction's batches in one partition on a majority's disks.
type Sync struct {
	TransactionalID string    `json:"-"`
	Partition       Partition `json:"partition"`
	ProducerID      int64     `json:"producerId"`

	attempt uint64
}

// syncing is the progress of the syncs that come before a decision to commit. It is in no record: a new
// coordinator begins again when the producer repeats its EndTxn.
type syncing struct {
	*fanout
	version int16 // the transaction version of that EndTxn
}

// UseSyncs makes each commit from now on wait for its partitions' syncs.
func (s *State) UseSyncs(leaderEpoch LeaderEpoch) { s.leaderEpoch = leaderEpoch }

// commit decides to commit once every partition is synced. Only a request that is still waiting decides,
// since a producer that was told CONCURRENT_TRANSACTIONS may abort instead.
func (s *State) commit(t *transaction, version int16) int16 {
	if s.leaderEpoch != nil && t.syncing == nil {
		t.syncing = &syncing{newFanout(t.partitions, never), version}
		s.sendSyncs(t)
	}
	if t.syncing != nil && len(t.syncing.pending) > 0 {
		return kerr.ConcurrentTransactions.Code
	}
	return s.end(t, prepareCommit, version)
}

func (s *State) sendSyncs(t *transaction) {
	s.attempts++
	for p := range t.syncing.begin(t.partitions, s.attempts) {
		s.result.Syncs = append(s.result.Syncs, Sync{t.id, p, t.producerID, s.attempts})
	}
}

// SyncDone takes the outcome of a sync from an earlier Result and, if it is Written, the epochs of the leader.
func (s *State) SyncDone(now time.Time, sync Sync, outcome Outcome, reported Epochs) Result {
	s.now = now.UnixMilli()
	t, p := s.byID[sync.TransactionalID], sync.Partition
	if t == nil || t.syncing == nil || t.syncing.pending[p] != sync.attempt {
		return Result{}
	}
	f, began := t.syncing.fanout, t.leaderEpochs.epochOf(p, s.topics)
	switch {
	case outcome == Written && reported.Loss > began:
		s.abortForLoss(t, sync)
	case outcome == Failed, outcome == Written && reported.Leader < began: // a former leader that does not know yet
		f.fail(p, s.now)
	default:
		delete(f.pending, p)
		if len(f.pending) == 0 {
			s.resume(f)
		}
	}
	s.schedule(t)
	return s.takeResult()
}

// abortForLoss ends a transaction as its producer's own abort would, so that such an abort is then taken for a retry.
func (s *State) abortForLoss(t *transaction, sync Sync) {
	t.refusedCommit = true
	if code := s.end(t, prepareAbort, t.syncing.version); code != 0 { // no new producer id is available yet
		t.syncing.fail(sync.Partition, s.now)
		return
	}
	s.result.Losses = append(s.result.Losses, sync)
}

// conflictCode is the code for an EndTxn that contradicts how the transaction has ended. After a loss it is one on
// which clients abort and go on. They must then start their sequences again, as the partition has forgotten
// them. Under version 2 every abort does that. Under version 1, UNKNOWN_PRODUCER_ID makes a client bump its epoch.
func (t *transaction) conflictCode(version int16) int16 {
	switch {
	case !t.refusedCommit:
		return kerr.InvalidTxnState.Code
	case version >= txnV2:
		return kerr.TransactionAbortable.Code
	}
	return kerr.UnknownProducerID.Code
}
