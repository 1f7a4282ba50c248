package replication

import (
	"testing"
	"time"
)

func TestSlowRoundsBeginEarly(t *testing.T) {
	const longest = 1e12 * time.Millisecond // that the setting takes
	for _, c := range []struct{ interval, took, want time.Duration }{
		{3 * time.Second, 0, 3 * time.Second},
		{3 * time.Second, time.Second, 3 * time.Second},
		{3 * time.Second, 2 * time.Second, 2 * time.Second},
		{3 * time.Second, time.Minute, 0},
		{longest, time.Minute, longest},
	} {
		if got := syncPeriod(c.interval, c.took); got != c.want {
			t.Errorf("at an interval of %v, a round of %v gives a period of %v, want %v", c.interval, c.took, got, c.want)
		}
	}
}
