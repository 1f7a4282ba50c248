package batch

import "fmt"

// MarkerSize is the size of the batch that Marker.Batch makes.
const MarkerSize = HeaderSize + 17

// The types of control record that end a transaction. The rest belong to Kafka's controller.
const (
	abortType  = 0
	commitType = 1
)

// Marker is what the record that ends a transaction says. Its batch's header names the producer.
type Marker struct {
	Commit           bool
	CoordinatorEpoch int32
}

// Control reports whether the batch holds a broker's record, such as a marker, and no data.
func (h Header) Control() bool { return h.Attributes&controlFlag != 0 }

// TransactionalHeader stands for any batch that [Builder.FinishInTransaction] will make for a producer.
func TransactionalHeader(producerID int64, producerEpoch int16) Header {
	return Header{ProducerID: producerID, ProducerEpoch: producerEpoch, BaseSequence: -1, Attributes: transactionalFlag}
}

// Batch makes the marker's batch, ready for Stamp. The last argument is the topic's timestamp type.
func (m Marker) Batch(producerID int64, producerEpoch int16, timestamp int64, logAppendTime bool) (Batch, Header) {
	kind, attributes := byte(abortType), uint16(transactionalFlag|controlFlag)
	if m.Commit {
		kind = commitType
	}
	if logAppendTime {
		attributes |= logAppendTimeFlag
	}
	var b Builder // the key and the value each begin with a version of 0
	b.Add([]byte{0, 0, 0, kind}, be.AppendUint32(make([]byte, 2, 6), uint32(m.CoordinatorEpoch)))
	return b.finish(attributes, producerID, producerEpoch, timestamp)
}

// Marker reads the marker of a verified batch. There is none in a data batch, in a control batch
// of another type, or in one that compaction has emptied.
func (b Batch) Marker(h Header) (m Marker, found bool, err error) {
	if !h.Control() {
		return m, false, nil
	}
	if h.RecordCount > 1 || h.Codec() != None {
		return m, false, fmt.Errorf("%w: a control batch holds one plain record", ErrInvalid)
	}
	// Later versions may add fields, which Kafka ignores too.
	versioned := func(field []byte, size int) bool { return len(field) >= size && int16(be.Uint16(field)) >= 0 }
	err = b.EachRecord(h, 0, func(r Record) error {
		if !versioned(r.Key, 4) {
			return fmt.Errorf("%w: a control record has the key %x", ErrInvalid, r.Key)
		}
		kind := be.Uint16(r.Key[2:])
		if kind != abortType && kind != commitType {
			return nil
		}
		if !versioned(r.Value, 6) {
			return fmt.Errorf("%w: a marker has the value %x", ErrInvalid, r.Value)
		}
		m, found = Marker{kind == commitType, int32(be.Uint32(r.Value[2:]))}, true
		return nil
	})
	return m, found && err == nil, err
}
