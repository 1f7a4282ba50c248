package txn

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol/batch"
)

type written struct {
	Partition
	batch.Header
}

// Producers replace each other while markers fail, repeat and come late, and coordinators change.
// Exactly the writes whose commits were acknowledged must be visible in the end.
func TestTransactionsAreAtomicDespiteMarkerFaults(t *testing.T) {
	commits := 0
	for seed := range uint64(200) {
		h, random := newHarness(t), rand.New(rand.NewPCG(seed, 0))
		h.slow = true
		var stale []Marker
		disturb := func() {
			switch n := random.IntN(40); {
			case n == 0:
				stale = append(stale, h.held...)
				h.failover()
			case n == 1:
				h.pass(time.Minute)
			case n == 2 && len(stale) > 0:
				h.mark(stale[random.IntN(len(stale))])
			case len(h.held) > 0 && n < 30:
				m, outcome := h.held[0], Failed
				h.held = h.held[1:]
				if n > 8 {
					outcome = OutcomeOf(h.mark(m))
				} else {
					stale = append(stale, m)
				}
				h.take(h.MarkerDone(h.clock, m, outcome))
			}
			h.pass(20 * time.Millisecond)
		}
		retry := func(request kmsg.Request) kmsg.Response {
			for {
				token, epoch := h.send(request), h.epoch
				for h.replies[token] == nil && h.epoch == epoch {
					disturb()
				}
				if r := h.replies[token]; r != nil && firstCode(r) != kerr.ConcurrentTransactions.Code {
					return r
				}
			}
		}
		c, committed := h.start("t"), map[written]bool{}
		for range 20 {
			var writes []written
			whole := true
			for _, p := range []Partition{apples, pears}[:random.IntN(3)] {
				header := c.batch(0)
				guard, _ := h.replica(p).Verify(header, true, nil, 0)
				added := firstCode(retry(c.check(12, p))) == 0
				disturb()
				_, _, err := h.replica(p).AdmitGuarded(header, guard, nil)
				whole = whole && added && err == nil
				if whole {
					header.BaseOffset = h.replica(p).end
					h.replica(p).end++
					h.replica(p).Apply(header, 0)
					writes = append(writes, written{p, header})
				}
			}
			next, commit := c, whole && random.IntN(3) > 0
			if random.IntN(8) > 0 {
				next = c.after(retry(c.end(5, commit)))
			}
			for _, w := range writes {
				committed[w] = commit && next != c
			}
			if next == c {
				next = c.after(retry(newClient(c.id).init()))
			}
			c = next
		}
		retry(newClient(c.id).init())
		for w, want := range committed {
			if r := h.replica(w.Partition); r.LastStable(r.end) != r.end || r.Aborted().Contains(w.Header) == want {
				t.Fatalf("seed %d: %+v should have committed: %t; open: %+v", seed, w, want, r.Open())
			} else if want {
				commits++
			}
		}
	}
	equal(t, commits > 1000, true)
}
