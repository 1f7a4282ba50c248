package remote

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sort"

	"millrace/internal/objstore"
	"millrace/internal/pool"
	"millrace/internal/sealed"
	"millrace/log/remote/manifest"
	"millrace/protocol/batch"
)

const (
	// blockBytes makes a request's latency small beside its transfer, and a lookup's download short.
	blockBytes = 4 << 20
	// bufferBytes stays in the processor's cache between a read and its checksum.
	bufferBytes = 256 << 10
)

// Index describes a remote segment. docs/reference/storage-format.md has its stored form.
type Index struct {
	Blocks  []Block   `json:"blocks"`
	Aborted []Aborted `json:"aborted,omitempty"` // the transactions that overlap the segment, in the order of their markers
	// Producers has each producer's last batches and markers in the segment, in the order of their offsets.
	Producers []ProducerBatch `json:"producers,omitempty"`
	// KeyFilters says that the filters of keys.go follow the index.
	KeyFilters bool `json:"keyFilters,omitempty"`
}

// Block is a run of whole batches, of the offsets in [From, To).
type Block struct {
	From         batch.Offset `json:"from"`
	To           batch.Offset `json:"to"`
	Position     int64        `json:"position"`
	Size         int64        `json:"size"`
	Checksum     uint32       `json:"checksum"` // CRC-32C, which unlike a batch's own covers offsets and epochs
	MaxTimestamp int64        `json:"maxTimestamp"`
	FilterBytes  int64        `json:"filterBytes,omitempty"` // of each of its key filters
}

// Aborted is an aborted transaction, from its first batch to its marker.
type Aborted struct {
	ProducerID int64        `json:"id"`
	First      batch.Offset `json:"first"`
	Marker     batch.Offset `json:"marker"`
}

func (x *Index) since(offset batch.Offset) []Block {
	return x.Blocks[sort.Search(len(x.Blocks), func(i int) bool { return x.Blocks[i].To > offset }):]
}

// decodeIndex also refuses a sound index of another segment.
func decodeIndex(data []byte, ref manifest.Ref) (*Index, error) {
	x, err := sealed.Decode[Index](data)
	if err != nil {
		return nil, err
	}
	offset, position := ref.From, int64(0)
	for _, b := range x.Blocks {
		if b.From != offset || b.To <= b.From || b.Position != position || b.Size <= 0 || b.Size > ref.Bytes-position ||
			b.FilterBytes < 0 || b.FilterBytes > math.MaxInt32 {
			return nil, errors.New("its blocks do not follow each other")
		}
		offset, position = b.To, position+b.Size
	}
	if offset != ref.To || position != ref.Bytes {
		return nil, errors.New("its index is not the one in the manifest")
	}
	return &x, nil
}

// DamagedSourceError refuses to upload a log that is damaged at an offset.
type DamagedSourceError struct {
	Offset batch.Offset
	Err    error
}

func (e *DamagedSourceError) Error() string {
	return fmt.Sprintf("the local records at offset %d are damaged: %v", e.Offset, e.Err)
}

// buildIndex checks a segment's batches, and returns their index and their checksum. keys may be nil.
func buildIndex(s Segment, source io.Reader, keys *filterBuilder) (x Index, sum uint32, err error) {
	buffered, buf := bufio.NewReaderSize(source, bufferBytes), pool.Get(0)
	defer buf.Release()
	endBlock := func() {
		if n := len(x.Blocks); keys != nil && n > 0 {
			x.Blocks[n-1].FilterBytes = keys.endBlock()
		}
	}
	producers, next := lastBatches{}, s.From
	for position := int64(0); position < s.Bytes.Length; {
		h, err := readBatch(buffered, buf, s.Bytes.Length-position)
		if err == nil {
			err = s.checkPlace(h, next, position == 0)
		}
		if isBadBatch(err) {
			err = &DamagedSourceError{next, err}
		}
		if err != nil {
			return x, 0, err
		}
		if n := len(x.Blocks); n == 0 || x.Blocks[n-1].Size+h.Size > blockBytes {
			endBlock()
			x.Blocks = append(x.Blocks, Block{From: next, Position: position, MaxTimestamp: batch.NoTimestamp})
		}
		b := &x.Blocks[len(x.Blocks)-1]
		b.To, b.Size, b.MaxTimestamp = h.NextOffset(), b.Size+h.Size, max(b.MaxTimestamp, h.MaxTimestamp)
		b.Checksum, sum = crc32.Update(b.Checksum, objstore.Castagnoli, buf.Bytes), crc32.Update(sum, objstore.Castagnoli, buf.Bytes)
		if keys != nil {
			if err := keys.add(buf.Bytes, h); err != nil {
				return x, 0, fmt.Errorf("read the keys at offset %d: %w", next, err)
			}
		}
		if h.ProducerID >= 0 {
			producers.add(h)
		}
		next, position = h.NextOffset(), position+h.Size
	}
	if next != s.To {
		return x, 0, &DamagedSourceError{s.From, fmt.Errorf("they end at offset %d, and not at %d", next, s.To)}
	}
	endBlock()
	x.Aborted, x.KeyFilters = s.Aborted, keys != nil
	x.Producers = producers.inOrder()
	return x, sum, nil
}

// checkPlace checks the two fields that a batch's checksum does not cover. The first batch may begin before the segment.
func (s Segment) checkPlace(h batch.Header, next batch.Offset, first bool) error {
	if h.NextOffset() <= next || h.BaseOffset < next && !first || h.BaseOffset > next && !s.Sparse {
		return fmt.Errorf("%w: it holds offsets %d to %d", batch.ErrCorrupt, h.BaseOffset, h.NextOffset()-1)
	}
	if want := s.EpochAt(h.NextOffset() - 1); want >= 0 && want != h.LeaderEpoch {
		return fmt.Errorf("%w: it has leader epoch %d, and was written in %d", batch.ErrCorrupt, h.LeaderEpoch, want)
	}
	return nil
}

// peekHeader parses the next header of a source that has so many bytes left.
func peekHeader(source *bufio.Reader, left int64) (batch.Header, error) {
	head, err := source.Peek(int(min(batch.HeaderSize, left)))
	if err != nil {
		return batch.Header{}, err
	}
	h, err := batch.ParseHeader(head)
	if err == nil && h.Size > left {
		err = fmt.Errorf("%w: it claims %d bytes, and %d are left", batch.ErrCorrupt, h.Size, left)
	}
	return h, err
}

// readBatch reads the next batch into a buffer, and verifies it.
func readBatch(source *bufio.Reader, buf *pool.Buffer, left int64) (batch.Header, error) {
	h, err := peekHeader(source, left)
	if err != nil {
		return h, err
	}
	buf.Resize(int(h.Size))
	if _, err := io.ReadFull(source, buf.Bytes); err != nil {
		return h, err
	}
	return batch.Batch(buf.Bytes).Verify()
}
