package workqueue

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type job struct {
	name   string
	retry  bool
	takes  time.Duration
	failed bool
}

func TestOrderAndTimes(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		jobs []job
		want []string
	}{
		"first tries precede retries": {
			[]job{{name: "a", takes: ms}, {name: "b", retry: true}, {name: "c", takes: ms}, {name: "d", takes: ms}},
			[]string{"a 0s", "c 1ms", "d 2ms", "b 3ms"},
		},
		"a long job loses its slot, and frees no other when it ends": {
			[]job{{name: "a", takes: 1500 * ms}, {name: "b", takes: 900 * ms}, {name: "c"}},
			[]string{"a 0s", "b 1s", "c 1.9s"},
		},
		"a failure keeps its slot empty": {
			[]job{{name: "a", takes: ms, failed: true}, {name: "b"}},
			[]string{"a 0s", "b 101ms"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				var got []string
				began := time.Now()
				ctx, stop := context.WithCancel(t.Context())
				q := New(ctx, Options{Slots: 1, LongestJob: time.Second, FailurePause: 100 * ms}, func(j job) bool {
					mu.Lock()
					got = append(got, fmt.Sprint(j.name, " ", time.Since(began)))
					mu.Unlock()
					time.Sleep(j.takes)
					return j.failed
				})
				for _, j := range c.jobs {
					q.Add(j, j.retry)
					synctest.Wait()
				}
				time.Sleep(time.Minute)
				stop()
				q.Add(job{name: "too late"}, false)
				q.Wait()
				if !slices.Equal(got, c.want) {
					t.Fatalf("the jobs began at %q, want %q", got, c.want)
				}
			})
		})
	}
}
