package replication

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/replication/statedb"
)

// ErrFull refuses a batch because a disk is down to its floor of free space.
var ErrFull = errors.New("the disk is nearly full")

var errMajorityFull = fmt.Errorf("%w: %w on most of the partition's replicas; delete records or topics, or add space", ErrStorage, ErrFull)

// lookEveryBytes is the most that is written between two looks at the disk.
const lookEveryBytes = 4 << 20

// space keeps a floor of free space, so that all but producing still works on a disk that has filled.
type space struct {
	dir    string
	floor  int64 // negative suits it to the disk
	logger zerolog.Logger
	credit atomic.Int64 // bytes that may be written before the next look
	low    atomic.Bool
	spent  atomic.Bool  // most of the floor has gone too
	lent   atomic.Int64 // bytes admitted on loan since the disk last had room
	tell   func(low bool)
	borrow func(size int64) bool
	mu     sync.Mutex // one look at a time
}

// floorFor is 2% of a disk, within 16 MiB and 2 GiB, and never more than a quarter of it.
func floorFor(total int64) int64 { return min(max(total/50, 16<<20), 2<<30, total/4) }

// admit says whether a batch of this size may be written.
func (s *space) admit(size int64) error {
	if s.credit.Add(-size) >= 0 {
		return nil
	}
	return s.look(size)
}

// admitCopy lets a follower use most of the floor, for what its leader stored before it heard.
// Past that it may borrow a little: a group serves nothing until most of it has the leader's tail.
func (s *space) admitCopy(size int64) error {
	err := s.admit(size)
	if err == nil || !s.spent.Load() {
		return nil
	}
	if s.lent.Load()+size > statedb.ReserveBytes/2 || !s.borrow(size) {
		return err
	}
	s.lent.Add(size)
	return nil
}

func (s *space) look(size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	free, total, err := vfs.Space(s.dir)
	if err != nil {
		return nil // the write will say what is wrong
	}
	floor := s.floor
	if floor < 0 {
		floor = floorFor(total)
	}
	needed := floor + size
	if s.low.Load() {
		needed = floor + max(size, floor/8) // so that the answer does not flap
	}
	s.credit.Store(min(free-needed, lookEveryBytes))
	s.spent.Store(free-size < floor/4)
	low := free < needed
	if low {
		err = fmt.Errorf("%w: %w: %s are free, and disk.min.free.bytes keeps %s; delete records or topics, or add space",
			ErrStorage, ErrFull, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(floor)))
	}
	if s.low.Swap(low) == low {
		return err
	}
	if s.tell(low); low {
		s.logger.Error().Err(err).Msg("refusing produces")
	} else {
		s.lent.Store(0)
		s.logger.Info().Msg("the disk has room again; taking produces")
	}
	return err
}
