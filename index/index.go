package index

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"millrace/internal/vfs"
)

// The endings of the two files' names.
const (
	OffsetSuffix = ".index"
	TimeSuffix   = ".timeindex"
)

// ErrDamaged reports an index that cannot be trusted. Reset it and append its entries again.
var ErrDamaged = errors.New("index damaged")

// Entry locates the start of one batch within its segment.
type Entry struct {
	Offset       uint32 // of the batch's first record, less the segment's base offset
	Ordinal      uint32 // how many batches precede it
	Position     uint32 // how many bytes precede it
	MaxTimestamp int64  // the greatest among the batches that precede it
}

// Start is the entry that every index implies: the start of the segment.
var Start = Entry{MaxTimestamp: -1}

// Index is the pair of indexes of one segment.
type Index struct {
	offsets, times table
	held           []Entry // the newest entries, which are not in the files yet
}

// Open maps the files whose names are prefix and the two suffixes, or starts an empty index if
// they are missing. Entries written under another salt count as damaged.
func Open(prefix string, salt uint64) (*Index, error) {
	x := new(Index)
	x.offsets, x.times = tables(prefix, salt)
	var afterGap bool
	err := catchFault(func() error {
		err := errors.Join(x.offsets.open(), x.times.open())
		afterGap = x.offsets.hasSlotsAfterGap() || x.times.hasSlotsAfterGap()
		return err
	})
	switch {
	case errors.Is(err, ErrDamaged):
		err = x.Reset()
	case err == nil && (afterGap || x.offsets.used != x.times.used):
		err = x.keep(min(x.offsets.used, x.times.used))
	}
	if err != nil {
		return nil, errors.Join(err, x.offsets.unmap(), x.times.unmap())
	}
	return x, nil
}

func tables(prefix string, salt uint64) (offsets, times table) {
	return table{path: prefix + OffsetSuffix, salt: mix(salt)}, table{path: prefix + TimeSuffix, salt: mix(^salt)}
}

// Len is the number of entries, not counting Start.
func (x *Index) Len() int { return x.offsets.used + len(x.held) }

// Append adds an entry, whose fields must not be below the last one's, and stores those that are held.
// If it fails for lack of space, the index is unchanged and still correct.
func (x *Index) Append(e Entry) error {
	x.held = append(x.held, e)
	err := x.store()
	if err != nil {
		x.held = x.held[:len(x.held)-1]
	}
	return err
}

// Held entries are lost in a crash. These limits bound the batch headers that the owner must then read again.
const (
	maxHeld      = 32
	maxHeldBytes = 512 << 10
)

// Hold is Append, but keeps the entry in memory until there are several. A store into a file costs
// a page fault after each sync, and the first creates two files: among thousands of slow partitions
// that is a third of the price of the records themselves.
func (x *Index) Hold(e Entry) error {
	if len(x.held)+1 >= maxHeld || len(x.held) > 0 && e.Position-x.held[0].Position >= maxHeldBytes {
		return x.Append(e)
	}
	x.held = append(x.held, e)
	return nil
}

// NeedsRoom reports whether Hold is halfway to a store that would have to create or grow the files.
func (x *Index) NeedsRoom() bool {
	n := len(x.held)
	halfWay := n >= maxHeld/2 || n > 0 && x.held[n-1].Position-x.held[0].Position >= maxHeldBytes/2
	return halfWay && (x.offsets.used+maxHeld)*SlotSize > min(len(x.offsets.data), len(x.times.data))
}

// MakeRoom grows the files for Hold's next store. Unlike Warm, it dirties no page that a sync would have to write.
func (x *Index) MakeRoom() error { return x.reserve(maxHeld) }

func (x *Index) reserve(slots int) error {
	return errors.Join(x.offsets.reserve(slots), x.times.reserve(slots))
}

// store moves all of the held entries to the files, or none.
func (x *Index) store() error {
	if err := x.reserve(len(x.held)); err != nil {
		return err
	}
	return catchFault(func() error {
		for i, e := range x.held {
			x.times.put(x.times.used+i, e.timeSlot())
			x.offsets.put(x.offsets.used+i, e.offsetSlot())
		}
		// Counted only now, so that a fault in any store leaves the two in step.
		x.times.used += len(x.held)
		x.offsets.used += len(x.held)
		x.held = x.held[:0]
		return nil
	})
}

// ByOffset returns the last entry whose Offset is at most offset.
func (x *Index) ByOffset(offset int64) (Entry, error) {
	return x.last(&x.offsets, Entry.offsetSlot, func(s slot) bool { return int64(s.key>>32) <= offset })
}

// ByOrdinal returns the last entry whose Ordinal is at most ordinal.
func (x *Index) ByOrdinal(ordinal int64) (Entry, error) {
	return x.last(&x.offsets, Entry.offsetSlot, func(s slot) bool { return int64(uint32(s.key)) <= ordinal })
}

// ByPosition returns the last entry whose Position is at most position.
func (x *Index) ByPosition(position int64) (Entry, error) {
	return x.last(&x.offsets, Entry.offsetSlot, func(s slot) bool { return int64(s.position) <= position })
}

// ByTime returns the last entry before which every timestamp is below timestamp.
func (x *Index) ByTime(timestamp int64) (Entry, error) {
	return x.last(&x.times, Entry.timeSlot, func(s slot) bool { return int64(s.key) < timestamp })
}

func (e Entry) offsetSlot() slot { return slot{uint64(e.Offset)<<32 | uint64(e.Ordinal), e.Position} }
func (e Entry) timeSlot() slot   { return slot{uint64(e.MaxTimestamp), e.Position} }

func (x *Index) last(t *table, slotOf func(Entry) slot, below func(slot) bool) (Entry, error) {
	if n := sort.Search(len(x.held), func(n int) bool { return !below(slotOf(x.held[n])) }); n > 0 {
		return x.held[n-1], nil
	}
	e := Start
	err := catchFault(func() error {
		n, err := t.count(below)
		if err != nil || n == 0 {
			return err
		}
		byOffset, offsetErr := x.offsets.get(n - 1)
		byTime, timeErr := x.times.get(n - 1)
		if offsetErr != nil || timeErr != nil || byOffset.position != byTime.position {
			return ErrDamaged
		}
		e = Entry{uint32(byOffset.key >> 32), uint32(byOffset.key), byOffset.position, int64(byTime.key)}
		return nil
	})
	return e, err
}

// Truncate drops the entries at or after position. It syncs if there were any, so that they
// cannot come back after a power cut and describe bytes written since.
func (x *Index) Truncate(position int64) error {
	x.held = slices.DeleteFunc(x.held, func(e Entry) bool { return int64(e.Position) >= position })
	var n int
	err := catchFault(func() (err error) {
		n, err = x.offsets.count(func(s slot) bool { return int64(s.position) < position })
		return err
	})
	if err != nil || n == x.offsets.used {
		return err
	}
	return x.keep(n)
}

// Reset drops every entry.
func (x *Index) Reset() error { return x.keep(0) }

func (x *Index) keep(n int) error {
	x.held = nil
	return errors.Join(x.offsets.truncate(n), x.times.truncate(n))
}

// Close unmaps the files and trims them to their entries. Held entries are stored only if the mappings
// have room, since the files' names may by now be another index's.
func (x *Index) Close() error {
	if x.Len()*SlotSize <= min(len(x.offsets.data), len(x.times.data)) {
		_ = x.store() // the owner rebuilds what is missing
	}
	return errors.Join(x.offsets.close(), x.times.close())
}

func catchFault(touch func() error) error {
	err := vfs.CatchFault(touch)
	if errors.Is(err, vfs.ErrFault) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}
