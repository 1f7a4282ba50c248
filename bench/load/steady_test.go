package load

import (
	"testing"
	"time"
)

func TestAStalledPartitionIsNotHiddenByTheOthers(t *testing.T) {
	at := func(seconds ...int64) (times []time.Time) {
		for _, s := range seconds {
			times = append(times, time.Unix(s, 0))
		}
		return times
	}
	got := longestGaps([][]time.Time{at(0, 3, 4, 5, 6, 8, 10, 12), at(2, 4, 11, 12)}, time.Unix(5, 0))
	if want := (Gaps{Before: 3 * time.Second, Around: 7 * time.Second}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
