package txn

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// endTxn compares a request with the status after the markers, so a retry never waits for them. If it waited,
// transaction version 1 could not tell it from a request to end the next transaction.
func (s *State) endTxn(r *kmsg.EndTxnRequest) int16 {
	complete := completeAbort
	if r.Commit {
		complete = completeCommit
	}
	if r.Version >= 5 {
		return s.endTxnV2(r, complete)
	}
	t, code := s.findOwn(r.TransactionalID, r.ProducerID, r.ProducerEpoch)
	switch {
	case t == nil:
		return code
	case t.state == ongoing && r.Commit:
		return s.commit(t, txnV1)
	case t.state == ongoing:
		return s.end(t, prepareAbort, txnV1)
	case t.afterMarkers().state != complete:
		return t.conflictCode(txnV1)
	}
	return 0
}

func (s *State) endTxnV2(r *kmsg.EndTxnRequest, complete kmsg.TransactionState) int16 {
	t, code := s.find(r.TransactionalID)
	if t == nil {
		return code
	}
	final := t.afterMarkers()
	rotated := r.ProducerID == final.previousID && r.ProducerEpoch == lastEpoch && final.epoch == 0
	retry := (rotated || int(r.ProducerEpoch)+1 == int(final.epoch)) && final.state != empty && final.state != ongoing
	switch {
	case r.ProducerID != final.producerID && !rotated:
		return kerr.InvalidProducerIDMapping.Code
	case retry && final.state == complete:
		return 0
	case !retry && r.ProducerEpoch != final.epoch:
		return kerr.ProducerFenced.Code
	case retry:
		return t.conflictCode(txnV2)
	case r.Commit && final.state != ongoing: // an abort is allowed, since a client cannot know what was added
		return kerr.InvalidTxnState.Code
	case t.prepared():
		return kerr.ConcurrentTransactions.Code
	case r.Commit:
		return s.commit(t, txnV2)
	}
	return s.end(t, prepareAbort, txnV2)
}

// end decides a transaction. Once the record is committed, nothing can change the outcome.
func (s *State) end(t *transaction, state kmsg.TransactionState, version int16) int16 {
	next := t.inState(state, s.now)
	next.version, next.nextID, next.leaderEpochs = version, none, leaderEpochs{}
	if t.state != ongoing {
		next.started = s.now
	}
	if version >= txnV2 {
		if t.epoch >= lastEpoch {
			id, ok := s.newID()
			if !ok {
				return kerr.CoordinatorLoadInProgress.Code
			}
			next.nextID = id
		}
		next.previousEpoch, next.epoch = t.epoch, min(t.epoch, math.MaxInt16-1)+1
	}
	syncing := t.syncing
	t.syncing = nil
	if len(next.partitions) == 0 {
		s.save(t, next.afterMarkers())
		return 0
	}
	t.ending = newFanout(next.partitions, never)
	s.save(t, next)
	s.sendMarkers(t)
	if syncing != nil {
		s.resume(syncing.fanout)
	}
	return 0
}

func endResponse(r *kmsg.EndTxnRequest, code int16, t *transaction) kmsg.Response {
	if code != 0 {
		return &kmsg.EndTxnResponse{ErrorCode: forVersion(code, r.Version < 2), ProducerID: none, ProducerEpoch: none}
	}
	final := t.afterMarkers()
	return &kmsg.EndTxnResponse{ProducerID: final.producerID, ProducerEpoch: final.epoch}
}
