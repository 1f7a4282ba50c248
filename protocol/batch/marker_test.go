package batch

import (
	"bytes"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func control(records ...kmsg.Record) Batch {
	d := draft(None, len(records), frame(records...))
	d.Attributes = transactionalFlag | controlFlag
	return seal(d)
}

func TestMarkersAreWhatKmsgEncodes(t *testing.T) {
	for kind, m := range []Marker{{false, -1}, {true, 1 << 20}} {
		for _, logAppendTime := range []bool{false, true} {
			key, value := kmsg.ControlRecordKey{Type: kmsg.ControlRecordKeyType(kind)}, kmsg.EndTxnMarker{CoordinatorEpoch: m.CoordinatorEpoch}
			want := kmsg.RecordBatch{
				Magic: 2, Attributes: 0x30, FirstTimestamp: 99, MaxTimestamp: 99, ProducerID: 7, ProducerEpoch: 3, FirstSequence: -1,
				NumRecords: 1, Records: frame(kmsg.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)}),
			}
			if logAppendTime {
				want.Attributes |= 8
			}
			b, h := m.Batch(7, 3, 99, logAppendTime)
			if !bytes.Equal(b, seal(want)) || h != must(b.Verify()) || h.Size != MarkerSize || !h.Control() {
				t.Errorf("%+v is %x, want %x", m, b, seal(want))
			}
			if got, found, err := b.Marker(h); got != m || !found || err != nil {
				t.Errorf("%+v reads back as %+v, %t, %v", m, got, found, err)
			}
		}
	}
}

func TestReadingMarkers(t *testing.T) {
	commit, epoch := []byte{0, 0, 0, 1}, []byte{0, 0, 0, 0, 0, 5}
	data, _ := Single(epoch, 0)
	for name, c := range map[string]struct {
		Batch
		found bool
		err   error
	}{
		"data":             {data, false, nil},
		"emptied":          {control(), false, nil},
		"another type":     {control(kmsg.Record{Key: []byte{0, 0, 0, 2}}), false, nil},
		"later versions":   {control(kmsg.Record{Key: []byte{0, 1, 0, 1, 9}, Value: []byte{0, 1, 0, 0, 0, 5, 9}}), true, nil},
		"short key":        {control(kmsg.Record{Key: commit[:3], Value: epoch}), false, ErrInvalid},
		"short value":      {control(kmsg.Record{Key: commit, Value: epoch[:5]}), false, ErrInvalid},
		"negative version": {control(kmsg.Record{Key: []byte{0xff, 0, 0, 1}, Value: epoch}), false, ErrInvalid},
		"two records":      {control(kmsg.Record{Key: commit, Value: epoch}, kmsg.Record{Key: commit, Value: epoch}), false, ErrInvalid},
	} {
		m, found, err := c.Marker(must(c.Verify()))
		if found != c.found || !errors.Is(err, c.err) || found && m != (Marker{true, 5}) {
			t.Errorf("%s: got %+v, %t, %v", name, m, found, err)
		}
	}
}
