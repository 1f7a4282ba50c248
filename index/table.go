package index

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"math/bits"
	"os"
	"sort"

	"millrace/internal/vfs"
)

// SlotSize is the size of one entry in either file.
const SlotSize = 16

const firstFileSize = 4096

// slot is an entry's payload. Both files end theirs with the position.
type slot struct {
	key      uint64
	position uint32
}

// table is one mapped file of slots: the used ones, then zeros. Callers of the methods that touch
// data use catchFault.
type table struct {
	path     string
	salt     uint64
	data     []byte
	used     int
	lockedBy *LockBudget // nil unless data is locked in memory
}

func (t *table) open() error {
	err := t.withFile(0, func(f *os.File) error {
		info, err := f.Stat()
		if err != nil || info.Size() < SlotSize {
			return err
		}
		t.data, err = vfs.Map(f, int(info.Size()/SlotSize*SlotSize))
		if len(t.data) > firstFileSize {
			vfs.Prefault(t.data, false)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	t.used = sort.Search(len(t.data)/SlotSize, func(n int) bool {
		return [SlotSize]byte(t.data[n*SlotSize:]) == [SlotSize]byte{}
	})
	return err
}

// hasSlotsAfterGap reports whether anything follows the first empty slot. A power cut can lose one page and
// keep the next, whose slots would pass for current ones once appends had filled the gap.
func (t *table) hasSlotsAfterGap() bool {
	spare := t.data[t.used*SlotSize:]
	return bytes.Count(spare, []byte{0}) != len(spare)
}

func (t *table) get(n int) (slot, error) {
	raw := t.data[n*SlotSize:][:SlotSize]
	s := slot{key: binary.BigEndian.Uint64(raw), position: binary.BigEndian.Uint32(raw[8:])}
	if binary.BigEndian.Uint32(raw[12:]) != t.check(n, s) {
		return slot{}, ErrDamaged
	}
	return s, nil
}

// count is the number of slots for which below holds. They must come first.
func (t *table) count(below func(slot) bool) (n int, err error) {
	n = sort.Search(t.used, func(n int) bool {
		s, getErr := t.get(n)
		if getErr != nil {
			err = getErr
		}
		return !below(s)
	})
	return n, err
}

// put fills a slot, for which reserve has made room. The caller counts it as used.
func (t *table) put(n int, s slot) {
	raw := t.data[n*SlotSize:][:SlotSize]
	binary.BigEndian.PutUint64(raw, s.key)
	binary.BigEndian.PutUint32(raw[8:], s.position)
	binary.BigEndian.PutUint32(raw[12:], t.check(n, s))
}

// reserve makes room for more slots. Blocks are allocated before they are mapped, because a
// store into a hole on a full disk is a fault and not an error.
func (t *table) reserve(slots int) error {
	needed := (t.used + slots) * SlotSize
	if needed <= len(t.data) {
		return nil
	}
	size := max(2*len(t.data), firstFileSize, needed)
	return t.withFile(os.O_CREATE, func(f *os.File) error {
		if err := vfs.Grow(f, int64(len(t.data)), int64(size)); err != nil {
			return err
		}
		return t.remap(f, size)
	})
}

// truncate durably drops every slot from number n on.
func (t *table) truncate(n int) error {
	if len(t.data) == 0 {
		return nil
	}
	t.used = n
	return t.withFile(os.O_CREATE, func(f *os.File) error {
		if err := errors.Join(t.remap(f, n*SlotSize), vfs.Truncate(f, int64(n*SlotSize))); err != nil {
			return err
		}
		return vfs.Datasync(f)
	})
}

func (t *table) remap(f *os.File, size int) (err error) {
	var data []byte
	if size > 0 {
		if data, err = vfs.Map(f, size); err != nil {
			return err
		}
	}
	err = t.unmap()
	t.data = data
	return err
}

func (t *table) unmap() error {
	t.unlock()
	data := t.data
	t.data = nil
	if data == nil {
		return nil
	}
	return vfs.Unmap(data)
}

// close gives the unused slots' blocks back and unmaps the file.
func (t *table) close() error {
	spare := len(t.data) > t.used*SlotSize
	if err := t.unmap(); err != nil || !spare {
		return err
	}
	if err := vfs.TruncatePath(t.path, int64(t.used*SlotSize)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (t *table) withFile(flag int, use func(*os.File) error) error {
	f, err := vfs.OpenFile(t.path, os.O_RDWR|flag)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

// check is never zero, so that no used slot looks empty. A binary search computes one per probe,
// which is why it is a few multiplications and not a CRC.
func (t *table) check(n int, s slot) uint32 {
	sum := mix(mix(t.salt^s.key) ^ (uint64(n)<<32 | uint64(s.position)))
	return uint32(sum>>32) | 1
}

// mix spreads every bit of x over the result. The multiplier is 2^64 divided by the golden ratio.
func mix(x uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	hi, lo := bits.Mul64(x+golden, golden)
	return (hi ^ lo) * golden
}
