package meter

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestABucketHoldsItsBound(t *testing.T) {
	for i := range Buckets - 1 {
		if at, above := bucketOf(Bound(i)), bucketOf(Bound(i)+1); at != i || above != i+1 {
			t.Errorf("%v is in bucket %d and a nanosecond more in %d, want %d and the next", Bound(i), at, above, i)
		}
	}
	if least, most := bucketOf(0), bucketOf(1000*time.Hour); least != 0 || most != Buckets-1 {
		t.Errorf("the extremes are in buckets %d and %d", least, most)
	}
}

func TestTotalsSpanConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(2)
		for range 20 {
			p := m.Probe()
			p.End(p.Begin(1, 100), time.Now().Add(time.Second))
			p.End(Timing{}, time.Now())
			p.Fetched(3, 4)
		}
		want := Totals{Requests: 20, Bytes: 2000, Seconds: 20}
		want.Buckets[16] = 20
		if got := m.Totals(1); got != want || m.Totals(0) != (Totals{}) {
			t.Errorf("got %+v and %+v", m.Totals(0), got)
		}
		if sendfile, copied := m.Fetched(); sendfile != 60 || copied != 80 {
			t.Errorf("fetched %d and %d", sendfile, copied)
		}
	})
}

func BenchmarkRequest(b *testing.B) {
	m, now := New(1), time.Now()
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for p := m.Probe(); pb.Next(); {
			p.End(p.Begin(0, 100), now)
		}
	})
}
