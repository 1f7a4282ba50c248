package transport

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTimeInWhichTheNodeRanCountsAsSilence(t *testing.T) {
	const period = 250 * time.Millisecond
	for _, c := range []struct {
		paused, answerAfter time.Duration
		want                error
	}{{0, 3 * period, nil}, {0, 6 * period, errSilent}, {time.Minute, 3 * period, nil}, {time.Minute, 6 * period, errSilent}} {
		synctest.Test(t, func(t *testing.T) {
			ticker, answered := time.NewTicker(period), make(chan error, 1)
			time.Sleep(c.paused)
			time.AfterFunc(c.answerAfter, func() { answered <- nil })
			wantError(t, awaitAnswer(answered, ticker.C), c.want)
		})
	}
}

func TestPeerStaysUpWhileItsAnnouncementsWait(t *testing.T) {
	a, b := pair(t, func(o *Options) { o.Timeout = time.Second })
	pings := b.session(a.options.Self).lanes[liveness].client.Load()
	sent := func() uint64 {
		pings.mu.Lock()
		defer pings.mu.Unlock()
		return pings.mu.lastID
	}
	a.own.Lock()
	defer a.own.Unlock()
	before := sent()
	eventually(t, "a timeout has passed", func() bool { return sent() > before+pingsPerTimeout+1 || !b.Peer(1).Up })
	if peer := b.Peer(1); !peer.Up {
		t.Fatalf("it is down: %v", peer.Problem)
	}
}
