package producer

import (
	"maps"

	"millrace/protocol/batch"
)

// remembered is the most requests that an idempotent producer may have in flight.
const remembered = 5

const (
	notOpen       batch.Offset = -1
	noCoordinator int32        = -1
)

// Table holds the last batches of each producer, and the open and the aborted transactions.
type Table struct {
	expiryMillis int64
	budget       *Budget
	producers    store
	aborted      Aborted
	verifying    map[int64]verification // on the leader only, and in no snapshot
	syncing      map[int64]int64        // when each NoteSync came; in no snapshot either
	counter      uint64
}

// entry is one producer.
type entry struct {
	id        int64
	lastSeen  int64        // by the broker's clock, since records may bear any date
	timestamp int64        // of its last batch or marker
	first     batch.Offset // of its open transaction, or notOpen
	newest    stored
	older     *[remembered - 1]stored // oldest first; most short-lived producers need none
	links

	coordinatorEpoch int32
	epoch            int16
	count            uint8 // of the remembered batches, all from this epoch
}

type stored struct {
	Sequence  int32        `json:"sequence"`
	Delta     int32        `json:"delta"`
	Offset    batch.Offset `json:"offset"`
	Timestamp int64        `json:"timestamp"`
}

func newEntry(id int64, epoch int16) entry {
	return entry{id: id, epoch: epoch, first: notOpen, coordinatorEpoch: noCoordinator}
}

func (e *entry) open() bool { return e.first != notOpen }

// batch counts from the oldest.
func (e *entry) batch(i uint8) stored {
	if i == e.count-1 {
		return e.newest
	}
	return e.older[i]
}

func (e *entry) remember(b stored) {
	if e.count > 0 && e.older == nil {
		e.older = new([remembered - 1]stored)
	}
	if e.count == remembered {
		copy(e.older[:], e.older[1:])
		e.count--
	}
	if e.count > 0 {
		e.older[e.count-1] = e.newest
	}
	e.newest = b
	e.count++
}

// follow moves the producer past one of its batches or markers.
func (e *entry) follow(h batch.Header) {
	if h.ProducerEpoch != e.epoch {
		e.epoch, e.count = h.ProducerEpoch, 0
	}
	e.timestamp = h.MaxTimestamp
	if h.Control() {
		e.first = notOpen
		return
	}
	if h.Transactional() && !e.open() {
		e.first = h.BaseOffset
	}
	if h.BaseSequence >= 0 {
		e.remember(stored{h.BaseSequence, h.LastOffsetDelta, h.BaseOffset, h.MaxTimestamp})
	}
}

// NewTable forgets a producer after it has been silent for expiryMillis. It has a Budget of its own.
func NewTable(expiryMillis int64) *Table { return NewBudget(DefaultBudget).NewTable(expiryMillis) }

// Apply takes note of a committed batch of data.
func (t *Table) Apply(h batch.Header, now int64) {
	if h.ProducerID < 0 || h.Control() {
		return
	}
	t.update(h, now, func(*entry) {})
}

// ApplyMarker takes note of a committed marker.
func (t *Table) ApplyMarker(h batch.Header, m batch.Marker, now int64) {
	if h.ProducerID < 0 {
		return
	}
	delete(t.syncing, h.ProducerID)
	t.update(h, now, func(e *entry) {
		e.coordinatorEpoch = max(e.coordinatorEpoch, m.CoordinatorEpoch)
		if e.open() && !m.Commit {
			t.aborted.add(Range{e.id, e.first, h.BaseOffset})
		}
	})
}

func (t *Table) update(h batch.Header, now int64, before func(*entry)) {
	if v, ok := t.verifying[h.ProducerID]; ok && v.endedBy(h) {
		delete(t.verifying, h.ProducerID)
	}
	s := &t.producers
	place, known := s.places[h.ProducerID]
	if !known {
		// Two out for one in, so that a table above its share shrinks to it.
		for n := 0; n < 2 && s.idle.head != nowhere && t.budget.exceeded(s.len(), 1); n++ {
			t.dropOldest()
		}
		place = s.add(newEntry(h.ProducerID, h.ProducerEpoch))
		t.budget.resize(s.len()-1, s.len())
	}
	e := s.edit(place)
	before(e)
	from := s.listOf(e)
	e.follow(h)
	e.lastSeen = now
	if to := s.listOf(e); to != from || !e.open() && to.tail != place {
		hadOpen := s.open.head != nowhere
		s.unlink(from, place)
		s.link(to, place)
		t.budget.noteOpen(hadOpen, s.open.head != nowhere)
	}
}

func (t *Table) dropOldest() {
	s := &t.producers
	s.remove(s.idle.head)
	t.budget.resize(s.len()+1, s.len())
}

// Expire forgets the producers that have been silent too long or are over the budget, and reports
// whether there were any.
func (t *Table) Expire(now int64) bool {
	maps.DeleteFunc(t.verifying, func(_ int64, v verification) bool { return now-v.lastSeen > verificationMillis })
	if len(t.verifying) == 0 {
		t.verifying = nil
	}
	maps.DeleteFunc(t.syncing, func(_, noted int64) bool { return now-noted > t.expiryMillis }) // one that came after its marker
	s := &t.producers
	before := s.len()
	for s.idle.head != nowhere && (now-s.at(s.idle.head).lastSeen > t.expiryMillis || t.budget.exceeded(s.len(), 0)) {
		t.dropOldest()
	}
	s.shrink()
	return s.len() < before
}
