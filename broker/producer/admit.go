package producer

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/protocol"
	"millrace/protocol/batch"
)

// Verifications that no batch follows are forgotten after a time, or when there are too many.
const (
	verificationMillis = 5 * 60 * 1000
	maxVerifications   = 1 << 14
)

// verification is the state of a producer whose first write to a transaction is being checked.
type verification struct {
	guard    Guard
	order    uint64
	lastSeen int64
	lowest   int32 // if the batch with this sequence has to be sent again, no later one may pass it
	epoch    int16
	isTxnV2  bool // it began under transaction version 2, where a producer's first sequence is 0
	sawTxnV1 bool // transaction version 1 has asked in this epoch, so any marker invalidates the guard

	// Where the uncommitted batches ended when it began. Those do not affect it.
	from        batch.Offset
	leaderEpoch int32
}

// endedBy reports whether one of the producer's batches opens the transaction or invalidates the guard.
func (v verification) endedBy(h batch.Header) bool {
	earlier := h.LeaderEpoch <= v.leaderEpoch && h.BaseOffset < v.from
	// Under version 2 the last transaction's marker has this one's epoch, and often has yet to arrive.
	previous := h.Control() && !v.sawTxnV1 && h.ProducerEpoch == v.epoch
	return h.Transactional() && !earlier && !previous
}

// verification returns a producer's verification, unless an uncommitted batch ends it.
func (t *Table) verification(producerID int64, uncommitted []batch.Header) (verification, bool) {
	v, ok := t.verifying[producerID]
	if !ok || slices.ContainsFunc(uncommitted, func(h batch.Header) bool { return h.ProducerID == producerID && v.endedBy(h) }) {
		return verification{}, false
	}
	return v, true
}

// Guard is Kafka's verification guard. It is valid until a marker or the transaction's first batch is appended.
type Guard struct{ token uint64 }

// Needed reports whether the batch would open a transaction, so that the coordinator must be asked.
func (g Guard) Needed() bool { return g.token != 0 }

// projected returns h's producer as it will be after the uncommitted batches. It may use spare.
func (t *Table) projected(h batch.Header, uncommitted []batch.Header, spare *[maxCached - 1]cachedBatch) (e entry, known bool) {
	e = newEntry(h.ProducerID, h.ProducerEpoch)
	if slot := t.producers.slots[h.ProducerID]; slot != noSlot {
		e, known = *t.producers.at(slot), true
		if e.older != nil {
			*spare = *e.older
		}
	}
	e.older = spare
	for i := range uncommitted {
		if uncommitted[i].ProducerID == h.ProducerID {
			e.apply(uncommitted[i])
			known = true
		}
	}
	return e, known
}

func (e *entry) opens(h batch.Header) bool {
	return h.Transactional() && (!e.open() || e.epoch != h.ProducerEpoch)
}

func (e *entry) checkEpoch(h batch.Header) error {
	if h.ProducerEpoch >= e.epoch {
		return nil
	}
	return protocol.Errorf(kerr.InvalidProducerEpoch, "producer %d has epoch %d, and its latest is %d", h.ProducerID, h.ProducerEpoch, e.epoch)
}

// Verify starts the check of a transactional batch. Set isTxnV2 for transaction version 2 (KIP-890):
// Produce from version 12, TxnOffsetCommit from 5.
func (t *Table) Verify(h batch.Header, isTxnV2 bool, uncommitted []batch.Header, now int64) (Guard, error) {
	if h.ProducerID < 0 {
		return Guard{}, nil
	}
	var spare [maxCached - 1]cachedBatch
	e, _ := t.projected(h, uncommitted, &spare)
	if err := e.checkEpoch(h); err != nil || !e.opens(h) {
		return Guard{}, err
	}
	t.counter++
	v, ok := t.verification(h.ProducerID, uncommitted)
	if !ok {
		v.guard, v.isTxnV2 = Guard{t.counter}, isTxnV2
		if n := len(uncommitted); n > 0 {
			v.from, v.leaderEpoch = uncommitted[n-1].NextOffset(), uncommitted[n-1].LeaderEpoch
		}
		t.makeRoomToVerify()
	}
	if !ok || h.ProducerEpoch > v.epoch {
		v.epoch, v.lowest, v.sawTxnV1 = h.ProducerEpoch, h.BaseSequence, false
	} else if h.ProducerEpoch == v.epoch {
		v.lowest = min(v.lowest, h.BaseSequence)
	}
	v.sawTxnV1 = v.sawTxnV1 || !isTxnV2 && h.ProducerEpoch == v.epoch
	v.order, v.lastSeen = t.counter, now
	t.verifying[h.ProducerID] = v
	return v.guard, nil
}

func (t *Table) makeRoomToVerify() {
	if t.verifying == nil {
		t.verifying = map[int64]verification{}
	}
	if len(t.verifying) >= maxVerifications {
		maps.DeleteFunc(t.verifying, func(_ int64, v verification) bool { return t.counter-v.order > maxVerifications/2 })
	}
}

// Admit decides whether a batch may follow the applied and the uncommitted ones. For a duplicate it
// returns the header as it was first stored. It refuses a batch that would open a transaction.
func (t *Table) Admit(h batch.Header, uncommitted []batch.Header) (original batch.Header, duplicate bool, err error) {
	return t.AdmitGuarded(h, Guard{}, uncommitted)
}

// AdmitGuarded is Admit for a batch that has been through Verify.
func (t *Table) AdmitGuarded(h batch.Header, guard Guard, uncommitted []batch.Header) (original batch.Header, duplicate bool, err error) {
	if h.Control() {
		return h, false, protocol.Errorf(kerr.InvalidRecord, "only a transaction coordinator may write a control batch")
	}
	if h.ProducerID < 0 {
		return h, false, nil
	}
	var spare [maxCached - 1]cachedBatch
	e, known := t.projected(h, uncommitted, &spare)
	if err := e.checkEpoch(h); err != nil {
		return h, false, err
	}
	var expected int32
	for i := uint8(0); i < e.count && h.ProducerEpoch == e.epoch; i++ {
		b := e.batch(i)
		if b.Sequence == h.BaseSequence && b.Delta == h.LastOffsetDelta {
			h.BaseOffset, h.MaxTimestamp = b.Offset, b.Timestamp
			return h, true, nil
		}
		expected = (b.Sequence + b.Delta + 1) & math.MaxInt32
	}
	if !known { // it may be alive, and have expired here
		expected = h.BaseSequence
	}
	switch v, verifying := t.verification(h.ProducerID, uncommitted); {
	case e.opens(h) && (!verifying || guard != v.guard):
		return h, false, protocol.Errorf(kerr.InvalidTxnState, "producer %d has no open transaction that includes this partition", h.ProducerID)
	case verifying && v.isTxnV2 && e.count == 0 && h.BaseSequence != 0:
		expected = 0
	case verifying && v.lowest < h.BaseSequence:
		expected = v.lowest
	}
	switch {
	case h.BaseSequence >= 0 && h.BaseSequence != expected:
		err = protocol.Errorf(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d in epoch %d, where %d comes next",
			h.ProducerID, h.BaseSequence, h.ProducerEpoch, expected)
	case e.open() && !h.Transactional():
		err = protocol.Errorf(kerr.InvalidTxnState, "producer %d has an open transaction, and sent a batch outside it", h.ProducerID)
	}
	return h, false, err
}

// AdmitMarker decides whether a marker may follow the applied and the uncommitted batches. A repeated
// marker is written again, and does no harm.
func (t *Table) AdmitMarker(h batch.Header, m batch.Marker, isTxnV2 bool, uncommitted []batch.Header) error {
	var spare [maxCached - 1]cachedBatch
	e, _ := t.projected(h, uncommitted, &spare)
	switch err := e.checkEpoch(h); {
	case err != nil:
		return err
	case isTxnV2 && e.open() && h.ProducerEpoch == e.epoch && e.epoch != math.MaxInt16:
		return protocol.Errorf(kerr.InvalidProducerEpoch, "a marker of producer %d came after epoch %d had begun its own transaction",
			h.ProducerID, e.epoch)
	case m.CoordinatorEpoch < e.coordinatorEpoch:
		return protocol.Errorf(kerr.TransactionCoordinatorFenced, "the coordinator of producer %d has epoch %d, and the latest is %d",
			h.ProducerID, m.CoordinatorEpoch, e.coordinatorEpoch)
	}
	return nil
}
