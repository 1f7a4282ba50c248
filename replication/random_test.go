package replication

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"millrace/protocol/batch"
)

var seeds = flag.Uint64("seeds", 1, "how many random cluster histories to run")

// history is a cluster under load. The seed fixes its faults, though not their timing.
type history struct {
	*cluster
	random  *rand.Rand
	targets map[string]Membership
	mu      sync.Mutex
	acked   map[string]map[batch.Offset]string
	writes  int
	leaders map[string]Member // by group and epoch
}

func TestRandomFaultsLoseNothing(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := &history{
				cluster: planCluster(t, 4), random: rand.New(rand.NewPCG(seed, 0)), targets: map[string]Membership{},
				acked: map[string]map[batch.Offset]string{}, leaders: map[string]Member{},
			}
			h.groups, h.maintained, h.opened = []string{"a", "b", "c"}, true, h.tellTargets
			for _, group := range h.groups {
				h.targets[group], h.acked[group] = Membership{Voters: h.initial}, map[batch.Offset]string{}
			}
			h.start(h.ids...)
			ctx, stop := context.WithCancel(t.Context())
			var load sync.WaitGroup
			defer load.Wait()
			defer stop()
			for _, group := range h.groups {
				load.Go(func() { h.produce(ctx, group) })
			}
			for range 30 {
				h.disturb()
				h.pass(h.random.IntN(40))
			}
			stop()
			load.Wait()
			h.endFaults()
			for _, group := range h.groups {
				h.check(group)
			}
		})
	}
}

func (h *history) tellTargets(n *Node) {
	for group, target := range h.targets {
		n.replicas.get(group).SetTarget(target)
	}
}

func (h *history) produce(ctx context.Context, group string) {
	tick := time.NewTicker(3 * time.Millisecond)
	defer tick.Stop()
	for i := 0; ctx.Err() == nil; i++ {
		<-tick.C
		for _, n := range h.running() { // every node, so that a deposed leader is tried too
			value := fmt.Sprint(n.self.Node, "-", i)
			if r := n.replicas.get(group); r != nil {
				receipt, err := r.Append(newBatch(value))
				h.record(ctx, n.self, group, value, receipt, err)
			}
		}
		h.mu.Lock()
		h.writes++
		h.mu.Unlock()
	}
}

// record waits for the outcome of an append, and notes who led and what was acknowledged.
func (h *history) record(ctx context.Context, self Member, group, value string, receipt Receipt, err error) {
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	err = receipt.Wait(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	epoch := fmt.Sprint(group, receipt.Header.LeaderEpoch)
	if other, known := h.leaders[epoch]; known && other != self {
		h.t.Errorf("%v and %v both led %s", other, self, epoch)
	}
	h.leaders[epoch] = self
	if err != nil {
		return
	}
	if other, taken := h.acked[group][receipt.Header.BaseOffset]; taken {
		h.t.Errorf("%s and %s were both acknowledged at offset %d of %s", other, value, receipt.Header.BaseOffset, group)
	}
	h.acked[group][receipt.Header.BaseOffset] = value
}

// pass waits for so many tries at a write.
func (h *history) pass(writes int) {
	count := func() int {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.writes
	}
	goal := count() + writes
	eventually(h.t, "the producers go on", func() bool { return count() >= goal })
}

func (h *history) disturb() {
	order, group := h.random.Perm(len(h.ids)), h.groups[h.random.IntN(len(h.groups))]
	id, other := h.ids[order[0]], h.ids[order[1]]
	switch h.random.IntN(11) {
	case 0:
		h.cut(id, other)
	case 1:
		h.isolate(id)
	case 2:
		h.proxy(id, other).block(true, allLanes[h.random.IntN(len(allLanes)-1)])
	case 3:
		if h.node(id) != nil {
			h.crash(id)
		}
	case 4:
		h.powerCut(id)
	case 5:
		if r := h.leaderOf(group); r != nil {
			ctx, cancel := context.WithTimeout(h.t.Context(), 200*time.Millisecond)
			defer cancel()
			_ = r.TransferLeadership(ctx, member(id))
		}
	case 6, 7:
		target := Membership{Version: h.targets[group].Version + 1}
		for _, i := range order[:3+h.random.IntN(2)] {
			target.Voters = append(target.Voters, member(h.ids[i]))
		}
		h.targets[group] = target
		for _, n := range h.running() {
			h.tellTargets(n)
		}
	case 8: // only one group, so that the others keep all their records to be checked
		if r := h.leaderOf(h.groups[0]); r != nil {
			_, _ = r.Trim(-1)
		}
	default:
		h.endFaults()
	}
}

// powerCut stays within what is promised: one node at a time, each caught up before the next.
func (h *history) powerCut(id NodeID) {
	if h.node(id) == nil {
		return
	}
	h.cutPower(id)
	h.pass(20)
	h.start(id)
	h.pass(20)
	h.endFaults()
	for _, group := range h.groups {
		h.awaitTarget(group)
	}
}

func (h *history) endFaults() {
	h.heal()
	for _, id := range h.ids {
		if h.node(id) == nil {
			h.start(id)
		}
	}
}

func (h *history) awaitTarget(group string) (leader *Replica) {
	target := h.targets[group]
	eventually(h.t, group+" has reached its target", func() bool {
		leader = h.leaderOf(group)
		return leader != nil && leader.Reached(target.Version) && leader.InSync() == len(target.Voters) &&
			!slices.ContainsFunc(target.Voters, func(m Member) bool { return h.node(m.Node).replicas.get(group).Report().Suspect })
	})
	return leader
}

func (h *history) check(group string) {
	var end batch.Offset
	eventually(h.t, group+" has converged", func() bool {
		end = h.awaitTarget(group).Status().End
		return !slices.ContainsFunc(h.targets[group].Voters, func(m Member) bool {
			status := h.node(m.Node).replicas.get(group).Status()
			return status.HighWatermark != end || status.End != end
		})
	})
	want := h.acked[group]
	for offset := range want {
		if offset >= end {
			h.t.Fatalf("%s ends at %d, and offset %d was acknowledged", group, end, offset)
		}
	}
	for _, m := range h.targets[group].Voters {
		r := h.node(m.Node).replicas.get(group)
		r.base.LifeMu.Lock() // which holds retention back
		values := committed(h.t, r)
		r.base.LifeMu.Unlock()
		checkInvariants(h.t, r)
		if counted(r) != int(end) || group != h.groups[0] && len(values) != int(end) {
			h.t.Fatalf("%v has applied %d batches of %s and holds %d, of %d", m, counted(r), group, len(values), end)
		}
		for i, value := range values {
			offset := end - batch.Offset(len(values)-i)
			if other, known := want[offset]; known && other != value {
				h.t.Fatalf("%v has %s at offset %d of %s, want %s", m, value, offset, group, other)
			}
			want[offset] = value
		}
	}
}
