package txn

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (s *State) initProducer(r *kmsg.InitProducerIDRequest) int16 {
	id, producerID, epoch := text(r.TransactionalID), r.ProducerID, r.ProducerEpoch
	if r.Version < 3 {
		producerID, epoch = none, none
	}
	switch {
	case id == "" || len(id) > math.MaxInt16 || (producerID == none) != (epoch == none):
		return kerr.InvalidRequest.Code
	case r.TransactionTimeoutMillis <= 0 || int64(r.TransactionTimeoutMillis) > s.config.MaxTimeout.Milliseconds():
		return kerr.InvalidTransactionTimeout.Code
	}
	t := s.byID[id]
	if t == nil {
		return s.create(id, r.TransactionTimeoutMillis)
	}
	if final := t.afterMarkers(); producerID != none && producerID != final.producerID && (producerID != final.previousID || epoch < lastEpoch) {
		return kerr.ProducerFenced.Code
	}
	if t.state == ongoing {
		if code := s.end(t, prepareAbort, txnV2); code != 0 {
			return code
		}
	}
	if t.prepared() {
		return kerr.ConcurrentTransactions.Code
	}
	next := t.inState(empty, s.now)
	next.timeoutMillis, next.started = r.TransactionTimeoutMillis, none
	switch {
	case epoch != none && epoch != t.epoch:
		if epoch != t.previousEpoch { // otherwise the producer missed the bump, and is told again
			return kerr.ProducerFenced.Code
		}
	case t.epoch >= lastEpoch:
		newID, ok := s.newID()
		if !ok {
			return kerr.CoordinatorLoadInProgress.Code
		}
		next.producerID, next.epoch, next.previousEpoch = newID, 0, epoch
	default:
		next.epoch, next.previousEpoch = t.epoch+1, epoch
	}
	t.refusedCommit = false
	s.save(t, next)
	return 0
}

func (s *State) create(id string, timeoutMillis int32) int16 {
	if s.config.MaxIDs > 0 && len(s.byID) >= s.config.MaxIDs {
		return kerr.PolicyViolation.Code
	}
	producerID, ok := s.newID()
	if !ok {
		return kerr.CoordinatorLoadInProgress.Code
	}
	s.save(&transaction{id: id}, status{
		producerID: producerID, previousID: producerID, nextID: none, started: none, updated: s.now,
		timeoutMillis: timeoutMillis, previousEpoch: none, state: empty,
	})
	return 0
}

func initResponse(r *kmsg.InitProducerIDRequest, code int16, t *transaction) kmsg.Response {
	if code != 0 {
		return &kmsg.InitProducerIDResponse{ErrorCode: forVersion(code, r.Version < 4), ProducerID: none, ProducerEpoch: none}
	}
	return &kmsg.InitProducerIDResponse{ProducerID: t.producerID, ProducerEpoch: t.epoch}
}
