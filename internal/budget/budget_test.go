package budget

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func TestFullKindHoldsUpNoSmallerOne(t *testing.T) {
	p := NewPool(8 * mib)
	for _, bytes := range []int64{100 * mib, 2 * mib} {
		if _, ok := p.Try(bytes); !ok {
			t.Fatalf("no room for the first lease of %d bytes", bytes)
		}
		if _, ok := p.Try(bytes); ok {
			t.Fatalf("room for a second lease of %d bytes", bytes)
		}
	}
	if _, ok := p.Try(smallBytes); !ok || p.Used() != 6*mib+smallBytes {
		t.Errorf("a small lease: %v, with %d bytes used", ok, p.Used())
	}
}

func TestOldestAndBestWaitersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(8 * mib)
		first, _ := p.Try(4 * mib)
		var order []int
		for i := range 5 {
			go func() {
				lease, _ := p.Take(t.Context(), 4*mib, uint64(i%3))
				order = append(order, i)
				lease.Release()
			}()
			synctest.Wait()
		}
		if !first.Wanted() {
			t.Error("the lease is not wanted")
		}
		first.Release()
		synctest.Wait()
		if !slices.Equal(order, []int{0, 2, 1, 4, 3}) || p.Used() != 0 {
			t.Errorf("served %v, and %d bytes are still used", order, p.Used())
		}
	})
}

func TestWaiterThatGivesUpUnblocksTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(8 * mib)
		p.Try(2 * mib)
		ctx, cancel := context.WithCancel(t.Context())
		var gaveUp error
		go func() { _, gaveUp = p.Take(ctx, 2*mib, 0) }()
		synctest.Wait()
		if _, ok := p.Try(mib); ok {
			t.Error("a lease jumped the queue")
		}
		go func() { _, _ = p.Take(t.Context(), mib, 0) }()
		synctest.Wait()
		cancel()
		synctest.Wait()
		if !errors.Is(gaveUp, context.Canceled) || p.Waiting() != 0 || p.Used() != 3*mib {
			t.Errorf("%v, with %d waiting and %d bytes used", gaveUp, p.Waiting(), p.Used())
		}
	})
}

func TestBacklogEvictsTheOldestOnceTheirGraceIsOver(t *testing.T) {
	b, start := NewBacklog(10, time.Second), time.Now()
	var evicted []int
	var removals []func()
	for i, age := range []time.Duration{0, 0, 0, time.Second} {
		if len(evicted) > 0 {
			t.Fatal("evicted within the grace")
		}
		removals = append(removals, b.Add(5, start.Add(age), func() { evicted = append(evicted, i) }))
	}
	for _, remove := range removals {
		remove()
	}
	if !slices.Equal(evicted, []int{0, 1}) || b.Used() != 0 {
		t.Errorf("evicted %v, and %d bytes are still used", evicted, b.Used())
	}
}
