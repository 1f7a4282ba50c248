package kafkadir

import (
	"errors"
	"fmt"

	"millrace/backup"
	"millrace/broker/metadata"
	"millrace/protocol/batch"
	"millrace/replication"
	"millrace/replication/offline"
)

// partition is one of Kafka's, and what the preflight found in it.
type partition struct {
	*assignment
	name   string
	topic  *metadata.Topic
	copies []replica // the one to import comes first

	expected contents
}

// contents is the outcome of one pass over a partition.
type contents struct {
	fingerprint
	epochs     []replication.Epoch
	producerID int64          // the highest
	open       map[int64]bool // producers in a transaction
	filter     *internalTopicFilter
	found      findings
}

// fingerprint tells whether two passes read the same.
type fingerprint struct {
	start, end batch.Offset
	bytes      int64
	checksums  uint64
}

func (p *partition) loss() Loss {
	if metadata.IsInternal(p.topic.Name) {
		return Groups
	}
	return Records
}

// read calls visit for each batch to import. If compacted is set, gaps between offsets are not damage.
func (p *partition) read(compacted bool, progress *backup.Progress, visit visitor) (contents, error) {
	c := contents{producerID: -1, open: map[int64]bool{}, filter: newInternalTopicFilter(p.topic.Name)}
	if len(p.copies) == 0 {
		c.beginEpoch(p.leaderEpoch, 0)
		return c, nil
	}
	d := p.copies[0].dir
	segments, faults, err := listSegments(p.copies[0].path)
	if err != nil {
		return c, err
	}
	c.start = max(0, d.starts[p.name])
	if len(segments) == 0 {
		faults = append(faults, p.copies[0].path+" has no segments, so any records that it had would be missed")
	} else if c.start < segments[0].base {
		c.start = segments[0].base
	}
	_, cleaned := d.cleaned[p.name]
	w := walk{
		start: c.start, knownEnd: max(d.highWatermarks[p.name], d.recoveryPoints[p.name]), compacted: compacted || cleaned, crashed: !d.clean,
	}
	err = w.run(segments, func(b batch.Batch, h batch.Header) error {
		progress.Bytes.Add(h.Size)
		b, h, err := c.take(b, h)
		if err != nil {
			w.fault("the batch at offsets %d to %d cannot be read (%v), and would be missed", h.BaseOffset, h.NextOffset()-1, err)
			return nil
		}
		return visit(b, h)
	})
	c.end = w.next
	// Clients, and the markers of a transaction coordinator, may know epochs in which nothing was written.
	c.beginEpoch(p.leaderEpoch, c.end)
	for _, fault := range append(faults, w.faults...) {
		c.found.add(p.loss(), "%s: %s", p.name, fault)
	}
	if w.torn != "" {
		c.found.add(NoLoss, "%s: %s", p.name, w.torn)
	}
	if l := c.filter; l != nil && l.refused > 0 {
		c.found.add(Groups, "%s: records that a coordinator cannot load (%d) would be missed, the first at %v",
			p.name, l.refused, l.firstRefusal)
	}
	return c, err
}

func (c *contents) take(b batch.Batch, h batch.Header) (batch.Batch, batch.Header, error) {
	switch {
	case h.Control():
		marker, found, err := b.Marker(h)
		if err != nil {
			return nil, h, err
		}
		if found {
			delete(c.open, h.ProducerID)
			c.filter.endTransaction(h.ProducerID, marker.Commit)
		}
	case c.filter != nil:
		kept, header, err := c.filter.keepLoadable(b, h)
		if err != nil {
			return nil, h, err
		}
		b, h = kept, header
	}
	if h.Transactional() && !h.Control() {
		c.open[h.ProducerID] = true
	}
	c.beginEpoch(h.LeaderEpoch, h.BaseOffset)
	c.producerID, c.bytes = max(c.producerID, h.ProducerID), c.bytes+h.Size
	c.checksums = c.checksums*31 + uint64(h.Checksum) + uint64(h.BaseOffset)
	return b, h, nil
}

func (c *contents) beginEpoch(epoch int32, start batch.Offset) {
	epoch = max(epoch, 0)
	if len(c.epochs) == 0 || epoch > c.epochs[len(c.epochs)-1].Epoch {
		c.epochs = append(c.epochs, replication.Epoch{Epoch: epoch, Start: start})
	}
}

var errAbandoned = errors.New("the importer has stopped")

// records reads the partition again, and fails unless it is as the preflight found it.
func (p *partition) records(compacted bool, progress *backup.Progress) offline.Import {
	batches := func(yield func(batch.Batch, error) bool) {
		c, err := p.read(compacted, progress, func(b batch.Batch, _ batch.Header) error {
			if !yield(b, nil) {
				return errAbandoned
			}
			return nil
		})
		if err == nil && c.fingerprint != p.expected.fingerprint {
			err = fmt.Errorf("%s changed during the import; stop whatever writes there, and import again", p.copies[0].path)
		}
		if err != nil && !errors.Is(err, errAbandoned) {
			yield(nil, err)
		}
	}
	return offline.Import{Start: p.expected.start, End: p.expected.end, Epochs: p.expected.epochs, Batches: batches}
}
