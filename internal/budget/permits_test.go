package budget

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestPermitsAdmitAFewAtATimeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		permits := NewPermits(2, time.Hour)
		held := []Permit{permits.Take(), permits.Take()}
		admitted := make(chan int, 3)
		for i := range 3 {
			go func() {
				permit := permits.Take()
				admitted <- i
				time.Sleep(time.Second)
				permit.End()
			}()
			synctest.Wait()
		}
		held[0].End()
		held[0].End() // which frees nothing more
		for i := range 3 {
			synctest.Wait()
			if len(admitted) != 1 || <-admitted != i {
				t.Fatalf("waiter %d is not the one and only to go on", i)
			}
			time.Sleep(time.Second)
		}
		if held[0].Held() || !held[1].Held() {
			t.Fatalf("got permits %+v, want only the second held", held)
		}
	})
}

func TestStuckPermitsAreRevokedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = time.Second
		permits := NewPermits(1, timeout)
		stuck := permits.Take()
		var served atomic.Int32
		for range 10 {
			go func() {
				permit := permits.Take()
				served.Add(1)
				permit.End()
			}()
		}
		time.Sleep(timeout + 1)
		if !stuck.Held() || served.Load() != 1 {
			t.Fatalf("after one check the permit is gone, or %d have passed it", served.Load())
		}
		time.Sleep(timeout)
		if stuck.Held() || served.Load() != 10 {
			t.Fatalf("after two checks the permit is held, or only %d are served", served.Load())
		}
		next := permits.Take()
		stuck.End()
		if !next.Held() || len(permits.free) != 0 {
			t.Fatal("the overdue holder has ended another's permit")
		}
	})
}

func TestACrowdThatGetsStuckPassesInAFewChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		permits := NewPermits(4, time.Second)
		for range 2000 {
			go permits.Take()
		}
		time.Sleep(2*time.Second + 1)
		if waiting := permits.Waiting(); waiting < 1950 {
			t.Fatalf("a brief stall has left only %d waiting", waiting)
		}
		began := time.Now()
		permits.Take()
		if time.Since(began) > 10*time.Second {
			t.Fatalf("the last in the queue waited for %v", time.Since(began))
		}
	})
}
