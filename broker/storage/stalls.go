package storage

import (
	"errors"
	"fmt"
	"time"

	"millrace/replication/stall"
	"millrace/replication/transport"
	"millrace/replication/volume"
)

const (
	// slowStopLimit is how long a stop waits for a disk that is very slow. Service managers are told to allow two minutes.
	slowStopLimit     = time.Minute
	stopCheckInterval = 500 * time.Millisecond
)

// ErrStopAbandoned says that a stop has given up on a stalled disk, and goes on when the disk answers.
var ErrStopAbandoned = errors.New("stopping without a sync")

// DiskState is the worst of the directories' disks.
func (s *Storage) DiskState() (worst stall.State) {
	for _, m := range s.monitors {
		worst = worst.With(m.State())
	}
	return worst
}

// AwaitStop runs stop, but returns ErrStopAbandoned if that is still waiting for a hung disk after hungLimit. A directory
// is marked as cleanly stopped only after its syncs, so the next start then recovers as after a crash.
func (s *Storage) AwaitStop(stop func() error, hungLimit time.Duration) error {
	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	ticker := time.NewTicker(stopCheckInterval)
	defer ticker.Stop()
	for waited := stopCheckInterval; ; waited += stopCheckInterval {
		select {
		case err := <-stopped:
			return err
		case <-ticker.C:
		}
		for _, m := range s.monitors {
			// A disk that has given up its leaderships has been hung for long enough. hungLimit is for the other directories.
			state := m.State()
			if state.Hung && state.Withdrawn && waited >= hungLimit || state.Failing && waited >= slowStopLimit {
				return fmt.Errorf("%w: the disk of %s is %s; check it; the next start recovers as after a crash",
					ErrStopAbandoned, m.Dir(), volume.Describe(state))
			}
		}
	}
}

// CheckDisks fails if a stalled disk should send clients to other nodes. While no node is healthy, one that is only slow
// stays ready: a load balancer would otherwise drop them all.
func (s *Storage) CheckDisks() error {
	for _, dir := range s.Node.Directories() {
		if dir.Stall.Hung || dir.Stall.Stalled && hasHealthyPeer(s.Node.Mesh()) {
			return fmt.Errorf("the disk of %s is %s", dir.Path, volume.Describe(dir.Stall))
		}
	}
	return nil
}

func hasHealthyPeer(mesh *transport.Mesh) bool {
	for _, node := range mesh.Peers() {
		if node.Up && node.Flags&transport.Stalled == 0 {
			return true
		}
	}
	return false
}
