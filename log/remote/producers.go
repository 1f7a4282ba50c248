package remote

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"millrace/log/remote/manifest"
	"millrace/protocol/batch"
)

// batchesPerProducer is the most requests that a producer may have in flight, and so may send again.
const batchesPerProducer = 5

// ProducerBatch is what a partition needs to recognize a repeat of a batch, and the batch that should follow it.
type ProducerBatch struct {
	ID        int64        `json:"id"`
	Epoch     int16        `json:"epoch"`
	Sequence  int32        `json:"sequence"` // of its first record; -1 for a marker
	Offset    batch.Offset `json:"offset"`   // likewise
	Delta     int32        `json:"delta"`    // from there to its last
	Timestamp int64        `json:"timestamp"`
}

// lastBatches are by producer. A marker is kept only until the producer's next batch, which has its epoch or a later one.
type lastBatches map[int64][]ProducerBatch

func (l lastBatches) add(h batch.Header) {
	b := ProducerBatch{h.ProducerID, h.ProducerEpoch, h.BaseSequence, h.BaseOffset, h.LastOffsetDelta, h.MaxTimestamp}
	if h.Control() {
		b.Sequence = -1
	}
	kept := slices.DeleteFunc(l[b.ID], func(old ProducerBatch) bool { return old.Sequence < 0 || old.Epoch != b.Epoch })
	if len(kept) == batchesPerProducer && b.Sequence >= 0 {
		kept = slices.Delete(kept, 0, 1)
	}
	l[b.ID] = append(kept, b)
}

func (l lastBatches) inOrder() []ProducerBatch {
	all := slices.Concat(slices.Collect(maps.Values(l))...)
	slices.SortFunc(all, func(a, b ProducerBatch) int { return cmp.Compare(a.Offset, b.Offset) })
	return all
}

// ProducerHeaders yields, in order, the headers from which a partition learns the producers of a manifest's records. None is
// transactional, since those transactions have ended. If there is an error, it comes last.
func (r *Reader) ProducerHeaders(ctx context.Context, m *manifest.Manifest) iter.Seq2[batch.Header, error] {
	return func(yield func(batch.Header, error) bool) {
		w := waiting{ctx: ctx}
		_, err := r.eachSegment(w, m, m.Refs, m.Start, everyRef, func(ref manifest.Ref) (bool, error) {
			x, err := r.index(w, m, ref)
			if err != nil {
				return false, err
			}
			for _, b := range x.Producers {
				h := batch.Header{
					ProducerID: b.ID, ProducerEpoch: b.Epoch, BaseSequence: b.Sequence,
					BaseOffset: b.Offset, LastOffsetDelta: b.Delta, MaxTimestamp: b.Timestamp,
				}
				if !yield(h, nil) {
					return false, nil
				}
			}
			return true, nil
		})
		if err != nil {
			yield(batch.Header{}, err)
		}
	}
}
