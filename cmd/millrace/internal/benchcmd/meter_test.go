package benchcmd

import (
	"testing"
	"time"
)

func TestPercentilesAreAtMostOnePercentHigh(t *testing.T) {
	for _, unit := range []time.Duration{time.Nanosecond, time.Microsecond, time.Minute} {
		var h histogram
		for i := range 2000 {
			h.add(time.Duration(i+1) * unit)
		}
		for _, perMille := range []int64{1, 500, 990, 999, 1000} {
			exact := (time.Duration(2*perMille) * unit).Seconds()
			if got := h.seconds(perMille); got < exact*0.999999 || got > exact*bucketRatio {
				t.Errorf("at %d per mille of steps of %v: got %g s, want %g", perMille, unit, got, exact)
			}
		}
	}
}
