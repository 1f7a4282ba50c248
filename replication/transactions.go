package replication

import (
	"fmt"
	"slices"

	"millrace/log"
	"millrace/protocol/batch"
)

// markers are what the uncommitted control batches say, in order, since their headers do not.
type markers []placedMarker

type placedMarker struct {
	batch.Marker
	offset batch.Offset
}

// with adds the markers among verified batches.
func (m markers) with(data []byte, headers []batch.Header) markers {
	for _, h := range headers {
		if marker, found, _ := batch.Batch(data[:h.Size]).Marker(h); found { // only brokers write control batches
			m = append(m, placedMarker{marker, h.BaseOffset})
		}
		data = data[h.Size:]
	}
	return m
}

func (m markers) below(end batch.Offset) markers {
	return slices.DeleteFunc(m, func(p placedMarker) bool { return p.offset >= end })
}

func readMarkers(l *log.Log, headers []batch.Header) (m markers, err error) {
	for i, h := range headers {
		if !h.Control() {
			continue
		}
		span, err := l.Span(h.BaseOffset, log.Bounds{Limit: h.NextOffset(), AtLeastOne: true})
		data := make(batch.Batch, span.Length)
		if err == nil {
			err = span.Read(data)
			span.Release()
		}
		if err == nil {
			_, err = data.Verify()
		}
		if err != nil {
			return nil, fmt.Errorf("read the marker at offset %d: %w", h.BaseOffset, err)
		}
		m = m.with(data, headers[i:i+1])
	}
	return m, nil
}

func (r *Replica) applyBatchLocked(h batch.Header, now int64) error {
	m := r.mu.markers
	if len(m) == 0 || m[0].offset != h.BaseOffset || r.transactions == nil {
		return r.options.Machine.Apply(h, now)
	}
	r.transactions.ApplyMarker(h, m[0].Marker, now)
	r.mu.markers = m[1:]
	return nil
}

func (r *Replica) releaseMachine() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.transactions != nil {
		r.transactions.Release()
	}
}
