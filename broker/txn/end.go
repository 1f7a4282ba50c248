package txn

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// endTxn judges a request by the settled status, so a repeat never waits for markers. If it did, the
// older protocol could not tell it from the end of the transaction that was waiting ahead of it.
func (s *State) endTxn(r *kmsg.EndTxnRequest) int16 {
	complete := completeAbort
	if r.Commit {
		complete = completeCommit
	}
	if r.Version >= 5 {
		return s.endAndBump(r, complete)
	}
	t, code := s.current(r.TransactionalID, r.ProducerID, r.ProducerEpoch)
	switch {
	case t == nil:
		return code
	case t.state == ongoing && r.Commit:
		return s.commit(t, olderProtocol)
	case t.state == ongoing:
		return s.end(t, prepareAbort, olderProtocol)
	case t.settled().state != complete:
		return t.wrongEnd(olderProtocol)
	}
	return 0
}

func (s *State) endAndBump(r *kmsg.EndTxnRequest, complete kmsg.TransactionState) int16 {
	t, code := s.find(r.TransactionalID)
	if t == nil {
		return code
	}
	now := t.settled()
	rotated := r.ProducerID == now.previousID && r.ProducerEpoch == lastEpoch && now.epoch == 0
	repeat := (rotated || int(r.ProducerEpoch)+1 == int(now.epoch)) && now.state != empty && now.state != ongoing
	switch {
	case r.ProducerID != now.producerID && !rotated:
		return kerr.InvalidProducerIDMapping.Code
	case repeat && now.state == complete:
		return 0
	case !repeat && r.ProducerEpoch != now.epoch:
		return kerr.ProducerFenced.Code
	case repeat:
		return t.wrongEnd(kip890)
	case r.Commit && now.state != ongoing: // an abort is allowed, since a client cannot know what was added
		return kerr.InvalidTxnState.Code
	case t.prepared():
		return kerr.ConcurrentTransactions.Code
	case r.Commit:
		return s.commit(t, kip890)
	}
	return s.end(t, prepareAbort, kip890)
}

// end decides a transaction. Once the record is committed, nothing can change the outcome.
func (s *State) end(t *transaction, state kmsg.TransactionState, version int16) int16 {
	next := t.moved(state, s.now)
	next.version, next.nextID, next.leaders = version, none, leaders{}
	if t.state != ongoing {
		next.started = s.now
	}
	if version >= kip890 {
		if t.epoch >= lastEpoch {
			var ok bool
			if next.nextID, ok = s.newID(); !ok {
				return kerr.CoordinatorLoadInProgress.Code
			}
		}
		next.previousEpoch, next.epoch = t.epoch, min(t.epoch, math.MaxInt16-1)+1
	}
	syncing := t.syncing
	t.syncing = nil
	if len(next.partitions) == 0 {
		s.save(t, next.settled())
		return 0
	}
	t.ending = newProgress(next.partitions, never)
	s.save(t, next)
	s.sendMarkers(t)
	if syncing != nil {
		s.resume(syncing.progress)
	}
	return 0
}

func endResponse(r *kmsg.EndTxnRequest, code int16, t *transaction) kmsg.Response {
	if code != 0 {
		return &kmsg.EndTxnResponse{ErrorCode: forVersion(code, r.Version < 2), ProducerID: none, ProducerEpoch: none}
	}
	now := t.settled()
	return &kmsg.EndTxnResponse{ProducerID: now.producerID, ProducerEpoch: now.epoch}
}
