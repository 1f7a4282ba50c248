package transport

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"millrace/internal/vfs"
)

// heartbeatsPerTimeout leaves room for several late ones before a peer is taken to be down.
const heartbeatsPerTimeout = 6

// heartbeat is an empty reply to no request.
var heartbeat [prefixBytes]byte

// sendHeartbeats serves the liveness lane. Go runs a goroutine that a timer wakes ahead of the other runnable ones,
// so the heartbeats go out however much other work the node has. Answers to pings would wait behind that work.
func (m *Mesh) sendHeartbeats(ctx context.Context, l *link) {
	ticker := time.NewTicker(m.options.Timeout / heartbeatsPerTimeout)
	defer ticker.Stop()
	for l.write(heartbeat[:], vfs.Range{}) == nil {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// awaitSilence returns when the peer is down, or the session has ended. Any reply on any lane is a sign of life.
func (s *session) awaitSilence(heartbeats *client) error {
	timeout := s.m.options.Timeout
	ticker := time.NewTicker(timeout / heartbeatsPerTimeout)
	defer ticker.Stop()
	for silentTicks := 0; silentTicks < heartbeatsPerTimeout; silentTicks++ {
		select {
		case <-ticker.C:
		case <-heartbeats.closed:
			return fmt.Errorf("the connection to %s ended", s.address)
		}
		// A node that is paused or starved must not blame its peer. So silence is counted in ticks, which a ticker
		// drops if nobody takes them, and each counts only after the goroutines that read replies have had a chance to run.
		runtime.Gosched()
		for i := range s.lanes {
			if c := s.lanes[i].client.Load(); c != nil {
				c.closeIfStalled(time.Now())
			}
		}
		if s.heard.Swap(false) {
			silentTicks = -1
		}
	}
	return fmt.Errorf("%s was silent for %v", s.address, timeout)
}
