// Package producer tracks the sequence numbers of one partition's idempotent producers, so that a
// batch sent twice is stored once. It has no I/O, clock or locks.
package producer

import (
	"encoding/json"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/protocol"
	"millrace/protocol/batch"
)

// remembered is the most requests that an idempotent producer may have in flight.
const remembered = 5

// Table holds the last batches of each producer.
type Table struct {
	expiryMillis int64
	producers    map[int64]*history
}

type history struct {
	Epoch    int16    `json:"epoch"`
	LastSeen int64    `json:"lastSeen"` // by the broker's clock, since records may bear any date
	Batches  []stored `json:"batches"`  // oldest first
}

type stored struct {
	Sequence  int32        `json:"sequence"`
	Delta     int32        `json:"delta"`
	Offset    batch.Offset `json:"offset"`
	Timestamp int64        `json:"timestamp"`
}

// NewTable forgets a producer after it has been silent for expiryMillis.
func NewTable(expiryMillis int64) *Table { return &Table{expiryMillis: expiryMillis} }

func (p *history) add(h batch.Header) {
	if h.ProducerEpoch != p.Epoch {
		p.Epoch, p.Batches = h.ProducerEpoch, p.Batches[:0]
	}
	if len(p.Batches) == remembered {
		p.Batches = slices.Delete(p.Batches, 0, 1)
	}
	p.Batches = append(p.Batches, stored{h.BaseSequence, h.LastOffsetDelta, h.BaseOffset, h.MaxTimestamp})
}

// Admit decides whether a batch may follow the applied and the uncommitted ones. For a repeat it
// returns the header as it was first stored.
func (t *Table) Admit(h batch.Header, uncommitted []batch.Header) (original batch.Header, repeat bool, err error) {
	if h.ProducerID < 0 {
		return h, false, nil
	}
	p := history{Batches: make([]stored, 0, remembered)}
	if known := t.producers[h.ProducerID]; known != nil {
		p.Epoch, p.Batches = known.Epoch, append(p.Batches, known.Batches...)
	}
	for _, earlier := range uncommitted {
		if earlier.ProducerID == h.ProducerID {
			p.add(earlier)
		}
	}
	// A producer may have expired here while it lived on, so any first sequence is accepted.
	if len(p.Batches) == 0 {
		return h, false, nil
	}
	if h.ProducerEpoch < p.Epoch {
		return h, false, protocol.Errorf(kerr.InvalidProducerEpoch, "producer %d has epoch %d, and its latest is %d",
			h.ProducerID, h.ProducerEpoch, p.Epoch)
	}
	var expected int32
	if h.ProducerEpoch == p.Epoch {
		for _, b := range p.Batches {
			if b.Sequence == h.BaseSequence && b.Delta == h.LastOffsetDelta {
				h.BaseOffset, h.MaxTimestamp = b.Offset, b.Timestamp
				return h, true, nil
			}
			expected = (b.Sequence + b.Delta + 1) & math.MaxInt32
		}
	}
	if h.BaseSequence != expected {
		err = protocol.Errorf(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d in epoch %d, where %d comes next",
			h.ProducerID, h.BaseSequence, h.ProducerEpoch, expected)
	}
	return h, false, err
}

// Apply takes note of a committed batch.
func (t *Table) Apply(h batch.Header, now int64) {
	if h.ProducerID < 0 {
		return
	}
	p := t.producers[h.ProducerID]
	if p == nil {
		if t.producers == nil {
			t.producers = map[int64]*history{}
		}
		p = new(history)
		t.producers[h.ProducerID] = p
	}
	p.add(h)
	p.LastSeen = now
}

// Expire forgets the producers that have been silent too long, and reports whether there were any.
func (t *Table) Expire(now int64) bool {
	before := len(t.producers)
	maps.DeleteFunc(t.producers, func(_ int64, p *history) bool { return now-p.LastSeen > t.expiryMillis })
	return len(t.producers) < before
}

type snapshot struct {
	Producers map[int64]*history `json:"producers,omitempty"`
}

// Snapshot copies the table, and returns a function that encodes the copy.
func (t *Table) Snapshot() (encode func() json.RawMessage) {
	copied := make(map[int64]*history, len(t.producers))
	for id, p := range t.producers {
		copied[id] = &history{p.Epoch, p.LastSeen, slices.Clone(p.Batches)}
	}
	return func() json.RawMessage {
		data, err := json.Marshal(snapshot{copied})
		if err != nil {
			panic(err)
		}
		return data
	}
}

// Restore replaces the table with a snapshot, or empties it if there is none.
func (t *Table) Restore(data json.RawMessage) error {
	var s snapshot
	if len(data) > 0 {
		if err := json.Unmarshal(data, &s); err != nil {
			return err
		}
	}
	maps.DeleteFunc(s.Producers, func(_ int64, p *history) bool { return p == nil })
	t.producers = s.Producers
	return nil
}
