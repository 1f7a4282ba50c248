package latency

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestQuantilesAreNeverLowAndBarelyHigh(t *testing.T) {
	for _, unit := range []time.Duration{time.Nanosecond, time.Microsecond, time.Minute, 1000 * time.Hour} {
		h := new(Histogram)
		for i := range 2000 {
			h.Add(time.Duration(i+1) * unit)
		}
		for _, perMille := range []int64{1, 500, 990, 999, 1000} {
			exact := time.Duration(2*perMille) * unit
			if got := h.Quantile(perMille); got < exact || got > exact+exact>>precision {
				t.Errorf("at %d per mille of steps of %v: got %v, want %v", perMille, unit, got, exact)
			}
		}
	}
}

func TestASleepEndsWhenDueOrWithItsContext(t *testing.T) {
	timer, err := NewTimer()
	if err != nil {
		t.Fatal(err)
	}
	defer timer.Close()
	due := time.Now().Add(longestSleep + time.Millisecond)
	if err := timer.SleepUntil(t.Context(), due); err != nil || time.Now().Before(due) {
		t.Errorf("woke %v early, with the error %v", time.Until(due), err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := timer.SleepUntil(ctx, time.Now().Add(time.Hour)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
}
