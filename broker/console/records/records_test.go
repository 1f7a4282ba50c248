package records

import (
	"context"
	"reflect"
	"slices"
	"testing"
	"time"

	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
)

func TestATailThatFailsKeepsItsCursor(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	sc := &scan{browse: browse{from: "tail", limit: webapi.PageSize}, end: 90, origin: 20, reached: 20}
	err := sc.runTail(ctx, time.Time{})
	if low, high := sc.covered(); err == nil || low != 20 || high != 20 {
		t.Errorf("the scan covered %d to %d, with error %v", low, high, err)
	}
}

func FuzzCursor(f *testing.F) {
	for _, seed := range []string{"", "0_oldest_0_ab", "-1.9223372036854775807_time_5_a", "1..2_time_5_", "-2_newest_1_", "+3_offset_-1_"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parseCursor(text)
		if err != nil {
			return
		}
		again, err := parseCursor(c.String())
		if err != nil || !reflect.DeepEqual(again, c) || len(c.offsets) > maxBrowsed || slices.Min(c.offsets) < stats.Unknown || c.seek.at < 0 {
			t.Errorf("%q gives %v, and then %v (%v)", text, c, again, err)
		}
	})
}
