package txn

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// history is one producer's transactions among random faults. A batch's timestamp is its transaction's number.
type history struct {
	*harness
	random    *rand.Rand
	powerCuts bool
	protocol  protocol
	client    client
	sequences map[Partition]int32
}

var participants = []Partition{apples, pears}

func (h *history) disturb() {
	r := h.replica(participants[h.random.IntN(len(participants))])
	switch n := h.random.IntN(30); {
	case n == 0:
		h.failover()
	case n == 1:
		r.epochs.Leader++
	case n == 2:
		r.hidden = !r.hidden
	case n == 3 && h.powerCuts:
		r.cutPower(h.random.IntN(3))
	case len(h.syncs) > 0:
		s := h.syncs[0]
		h.syncs = h.syncs[1:]
		if n < 10 {
			h.take(h.SyncDone(h.clock, s, Failed, Epochs{}))
		} else {
			h.sync(s)
		}
	case len(h.held) > 0:
		m := h.held[0]
		h.held = h.held[1:]
		if n < 15 { // it is in the log, and its sync fails
			h.mark(m)
			h.take(h.MarkerDone(h.clock, m, Failed))
		} else {
			h.markOnDisk(m)
		}
	}
	h.pass(20 * time.Millisecond)
}

// retry repeats a request until it has an answer that is final, and now and then loses that answer.
func (h *history) retry(request kmsg.Request) kmsg.Response {
	for {
		token, epoch := h.send(request), h.epoch
		for h.replies[token] == nil && h.epoch == epoch {
			h.disturb()
		}
		reply := h.replies[token]
		lost := request.Key() == int16(kmsg.EndTxn) && h.random.IntN(5) == 0
		if reply != nil && firstCode(reply) != kerr.ConcurrentTransactions.Code && !lost {
			return reply
		}
		h.disturb()
	}
}

func (h *history) write(p Partition, number int64) bool {
	c, r := h.client, h.replica(p)
	if h.protocol.end < 5 {
		h.says(h.retry(c.add(p)), nil)
		h.disturb()
	}
	header := c.batch(h.sequences[p])
	header.MaxTimestamp = number
	for {
		epochs := r.epochs
		guard, err := r.Verify(header, IsV2(kmsg.Produce, h.protocol.produce), nil, 0)
		equal(h.T, err, nil)
		if guard.Needed() {
			h.says(h.retry(Check(kmsg.Produce, h.protocol.produce, c.id, c.pid, c.epoch, FirstWrite{p, epochs})), nil)
		}
		if r.epochs != epochs {
			continue
		}
		if _, _, err := r.AdmitGuarded(header, guard, nil); err != nil {
			return false
		}
		r.append(logged{Header: header})
		h.sequences[p]++
		return true
	}
}

// transact returns how many batches readers must see of the transaction, and whether it failed.
func (h *history) transact(number int64) (visible int, failed bool) {
	for range 1 + h.random.IntN(4) {
		failed = failed || !h.write(participants[h.random.IntN(len(participants))], number)
		visible++
		h.disturb()
	}
	commit, before := !failed && h.random.IntN(3) > 0, h.client
	reply := h.retry(h.client.end(h.protocol.end, commit))
	h.client = h.client.after(reply)
	failed = failed || firstCode(reply) != 0
	if failed {
		h.client = h.client.after(h.retry(newClient(h.client.id).init()))
	}
	if h.client != before {
		clear(h.sequences)
	}
	if failed || !commit {
		return 0, failed
	}
	return visible, false
}

// visible counts each transaction's batches that a reader sees: those whose next marker commits.
func (h *history) visible() map[int64]int {
	counts := map[int64]int{}
	for _, p := range participants {
		r := h.replica(p)
		equal(h.T, r.Open(), nil)
		committed := false
		for _, entry := range slices.Backward(r.log) {
			if entry.Control() {
				committed = entry.marker.Commit
			} else if committed {
				counts[entry.MaxTimestamp]++
			}
		}
	}
	return counts
}

// Partitions lose their unsynced tails at any moment, while the producer lives on and coordinators and leaders change.
func TestNoPowerCutTearsATransaction(t *testing.T) {
	commits, failures := 0, 0
	for seed := range uint64(400) {
		h := &history{harness: newDurableHarness(t), random: rand.New(rand.NewPCG(seed, 0)), sequences: map[Partition]int32{}}
		h.protocol, h.powerCuts, h.client = protocols[seed%2], seed%8 >= 2, h.start("t")
		h.slow = true
		want := map[int64]int{}
		for number := range int64(15) {
			visible, failed := h.transact(number)
			if failed && !h.powerCuts {
				t.Fatalf("seed %d: transaction %d failed with no power cut", seed, number)
			}
			if failed {
				failures++
			} else if visible > 0 {
				want[number] = visible
				commits++
			}
		}
		h.retry(newClient("t").init())
		for _, p := range participants {
			h.replica(p).cutPower(0)
		}
		equal(t, []any{seed, h.visible()}, []any{seed, want})
	}
	equal(t, []bool{commits > 2000, failures > 100}, []bool{true, true})
}
