package volume

import (
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/replication/stall"
)

// ProbeFile is one block in each data directory, which a Monitor overwrites. Its content means nothing.
const ProbeFile = ".probe"

// Monitor watches a data directory for a disk that is hung or very slow. Only its probes touch the disk, and nothing
// but Close waits for them. A nil Monitor reports a healthy disk.
type Monitor struct {
	dir     string
	logger  zerolog.Logger
	state   atomic.Pointer[stall.State]
	changed chan struct{}

	probing, peerStalled, peerWithdrawn atomic.Bool

	stop    chan struct{}
	workers sync.WaitGroup
}

// NewMonitor starts a Monitor. A call that lasts for the timeout makes the disk hung.
func NewMonitor(dir string, timeout time.Duration, logger zerolog.Logger) *Monitor {
	m := &Monitor{
		dir: dir, logger: logger.With().Str("dataDir", dir).Logger(), changed: make(chan struct{}, 1), stop: make(chan struct{}),
	}
	m.state.Store(new(stall.State))
	calls := vfs.Watch(dir)
	m.workers.Go(func() {
		defer calls.Close()
		m.run(calls, timeout/stall.TicksPerTimeout)
	})
	return m
}

// Dir is the data directory.
func (m *Monitor) Dir() string { return m.dir }

// State is the disk's latest state.
func (m *Monitor) State() stall.State {
	if m == nil {
		return stall.State{}
	}
	return *m.state.Load()
}

// Changed is signalled after the State has changed. It serves one receiver.
func (m *Monitor) Changed() <-chan struct{} { return m.changed }

// PeerStalled has the disk probed at once, to learn whether it is any better than another node's.
func (m *Monitor) PeerStalled() {
	if m != nil {
		m.peerStalled.Store(true)
	}
}

// SetPeerWithdrawn says whether a disk of any other node is withdrawn.
func (m *Monitor) SetPeerWithdrawn(withdrawn bool) {
	if m != nil {
		m.peerWithdrawn.Store(withdrawn)
	}
}

// Close waits for a probe that is in progress. The State is kept up to date meanwhile.
func (m *Monitor) Close() {
	close(m.stop)
	m.workers.Wait()
}

func (m *Monitor) run(calls *vfs.Calls, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var detector stall.Detector
	for stop := m.stop; stop != nil || m.probing.Load(); {
		select {
		case <-stop:
			stop = nil
			continue
		case <-ticker.C:
		}
		// Let the goroutines whose calls have returned run first. Go runs one that a timer wakes ahead of them.
		runtime.Gosched()
		seen := stall.Observation{
			Probing: m.probing.Load(), PeerStalled: m.peerStalled.Swap(false), PeerWithdrawn: m.peerWithdrawn.Load(),
		}
		seen.OldestAppend, seen.OldestCall = calls.Sample()
		state, probe := detector.Tick(seen)
		m.publish(state)
		if probe && stop != nil {
			m.probing.Store(true)
			m.workers.Go(m.probe)
		}
	}
}

// probe ignores errors: the disk has answered, and those who use it report its failures.
func (m *Monitor) probe() {
	defer m.probing.Store(false)
	f, err := vfs.OpenFile(filepath.Join(m.dir, ProbeFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return
	}
	_ = vfs.WriteAt(f, make([]byte, vfs.DirectAlignment), 0)
	_ = vfs.Datasync(f)
	_ = f.Close()
}

func (m *Monitor) publish(state stall.State) {
	before := m.State()
	if state == before {
		return
	}
	m.state.Store(&state)
	select {
	case m.changed <- struct{}{}:
	default:
	}
	if state.Stalled != before.Stalled {
		m.workers.Go(func() { m.report(state) }) // the server's output may go to the same disk
	}
}

func (m *Monitor) report(state stall.State) {
	if !state.Stalled {
		m.logger.Info().Msg("a data directory's disk is answering again")
		return
	}
	m.logger.Error().Msg("a data directory's disk is " + Describe(state) +
		"; its replicas give way wherever other nodes can take over; check the disk")
}

// Describe puts the state of a stalled disk into words.
func Describe(state stall.State) string {
	switch {
	case state.Hung:
		return "hung"
	case state.Failing:
		return "very slow"
	}
	return "recovering from a stall"
}
