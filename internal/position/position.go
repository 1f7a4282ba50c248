// Package position turns a place in a partition, as a person names it, into an offset. The command line and the console
// share it, so that a reset means the same in both. It has no I/O.
package position

import (
	"fmt"
	"strconv"
)

// A Position is a place in a partition: an offset, or one of the two ends.
type Position int64

// The ends of a partition.
const (
	AtStart Position = -2
	AtEnd   Position = -1
)

// Parse reads "start", "end" or an offset.
func Parse(text string) (Position, bool) {
	switch text {
	case "start", "earliest":
		return AtStart, true
	case "end", "latest":
		return AtEnd, true
	}
	offset, err := strconv.ParseUint(text, 10, 63)
	return Position(offset), err == nil
}

// A Range is the offsets that a partition holds, from Start up to but not including End.
type Range struct {
	Partition  int32
	Start, End int64
	Err        error // why the range is not known
}

// Resolve returns the offset of a position.
func (e Range) Resolve(at Position) int64 {
	switch at {
	case AtStart:
		return e.Start
	case AtEnd:
		return e.End
	default:
		return int64(at)
	}
}

// OutOfRange returns the error for an offset outside the range.
func (e Range) OutOfRange(offset int64) error {
	return fmt.Errorf("offset %d is out of range: partition %d starts at %d and ends at %d; choose an offset between them",
		offset, e.Partition, e.Start, e.End)
}

// ResetTo returns the offset that a reset gives a group. atTime is that of the first record at or after the reset's time.
// It is negative if there is no such record or no time, and then the position counts.
func (e Range) ResetTo(at Position, atTime int64) (int64, error) {
	if atTime >= 0 {
		return atTime, nil
	}
	offset := e.Resolve(at)
	if offset < e.Start || offset > e.End {
		return 0, e.OutOfRange(offset)
	}
	return offset, nil
}
