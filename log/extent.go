package log

import (
	"errors"
	"fmt"

	"millrace/index"
	"millrace/protocol/batch"
)

// Ordinal numbers a log's batches.
type Ordinal int64

// Point is a boundary between batches, named by the record and the batch that follow it.
type Point struct {
	Offset  batch.Offset `json:"offset"`
	Ordinal Ordinal      `json:"ordinal"`
}

// Extent describes a segment from its start up to some batch. It is stored in a finished segment's
// .anchor file, and by the caller as a log's synced point. Times are Unix milliseconds.
type Extent struct {
	Start        Point `json:"start"`
	End          Point `json:"end"`
	Size         int64 `json:"size"`
	MaxTimestamp int64 `json:"maxTimestamp"`
	LastEpoch    int32 `json:"lastEpoch"` // of the log's last batch so far, which may lie in an earlier segment
	FirstAppend  int64 `json:"firstAppend"`
	LastAppend   int64 `json:"lastAppend"`
	Sparse       bool  `json:"sparse,omitempty"` // compaction may have left gaps between its batches
}

// successor is the empty segment that follows e.
func (e Extent) successor() Extent {
	return Extent{Start: e.End, End: e.End, MaxTimestamp: batch.NoTimestamp, LastEpoch: e.LastEpoch}
}

// checkNext checks the next batch's offset and leader epoch, which its checksum does not cover.
func (e Extent) checkNext(h batch.Header) error {
	if h.BaseOffset < e.End.Offset || h.BaseOffset > e.End.Offset && !e.Sparse || h.NextOffset() <= h.BaseOffset {
		return fmt.Errorf("a batch holds offsets %d to %d where %d should come next", h.BaseOffset, h.NextOffset()-1, e.End.Offset)
	}
	if h.LeaderEpoch < e.LastEpoch {
		return fmt.Errorf("a batch of leader epoch %d follows one of epoch %d", h.LeaderEpoch, e.LastEpoch)
	}
	return nil
}

func (e *Extent) add(h batch.Header, now int64) {
	if e.Size == 0 {
		e.FirstAppend = now
	}
	e.End = Point{h.NextOffset(), e.End.Ordinal + 1}
	e.Size += h.Size
	e.MaxTimestamp = max(e.MaxTimestamp, h.MaxTimestamp)
	e.LastEpoch, e.LastAppend = h.LeaderEpoch, now
}

// entry is the index entry of the batch that would come next.
func (e Extent) entry() index.Entry {
	return index.Entry{
		Offset:       uint32(e.End.Offset - e.Start.Offset),
		Ordinal:      uint32(e.End.Ordinal - e.Start.Ordinal),
		Position:     uint32(e.Size),
		MaxTimestamp: e.MaxTimestamp,
	}
}

// upTo is the part of e that precedes an indexed batch. Its last epoch is not known.
func (e Extent) upTo(at index.Entry) Extent {
	e.End = Point{e.Start.Offset + batch.Offset(at.Offset), e.Start.Ordinal + Ordinal(at.Ordinal)}
	e.Size, e.MaxTimestamp, e.LastEpoch = int64(at.Position), at.MaxTimestamp, 0
	return e
}

var (
	// ErrOutOfRange reports a read of something that the log does not hold, or no longer holds.
	ErrOutOfRange = errors.New("outside the log")
	// errGone reports a segment that left the log while it was being read. Another may have taken its place.
	errGone = fmt.Errorf("%w: the segment has gone", ErrOutOfRange)
	// ErrClosed reports use after Close.
	ErrClosed = errors.New("log closed")
	// ErrFailed marks a write or sync failure after which the files can no longer be trusted.
	ErrFailed = errors.New("log failed")
)

// CorruptError locates damage in a segment.
type CorruptError struct {
	Path     string
	Position int64
	Err      error
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %v", e.Path, e.Position, e.Err)
}

func (e *CorruptError) Unwrap() error { return e.Err }

func isCorrupt(err error) bool {
	_, ok := errors.AsType[*CorruptError](err)
	return ok
}

// retryIfReplaced reads again whenever compaction has replaced a segment under the reader.
func retryIfReplaced[T any](read func() (T, error)) (T, error) {
	for {
		if result, err := read(); !errors.Is(err, errGone) {
			return result, err
		}
	}
}
