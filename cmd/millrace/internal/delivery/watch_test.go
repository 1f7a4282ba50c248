package delivery

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestOnlyAnAcknowledgedBatchExcusesThrottleTime(t *testing.T) {
	var w Watch
	refusing, taking := kgo.BrokerMetadata{NodeID: 1}, kgo.BrokerMetadata{NodeID: 2}
	w.OnBrokerThrottle(refusing, time.Hour, true)
	w.OnProduceBatchWritten(taking, "orders", 0, kgo.ProduceBatchMetrics{})
	if !w.mu.throttledUntil.IsZero() {
		t.Errorf("a refused batch puts off the timeout until %v", w.mu.throttledUntil)
	}
	w.OnBrokerThrottle(taking, time.Hour, true)
	w.OnProduceBatchWritten(taking, "orders", 0, kgo.ProduceBatchMetrics{})
	if !w.mu.throttledUntil.After(time.Now()) {
		t.Error("the throttle time of an acknowledged batch counts towards the timeout")
	}
}

func TestStallTimerCountsOnlyWaitingWithoutProgress(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	var timer stallTimer
	for _, step := range []struct {
		why            string
		second         int
		position       int64
		waiting        bool
		throttledUntil int
		wantSeconds    int
	}{
		{"the input is idle", 100, 0, false, 0, 0},
		{"and stays so", 200, 0, false, 0, 0},
		{"a line is sent", 201, 1, true, 0, 0},
		{"it waits", 211, 1, true, 0, 10},
		{"the next is now the earliest", 212, 2, true, 0, 0},
		{"the broker throttles", 299, 2, true, 300, 0},
		{"and then stays silent", 314, 2, true, 300, 15},
	} {
		got := timer.observe(at(step.second), step.position, step.waiting, at(step.throttledUntil))
		if got != time.Duration(step.wantSeconds)*time.Second {
			t.Errorf("%s: got %v, want %d s", step.why, got, step.wantSeconds)
		}
	}
}
