package volume

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"millrace/internal/vfs"
)

// ErrStorage marks a failure of this node's disk or files.
var ErrStorage = errors.New("storage failure")

// ErrFull refuses a batch because a disk is down to its floor of free space.
var ErrFull = errors.New("the disk is nearly full")

// checkEveryBytes is the most that is written between two checks of the disk.
const checkEveryBytes = 4 << 20

// Space keeps a floor of free space, so that all but producing still works on a disk that has filled.
type Space struct {
	dir             string
	floor           int64 // negative stands for floorFor the disk
	logger          zerolog.Logger
	bytesUntilCheck atomic.Int64 // bytes that may be written before the next check
	low             atomic.Bool
	spent           atomic.Bool  // most of the floor has gone too
	lent            atomic.Int64 // bytes admitted on loan since the disk last had room
	last            atomic.Pointer[Usage]
	changed         func()
	maxLent         int64
	borrow          func(size int64) bool
	mu              sync.Mutex // one check at a time
}

// NewSpace chooses a floor by the disk's size if it is given a negative one. It calls changed whenever Low changes.
func NewSpace(dir string, floor int64, logger zerolog.Logger, changed func()) *Space {
	return &Space{dir: dir, floor: floor, logger: logger, changed: changed}
}

// BorrowFrom lets AdmitCopy make room for up to so many bytes. Call it before any other method.
func (s *Space) BorrowFrom(limit int64, borrow func(size int64) bool) {
	s.maxLent, s.borrow = limit, borrow
}

// Low reports whether the disk is down to the floor.
func (s *Space) Low() bool { return s.low.Load() }

// Usage is a file system's space in bytes.
type Usage struct{ Free, Total int64 }

// Last is what the last Check found, or nil if that failed. It waits for no disk.
func (s *Space) Last() *Usage { return s.last.Load() }

// floorFor is 2% of a disk, within 16 MiB and 2 GiB, and never more than a quarter of it.
func floorFor(total int64) int64 { return min(max(total/50, 16<<20), 2<<30, total/4) }

// Admit says whether a batch of this size may be written.
func (s *Space) Admit(size int64) error {
	if s.bytesUntilCheck.Add(-size) >= 0 {
		return nil
	}
	return s.Check(size)
}

// AdmitCopy is Admit for a write that may use most of the floor, such as a follower's copy of what its leader has stored.
// Past that it may borrow a little: a group serves nothing until most of it has the leader's tail.
func (s *Space) AdmitCopy(size int64) error {
	err := s.Admit(size)
	if err == nil || !s.spent.Load() {
		return nil
	}
	if s.borrow == nil || s.lent.Load()+size > s.maxLent || !s.borrow(size) {
		return err
	}
	s.lent.Add(size)
	return nil
}

// Check asks the file system, and says whether a batch of this size may be written.
func (s *Space) Check(size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	free, total, err := vfs.Space(s.dir)
	if err != nil {
		s.last.Store(nil)
		return nil // the write will say what is wrong
	}
	s.last.Store(&Usage{free, total})
	floor := s.floor
	if floor < 0 {
		floor = floorFor(total)
	}
	needed := floor + size
	if s.low.Load() {
		needed = floor + max(size, floor/8) // so that the answer does not flap
	}
	s.bytesUntilCheck.Store(min(free-needed, checkEveryBytes))
	s.spent.Store(free-size < floor/4)
	low := free < needed
	if low {
		err = fmt.Errorf("%w: %w: %s are free, and disk.min.free.bytes keeps %s; delete records or topics, or add space",
			ErrStorage, ErrFull, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(floor)))
	}
	if s.low.Swap(low) == low {
		return err
	}
	s.changed()
	if low {
		s.logger.Error().Err(err).Msg("refusing produces")
	} else {
		s.lent.Store(0)
		s.logger.Info().Msg("the disk has room again; taking produces")
	}
	return err
}
