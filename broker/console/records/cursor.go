package records

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
)

// seek is where a user asked to begin.
type seek struct {
	from string // one of seeks
	at   int64  // the offset or the time; for newest, the time of asking
}

var seeks = []string{"newest", "oldest", "offset", "time"}

// cursor is the edge of a page of records, from which the next page goes on.
type cursor struct {
	offsets []int64 // by partition; Unknown for one that has not been read yet
	seek    seek    // places those partitions once they can be read
	topicID string  // the offsets mean nothing in a later topic of the same name
}

func parseCursor(text string) (c cursor, err error) {
	foreign := webapi.Failf(http.StatusBadRequest, "the cursor is not one that the console gave out")
	parts := strings.Split(text, "_")
	if len(parts) != 4 || !slices.Contains(seeks, parts[1]) {
		return c, foreign
	}
	c.seek.from, c.topicID = parts[1], parts[3]
	c.seek.at, err = strconv.ParseInt(parts[2], 10, 64)
	if err != nil || c.seek.at < 0 {
		return c, foreign
	}
	for part := range strings.SplitSeq(parts[0], ".") {
		offset, err := strconv.ParseInt(part, 10, 64)
		if err != nil || offset < stats.Unknown || len(c.offsets) == maxBrowsed {
			return c, foreign
		}
		c.offsets = append(c.offsets, offset)
	}
	return c, nil
}

func (c cursor) String() string {
	parts := make([]string, len(c.offsets))
	for i, offset := range c.offsets {
		parts[i] = strconv.FormatInt(offset, 10)
	}
	return fmt.Sprintf("%s_%s_%d_%s", strings.Join(parts, "."), c.seek.from, c.seek.at, c.topicID)
}

// offsetOf returns the offset of the partition at an index. A partition that was added since begins at its start.
func (c cursor) offsetOf(index int, start int64) int64 {
	switch {
	case c.offsets == nil:
		return stats.Unknown
	case index >= len(c.offsets):
		return start
	}
	return c.offsets[index]
}
