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
	*progress
	version int16 // the transaction version of that EndTxn
}

// UseSyncs makes each commit from now on wait for its partitions' syncs.
func (s *State) UseSyncs(leaderEpoch LeaderEpoch) { s.leaderEpoch = leaderEpoch }

// commit decides to commit once every partition is synced. Only a request that is still waiting decides,
// since a producer that was told CONCURRENT_TRANSACTIONS may abort instead.
func (s *State) commit(t *transaction, version int16) int16 {
	if s.leaderEpoch != nil && t.syncing == nil {
		t.syncing = &syncing{newProgress(t.partitions, never), version}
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
func (s *State) SyncDone(now time.Time, sync Sync, outcome Outcome, said Epochs) Result {
	s.now = now.UnixMilli()
	t, p := s.byID[sync.TransactionalID], sync.Partition
	if t == nil || t.syncing == nil || t.syncing.pending[p] != sync.attempt {
		return Result{}
	}
	g, began := t.syncing.progress, t.leaders.epochOf(p, s.topics)
	switch {
	case outcome == Written && said.Loss > began:
		s.abortForLoss(t, sync)
	case outcome == Failed, outcome == Written && said.Leader < began: // a deposed leader may not know it yet
		g.fail(p, s.now)
	default:
		delete(g.pending, p)
		if len(g.pending) == 0 {
			s.resume(g)
		}
	}
	s.schedule(t)
	return s.takeResult()
}

// abortForLoss ends a transaction as its producer's own abort would, so that such an abort is then a repeat.
func (s *State) abortForLoss(t *transaction, sync Sync) {
	t.refusedCommit = true
	if s.end(t, prepareAbort, t.syncing.version) != 0 { // for want of a producer id
		t.syncing.fail(sync.Partition, s.now)
		return
	}
	s.result.Losses = append(s.result.Losses, sync)
}

// wrongEnd is the code for an EndTxn that contradicts how the transaction has ended. After a loss it is one on
// which clients abort and go on. They must then start their sequences again, as the partition has forgotten
// them. Under KIP-890 every abort does that. Before it, UNKNOWN_PRODUCER_ID makes a client bump its epoch.
func (t *transaction) wrongEnd(version int16) int16 {
	switch {
	case !t.refusedCommit:
		return kerr.InvalidTxnState.Code
	case version >= kip890:
		return kerr.TransactionAbortable.Code
	}
	return kerr.UnknownProducerID.Code
}
