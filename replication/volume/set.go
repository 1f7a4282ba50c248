package volume

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/replication/stall"
)

// ErrHung refuses what would wait for a hung disk. It is worth trying again.
var ErrHung = fmt.Errorf("%w: the partition's disk is hung", ErrStorage)

// Volume is an open data directory, with what its replicas share.
type Volume struct {
	Directory
	Space    *Space
	Disk     *log.Disk
	SyncNow  chan struct{} // a signal asks for a sync pass at once
	Replicas atomic.Int32  // how many are open in it
	Unsynced atomic.Bool   // a replica was closed without a sync
	lost     atomic.Pointer[error]
}

// Lost is why the directory has gone, or nil.
func (v *Volume) Lost() error {
	if err := v.lost.Load(); err != nil {
		return *err
	}
	return nil
}

// MarkLost keeps new replicas out of the directory, until the node restarts.
func (v *Volume) MarkLost(cause error) { v.lost.Store(&cause) }

// Set is all the data directories of a node.
type Set struct {
	All   []*Volume // the node's own is first
	Cache *log.Cache

	chooseMu  sync.Mutex
	abandoned sync.Map // the keys of the calls that UnlessHung has left running
}

// OpenSet opens the directories. minFreeBytes and spaceChanged are as for NewSpace.
func OpenSet(dirs []Directory, minFreeBytes int64, spaceChanged func(), tuning log.Tuning, logger zerolog.Logger) (*Set, error) {
	s := &Set{Cache: log.NewCache(tuning, logger)}
	for _, dir := range dirs {
		logger := logger.With().Str("dataDir", dir.Path).Logger()
		v := &Volume{Directory: dir, SyncNow: make(chan struct{}, 1), Space: NewSpace(dir.Path, minFreeBytes, logger, spaceChanged)}
		err := vfs.MkdirAll(dir.PartitionsDir())
		if err == nil {
			err = vfs.SyncDir(dir.Path)
		}
		if err == nil {
			v.Disk, err = log.OpenDisk(dir.Path, s.Cache, logger)
		}
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.All = append(s.All, v)
	}
	return s, nil
}

// Close follows that of every log.
func (s *Set) Close() (err error) {
	for _, v := range s.All {
		err = errors.Join(err, v.Disk.Close())
	}
	return err
}

// Own is the node's own directory, which holds state.db.
func (s *Set) Own() *Volume { return s.All[0] }

// ByID returns nil for a directory that the node does not have now.
func (s *Set) ByID(id string) *Volume {
	if i := slices.IndexFunc(s.All, func(v *Volume) bool { return v.ID == id }); i >= 0 {
		return s.All[i]
	}
	return nil
}

// Choose gives a new replica the healthy directory with the fewest replicas among those that have room, and counts it.
func (s *Set) Choose(group string) *Volume {
	usable := slices.DeleteFunc(slices.Clone(s.All), func(v *Volume) bool { return v.Lost() != nil })
	stalled := func(v *Volume) bool { return v.Monitor.State().Stalled }
	hung := func(v *Volume) bool { return v.Monitor.State().Hung }
	if healthy := slices.DeleteFunc(slices.Clone(usable), stalled); len(healthy) > 0 && group != ControllerGroup {
		usable = healthy
	}
	// A run that ended before the replica's first vote may have left its files.
	for i := 0; i < len(usable) && len(usable) > 1; i++ {
		if group == ControllerGroup || s.holdsFiles(usable[i], group) {
			usable = usable[i : i+1]
		}
	}
	if answering := slices.DeleteFunc(slices.Clone(usable), hung); len(answering) > 0 {
		usable = answering
	}
	weight := func(v *Volume) int {
		if v.Space.Low() {
			return 1<<30 + int(v.Replicas.Load())
		}
		return int(v.Replicas.Load())
	}
	s.chooseMu.Lock()
	defer s.chooseMu.Unlock()
	v := slices.MinFunc(usable, func(a, b *Volume) int { return weight(a) - weight(b) })
	v.Replicas.Add(1)
	return v
}

// holdsFiles is false for a directory that is hung.
func (s *Set) holdsFiles(v *Volume, group string) bool {
	var statErr error
	path := v.ReplicaDir(group)
	err := s.UnlessHung(v, path, func() { _, statErr = vfs.Stat(path) }, func() {})
	return err == nil && statErr == nil
}

// UnlessHung makes a call that may wait for a directory's disk, and returns ErrHung once that is hung. A system call
// cannot be cancelled, so the call is left to end by itself, and undo follows it. Until then, other calls with the same
// key are refused. The node's own directory is simply waited for, since nothing goes on without it.
func (s *Set) UnlessHung(v *Volume, key string, call, undo func()) error {
	switch {
	case s.HasHungCall(key):
		return ErrHung
	case v.ID == "" || v.Monitor == nil:
		call()
		return nil
	case v.Monitor.State().Hung:
		return ErrHung
	}
	ended, abandoned := make(chan struct{}), make(chan struct{})
	go func() {
		call()
		select {
		case ended <- struct{}{}:
		case <-abandoned:
			undo()
			s.abandoned.Delete(key)
		}
	}()
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for !v.Monitor.State().Hung {
		select {
		case <-ended:
			return nil
		case <-ticker.C:
		}
	}
	s.abandoned.Store(key, nil)
	close(abandoned)
	return ErrHung
}

// HasHungCall reports whether UnlessHung has left a call with this key running.
func (s *Set) HasHungCall(key string) bool {
	_, found := s.abandoned.Load(key)
	return found
}

// WorstStall is the state of something that needs every directory.
func (s *Set) WorstStall() (state stall.State) {
	for _, v := range s.All {
		state = state.With(v.Monitor.State())
	}
	return state
}

// State describes a data directory to an operator.
type State struct {
	Path          string
	Lost          error
	Stall         stall.State
	Full          bool   // it is down to the floor of free space
	Usage         *Usage // at most a second old; nil if it is unknown
	UnsyncedBytes int64
	UnsyncedAge   time.Duration // of the oldest of them
	Unclean       bool          // after Close: some of it may not be synced
}

// States describes the directories, and waits for no disk.
func (s *Set) States() (states []State) {
	for _, v := range s.All {
		state := State{Path: v.Path, Lost: v.Lost(), Stall: v.Monitor.State(), Full: v.Space.Low()}
		if !state.Stall.Hung {
			state.Usage = v.Space.Last()
		}
		state.UnsyncedBytes, state.UnsyncedAge = v.Disk.Unsynced()
		state.Unclean = state.Lost != nil || v.Unsynced.Load()
		states = append(states, state)
	}
	return states
}
