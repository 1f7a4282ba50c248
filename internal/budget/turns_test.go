package budget

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTurnsAdmitAFewAtATimeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(2, time.Hour)
		held := []Turn{turns.Take(), turns.Take()}
		admitted := make(chan int, 3)
		for i := range 3 {
			go func() {
				turn := turns.Take()
				admitted <- i
				time.Sleep(time.Second)
				turn.End()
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
			t.Fatalf("got turns %+v, want only the second held", held)
		}
	})
}

func TestStuckTurnsAreTakenBackOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience = time.Second
		turns := NewTurns(1, patience)
		stuck := turns.Take()
		var served atomic.Int32
		for range 10 {
			go func() {
				turn := turns.Take()
				served.Add(1)
				turn.End()
			}()
		}
		time.Sleep(patience + 1)
		if !stuck.Held() || served.Load() != 1 {
			t.Fatalf("after one check the turn is gone, or %d have passed it", served.Load())
		}
		time.Sleep(patience)
		if stuck.Held() || served.Load() != 10 {
			t.Fatalf("after two checks the turn is held, or only %d are served", served.Load())
		}
		next := turns.Take()
		stuck.End()
		if !next.Held() || len(turns.free) != 0 {
			t.Fatal("the overdue holder has ended another's turn")
		}
	})
}

func TestACrowdThatGetsStuckPassesInAFewChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(4, time.Second)
		for range 2000 {
			go turns.Take()
		}
		time.Sleep(2*time.Second + 1)
		if waiting := turns.Waiting(); waiting < 1950 {
			t.Fatalf("a brief stall has left only %d waiting", waiting)
		}
		began := time.Now()
		turns.Take()
		if time.Since(began) > 10*time.Second {
			t.Fatalf("the last in the queue waited for %v", time.Since(began))
		}
	})
}
