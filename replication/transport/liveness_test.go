package transport

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestPeerIsDownATimeoutAfterTheLastReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 1500 * time.Millisecond
		s := &session{m: &Mesh{options: Options{Timeout: timeout}}}
		time.AfterFunc(timeout-time.Millisecond, func() { s.heard.Store(true) })
		began := time.Now()
		if err := s.awaitSilence(newClient(nil, &s.heard)); err == nil || time.Since(began) != 2*timeout {
			t.Fatalf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestHeartbeatsGoOnWhileAnnouncementsWait(t *testing.T) {
	a, b := pair(t, func(o *Options) { o.Timeout = time.Second })
	a.own.Lock()
	defer a.own.Unlock()
	l, _, err := b.dial(t.Context(), a.options.Address, liveness, 1)
	must(t, err)
	var heard atomic.Bool
	c := newClient(l, &heard)
	go c.readReplies()
	defer l.socket.Close()
	for range 2 * heartbeatsPerTimeout {
		eventually(t, "a heartbeat comes", func() bool { return heard.Swap(false) })
		if peer := b.Peer(1); !peer.Up {
			t.Fatalf("it is down: %v", peer.Problem)
		}
	}
}
