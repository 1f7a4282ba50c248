package coordinator

import (
	"context"
	"fmt"
	"math"
	"slices"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication"
)

// loadBytes is how much is read at a time. A node may load all of a topic's partitions at once.
const loadBytes = 256 << 10

// load passes a machine the records in a range of offsets, in which compaction may have left gaps.
func load(ctx context.Context, l replication.Reader, from, limit batch.Offset, m Machine) error {
	var buffer []byte
	for from < limit && ctx.Err() == nil {
		span, err := l.Span(from, log.Bounds{Limit: limit, MaxBytes: loadBytes, AtLeastOne: true})
		if err == nil && span.Length == 0 {
			err = log.ErrOutOfRange
		}
		if err == nil {
			buffer = slices.Grow(buffer[:0], int(span.Length))[:span.Length]
			err = span.Read(buffer)
			span.Release()
		}
		for rest := buffer; err == nil && len(rest) > 0; {
			var h batch.Header
			if h, err = applyFirst(rest, m); err == nil {
				from, rest = h.NextOffset(), rest[h.Size:]
			}
		}
		if err != nil {
			return fmt.Errorf("load offset %d: %w", from, err)
		}
	}
	return ctx.Err()
}

func applyFirst(batches []byte, m Machine) (batch.Header, error) {
	h, err := batch.ParseHeader(batches)
	if err != nil {
		return h, err
	}
	b := batch.Batch(batches[:min(h.Size, int64(len(batches)))])
	if _, err := b.Verify(); err != nil {
		return h, err
	}
	if h.Control() {
		marker, found, err := b.Marker(h)
		if t, ok := m.(Transactional); ok && found {
			t.EndTransaction(h.ProducerID, marker.Commit)
		}
		return h, err
	}
	return h, b.EachRecord(h, math.MaxInt32, func(r batch.Record) error { return m.Apply(h, r) })
}
