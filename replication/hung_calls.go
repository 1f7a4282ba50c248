package replication

import (
	"sync"
	"time"
)

// hungCheckInterval is how often one who waits for a call looks at the verdict on its disk.
const hungCheckInterval = 100 * time.Millisecond

// hungCalls keeps a further data directory that is hung from holding up work that concerns the whole node. A system
// call cannot be cancelled, so it is left to end by itself, and its group is refused further calls until it has.
type hungCalls struct {
	abandoned sync.Map // its keys are the groups, or the paths of calls that change nothing
}

func (h *hungCalls) has(group string) bool {
	_, found := h.abandoned.Load(group)
	return found
}

// run returns ErrHung once the disk is hung. If call has begun by then, undo follows its end.
// The node's own directory is waited for, since nothing goes on without it.
func (h *hungCalls) run(v *dataDir, group string, call, undo func()) error {
	switch {
	case h.has(group):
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
			h.abandoned.Delete(group)
		}
	}()
	ticker := time.NewTicker(hungCheckInterval)
	defer ticker.Stop()
	for !v.Monitor.State().Hung {
		select {
		case <-ended:
			return nil
		case <-ticker.C:
		}
	}
	h.abandoned.Store(group, nil)
	close(abandoned)
	return ErrHung
}

// UnlessHung makes a call that may wait for the replica's disk. After ErrHung it may yet take effect, but not after a
// later one.
func (r *Replica) UnlessHung(call func()) error {
	return r.node.hungCalls.run(r.volume, r.options.Group, call, func() {})
}
