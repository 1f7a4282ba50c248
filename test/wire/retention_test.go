package wire

import (
	"fmt"
	"testing"
	"time"
)

func (c *conn) awaitStart(p partition, atLeast int64) {
	c.t.Helper()
	eventually(c.t, fmt.Sprint("retention reaches offset ", atLeast), func() bool { return c.listOffset(p, earliest).Offset >= atLeast })
}

// awaitRetentionPass returns once retention has looked at every partition as it now is. Passes
// visit partitions in no known order, so it waits for three that each delete something.
func (c *conn) awaitRetentionPass() {
	c.t.Helper()
	p := c.newPartition("retention.ms=1")
	for i := range int64(3) {
		c.fill(p, batchOf(1))
		c.awaitStart(p, i+1)
	}
}

func TestRetention(t *testing.T) {
	c := begin(t)
	const half, whole = 500_000, 600_000 // batches that go two to a segment, and one
	now := time.Now().UnixMilli()
	old, day := now-48*hour, fmt.Sprint("retention.ms=", 24*hour)
	cases := []struct {
		name       string
		setting    string
		size       int
		timestamps []int64
		start      int64
	}{
		{"size leaves at least the limit", fmt.Sprint("retention.bytes=", 3*half), half, []int64{now, now, now, now, now, now, now}, 4},
		{"size spares a segment that is needed", fmt.Sprint("retention.bytes=", 3*half+1), half, []int64{now, now, now, now, now, now, now}, 2},
		{"age goes by a segment's newest record", day, half, []int64{now, old, now}, 0},
		{"age stops at the first live segment", day, whole, []int64{old, old, now, old, now}, 2},
		{"age takes the active segment too", day, half, []int64{old, old, old}, 3},
		{"no limit", "retention.ms=-1", half, []int64{1, 1, 1}, 0},
	}
	partitions := make([]partition, len(cases))
	for i, tc := range cases {
		partitions[i] = c.newPartition(smallSegments, tc.setting)
		for _, timestamp := range tc.timestamps {
			c.fill(partitions[i], batchAt(timestamp).sized(tc.size))
		}
	}
	c.awaitRetentionPass()
	for i, tc := range cases {
		c.run(tc.name, func(t *testing.T, c *conn) {
			p, end := partitions[i], int64(len(tc.timestamps))
			c.awaitStart(p, tc.start)
			c.expectBounds(p, tc.start, end)
			equal(t, "fetch below the start", c.fetchAt(p, tc.start-1), unread(offsetOutOfRange))
			equal(t, "fetch at the start", c.fetchAt(p, tc.start).Code, none)
			equal(t, "next produce", c.produce(p, batchAt(now).bytes()), produced{none, end, -1, tc.start})
		})
	}
}

// Retention by size spares the active segment, so the start moves only if age has closed one.
func TestSegmentsRollByAge(t *testing.T) {
	c := begin(t)
	p := c.newPartition("segment.ms=50", "retention.bytes=1")
	eventually(t, "a segment is rolled and deleted", func() bool {
		c.fill(p, batchAt(time.Now().UnixMilli()))
		return c.listOffset(p, earliest).Offset > 0
	})
}

func TestRetentionOfRecordsDatedYearsAhead(t *testing.T) {
	c := begin(t)
	p := c.newPartition(smallSegments, "retention.ms=1", fmt.Sprint("message.timestamp.after.max.ms=", 100*year))
	c.fill(p, batchAt(t0+10*year).sized(600_000), batchOf(1).sized(600_000))
	if futureRecordsStopRetention {
		c.awaitRetentionPass()
		c.expectBounds(p, 0, 2)
		return
	}
	c.awaitStart(p, 2)
}
