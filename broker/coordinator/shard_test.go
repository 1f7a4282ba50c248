package coordinator

import (
	"testing"
	"time"
)

func TestLargeBatchAndThoseBehindItGetMoreTime(t *testing.T) {
	timeout := time.Unix(5, 0)
	small, large := dueAfter(time.Time{}, timeout, 1000), dueAfter(time.Time{}, timeout, 64<<20)
	behind := dueAfter(large, timeout, 1000)
	if !small.Equal(timeout) || large.Sub(timeout) != 16*time.Second || !behind.Equal(large) {
		t.Errorf("a small batch is due at %v, a large one at %v, and one behind that at %v", small, large, behind)
	}
}
