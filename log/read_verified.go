package log

import (
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"millrace/internal/pool"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// DamagedBatchError is the cause, within a CorruptError, for a batch that VerifiedSpan has read and refused.
type DamagedBatchError struct {
	From batch.Offset
	Err  error
}

func (e *DamagedBatchError) Error() string {
	return fmt.Sprintf("damaged records from offset %d: %v", e.From, e.Err)
}

var (
	oneBatch = Bounds{Limit: math.MaxInt64, AtLeastOne: true}

	errEndsEarly = errors.New("the segment's batches seem to end before that offset")
)

// VerifiedSpan is Span for a reader that will not check the batches itself, such as a consumer. Batches that may
// have come from the disk are read and checked first, and the span ends before the first bad one. If it would begin
// with that, the error is a CorruptError.
//
// epochs gives the leader epochs that the batches must have. It is called only if there is something to check.
func (l *Log) VerifiedSpan(from batch.Offset, bounds Bounds, epochs func() VerifyOptions) (Span, error) {
	s, err := l.Span(from, bounds)
	switch {
	case err == nil && s.Length == 0 && bounds.AtLeastOne:
		// A damaged header can make a batch seem to lie past the limit, for ever.
		err = l.verifyOne(from, epochs())
	case err == nil && s.Length > 0 && !s.hot:
		options := epochs()
		if s.skips(from) {
			// The offset lies in a gap that compaction has left, or in a batch whose damaged header shows too few records.
			err = l.verifyOne(s.Start.Offset-1, options)
		}
		if err == nil {
			err = s.verify(options)
		}
	}
	if err != nil {
		s.Release()
	}
	return s, err
}

// verifyOne checks the batch that holds an offset.
func (l *Log) verifyOne(offset batch.Offset, options VerifyOptions) error {
	s, err := l.Span(offset, oneBatch)
	if err != nil {
		return err
	}
	defer s.Release()
	if s.Length == 0 {
		return &CorruptError{l.dir.segmentPath(l.SegmentStart(offset).Offset), 0, &DamagedBatchError{offset, errEndsEarly}}
	}
	return s.verify(options)
}

// skips reports whether an offset lies after the end of the segment's previous batch, and before the span's first.
func (s *Span) skips(offset batch.Offset) bool {
	if !s.pinned.extent.Sparse || s.Position == 0 || s.Start.Offset >= offset {
		return false
	}
	var head [batch.HeaderSize]byte
	if readAt(s.File, head[:], s.Position) != nil {
		return false // verify reports it
	}
	h, err := batch.ParseHeader(head[:])
	return err == nil && h.BaseOffset > offset
}

// verify shortens the span to its intact batches. It fails if there are none.
func (s *Span) verify(options VerifyOptions) error {
	buf := pool.Get(vfs.StepBytes) // small enough to stay in the processor's cache between the read and the checksum
	defer buf.Release()
	v, end := s.pinned, s.Position+s.Length
	r := chunkReader{file: s.File, size: end, buf: buf.Bytes}
	intact, path := v.extent, v.s.path()
	intact.End, intact.Size, intact.LastEpoch = s.Start, s.Position, 0
	var err error
	for yielded := intact.Size; intact.Size < end; {
		var h batch.Header
		h, err = r.next(path, intact, func(h batch.Header) error { return errors.Join(options.check(h), v.checkOffsets(intact, h)) })
		if err != nil {
			break
		}
		intact.add(h, 0)
		if s.Pacer != nil && intact.Size-yielded >= vfs.StepBytes {
			s.Pacer.Stepped(0) // the bytes are charged when they are sent, but others get the processor now
			yielded = intact.Size
		}
	}
	s.End, s.Length = intact.End, intact.Size-s.Position
	if s.Length > 0 {
		return nil
	}
	if corrupt, ok := errors.AsType[*CorruptError](err); ok {
		err = corrupt.Err
	} else if !errors.Is(err, unix.EIO) {
		return err
	}
	return &CorruptError{v.s.path(), s.Position, &DamagedBatchError{s.Start.Offset, err}}
}

// checkOffsets looks for a base offset that has been raised, which no checksum covers. After a gap that
// compaction may have left, only what follows the batch can show that.
func (v view) checkOffsets(before Extent, h batch.Header) error {
	if h.NextOffset() > v.extent.End.Offset {
		return errPastSegment
	}
	if h.BaseOffset == before.End.Offset || before.Size+h.Size >= v.extent.Size {
		return nil
	}
	var head [batch.HeaderSize]byte
	if readAt(v.file, head[:], before.Size+h.Size) != nil {
		return nil // the read of the next batch reports it
	}
	return checkOrder(before, h, head[:])
}

// checkOrder compares a batch that follows a gap with the header after it.
func checkOrder(before Extent, h batch.Header, nextHeader []byte) error {
	next, err := batch.ParseHeader(nextHeader)
	if err == nil && next.BaseOffset > before.End.Offset && next.BaseOffset < h.NextOffset() {
		return fmt.Errorf("a batch at offset %d precedes one at offset %d", h.BaseOffset, next.BaseOffset)
	}
	return nil
}
