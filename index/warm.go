package index

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"millrace/internal/vfs"
)

// LockBudget bounds the memory that indexes mlock. It is safe for concurrent use, and its zero value locks nothing.
type LockBudget struct {
	// Refused is called once if the system will not lock what the budget allows. The budget then
	// shrinks to what is locked.
	Refused func(error)

	left    atomic.Int64
	refused atomic.Bool
}

// Add makes the budget larger.
func (b *LockBudget) Add(bytes int64) { b.left.Add(bytes) }

// Warm makes room for so many more entries, and maps the pages that they will go to, so that Append
// neither allocates nor faults. It also locks the index in memory, if the budget allows.
func (x *Index) Warm(entries int, budget *LockBudget) error {
	entries += len(x.held)
	return errors.Join(x.offsets.warm(entries, budget), x.times.warm(entries, budget))
}

// UnlockPages gives back the memory that Warm has locked.
func (x *Index) UnlockPages() {
	x.offsets.unlock()
	x.times.unlock()
}

func (t *table) warm(slots int, budget *LockBudget) error {
	if err := t.reserve(slots); err != nil {
		return err
	}
	from := t.used * SlotSize
	vfs.Prefault(t.data[from-from%os.Getpagesize():from+slots*SlotSize], true)
	size := int64(len(t.data))
	if t.lockedBy != nil {
		return nil
	}
	if budget.left.Add(-size) < 0 {
		budget.Add(size)
		return nil
	}
	if err := unix.Mlock(t.data); err != nil {
		budget.left.Store(0)
		if !budget.refused.Swap(true) && budget.Refused != nil {
			budget.Refused(os.NewSyscallError("mlock", err))
		}
		return nil
	}
	t.lockedBy = budget
	return nil
}

func (t *table) unlock() {
	if t.lockedBy != nil {
		_ = unix.Munlock(t.data) // unmapping would do it too
		t.lockedBy.Add(int64(len(t.data)))
		t.lockedBy = nil
	}
}

// Rename gives an empty index the name and the salt of the segment that it was prepared for.
func (x *Index) Rename(prefix string, salt uint64) error {
	offsets, times := tables(prefix, salt)
	return errors.Join(x.offsets.rename(offsets), x.times.rename(times))
}

func (t *table) rename(to table) error {
	if err := vfs.Rename(t.path, to.path); err != nil {
		return err
	}
	t.path, t.salt = to.path, to.salt
	return nil
}
