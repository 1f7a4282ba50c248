package sim

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	histories = flag.Uint64("histories", 2000, "how many histories to play")
	firstSeed = flag.Uint64("from", 1, "the seed of the first history")
	replay    = flag.Uint64("seed", 0, "play only this history, and print its trace")
	only      = flag.String("property", "", "report only the violations of this property")
	tolerated = flag.Int("violations", 1, "stop after so many violations")
)

// explore plays the histories on all processors.
func explore() (total Counts, violations []*Violation) {
	var mu sync.Mutex
	var next, found atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1); i <= *histories && found.Load() < uint64(*tolerated); i = next.Add(1) {
				counts, err := Run(*firstSeed+i-1, nil)
				mu.Lock()
				total.Add(counts)
				if v, ok := errors.AsType[*Violation](err); ok && (*only == "" || v.Property == Property(*only)) {
					violations = append(violations, v)
					found.Add(1)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	slices.SortFunc(violations, func(a, b *Violation) int { return cmp.Compare(a.Seed, b.Seed) })
	return total, violations
}

func TestHistories(t *testing.T) {
	if *replay != 0 {
		if _, err := Run(*replay, os.Stdout); err != nil {
			t.Fatal(err)
		}
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // little is live, so by default it would collect all the time
	counts, violations := explore()
	for _, v := range violations {
		t.Error(v)
	}
	if len(violations) > 0 {
		t.Fatalf("for a trace: go test ./replication/sim -run Histories -seed %d", violations[0].Seed)
	}
	t.Logf("reached:\n%v", counts)
	for counter, n := range counts {
		if n == 0 {
			t.Errorf("no history has reached: %v", Counter(counter))
		}
	}
}

func TestSeedReplaysExactly(t *testing.T) {
	var previous []byte
	for seed := range uint64(30) {
		var first, second bytes.Buffer
		traced, _ := Run(seed, &first)
		_, _ = Run(seed, &second)
		untraced, _ := Run(seed, nil)
		switch {
		case !bytes.Equal(first.Bytes(), second.Bytes()):
			t.Errorf("seed %d has given two traces", seed)
		case traced != untraced:
			t.Errorf("seed %d reaches with a trace:\n%vand without:\n%v", seed, traced, untraced)
		case bytes.Equal(first.Bytes(), previous):
			t.Errorf("seed %d has the trace of the seed before it", seed)
		}
		previous = first.Bytes()
	}
}
